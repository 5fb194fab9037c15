"""Open a file, compressed or not, within the limits on size."""

import io
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from fsspec.compression import compr

from ..errors import UsageError, first_line
from .file_kinds import HEAD_BYTES, found_compression, named_compression, unreadable_as_text, unreadable_by_name

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdFile
else:
    from backports.zstd import ZstdFile

# The fsspec that an older `datasets` asks for reads zstd with another package.
_OPENERS = compr | {"zstd": ZstdFile}
MAX_LINE_BYTES = 1_000_000
# Text shrinks to about a quarter, and wordy XML to a thirtieth.
MAX_EXPANSION = 200
_ALWAYS_ALLOWED_BYTES = 16_000_000
_BUFFER_BYTES = 2**16


def require_modest_expansion(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * packed):
        raise UsageError(
            f"{path} unpacks to more than the limit of {MAX_EXPANSION} times its size, which no ordinary text does. "
            "If that is meant, unpack it first."
        )


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """Open a file, whose suffix gives its compression. A failure becomes an error that names the file."""
    try:
        with path.open("rb") as file:
            if kind := unreadable_by_name(path):
                raise UsageError(f"{path} is {kind}.")
            compression = named_compression(path)
            head = file.peek(HEAD_BYTES)
            found = found_compression(head)
            is_as_named = found == compression or {found, compression} <= {"xz", "lzma"}
            if compression and head and not is_as_named:
                kind = unreadable_as_text(head) or f"not compressed. Take {path.suffix} off its name"
                raise UsageError(f"{path} is named as {compression}, but is {kind}.")
            with decompressed(file, path, compression) as content:
                yield content
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from error


def decompressed(file: io.BufferedReader, path: Path, compression: str | None) -> io.BufferedReader:
    return io.BufferedReader(_Decompressed(file, path, compression), _BUFFER_BYTES) if compression else file


@contextmanager
def compressing(file: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    """Write to `file` in the compression that the path's suffix names, if any."""
    compression = named_compression(path)
    if compression == "zip":
        with (
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open(path.stem, "w", force_zip64=True) as member,
        ):
            yield member
    elif compression:
        with _OPENERS[compression](file, mode="wb") as stream:
            yield stream
    else:
        yield file


def first_text(path: Path) -> str:
    """Return how a file begins, to tell its format by. A fault is left for its reader to report."""
    with suppress(UsageError), open_bytes(path) as file:
        return file.read(HEAD_BYTES).replace(b"\0", b"").decode("utf-8-sig", errors="ignore")
    return ""


class _Decompressed(io.RawIOBase):
    def __init__(self, packed: io.BufferedReader, path: Path, compression: str) -> None:
        self.packed = packed
        self.path = path
        self.size = 0
        with self._naming_faults():
            member = {"filename": _only_member(packed, path)} if compression == "zip" else {}
            self.stream = _OPENERS[compression](packed, mode="rb", **member)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._naming_faults():
            count = self.stream.readinto(buffer)
        self.size += count
        if self.packed.seekable():  # A pipe cannot say how much of it has been read.
            require_modest_expansion(self.path, self.packed.tell(), self.size)
        return count

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except Exception as error:  # Each decompressor has errors of its own.
            raise UsageError(f"Cannot read {self.path}: {first_line(error)}.") from error


def _only_member(file: io.BufferedReader, path: Path) -> str:
    with zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(names) != 1:
        raise UsageError(f"{path} is a zip archive of {len(names)} files. Unpack it, or name it with --dataset_name.")
    return names[0]
