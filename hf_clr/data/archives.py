"""Unpack a zip or tar archive into the cache, and never outside it."""

import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from ..errors import UsageError, first_line
from .cache import cached_folder, file_fingerprint
from .file_kinds import HEAD_BYTES, extension, found_compression, unreadable_as_text
from .opening import decompressed, require_modest_expansion

_ARCHIVE = re.compile(r"\.(zip|tgz|tbz2?|txz|tlz|tzst)$", re.IGNORECASE)
# zipfile reports a password as a RuntimeError, and tarfile a link to nothing as a KeyError.
_FAULTS = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError, RuntimeError, KeyError)
_MEGABYTE = 2**20


def is_archive(path: Path) -> bool:
    return bool(_ARCHIVE.search(path.name)) or extension(path) == ".tar"


def extract(archive: Path) -> Path:
    """Return the folder in the cache that holds the archive's files."""

    def unpack(folder: Path) -> None:
        head = b""
        try:
            with archive.open("rb") as file:
                # By content: a browser may unpack a download and keep its name.
                head = file.peek(HEAD_BYTES)
                compression = found_compression(head)
                if compression == "zip":
                    with zipfile.ZipFile(file) as members:
                        _Room(archive, folder).reserve(sum(member.file_size for member in members.infolist()))
                        members.extractall(folder)
                elif not hasattr(tarfile, "data_filter"):
                    raise UsageError(f"Python unpacks tar safely only from 3.11.4 on. Unpack {archive} first.")
                else:
                    with tarfile.open(fileobj=decompressed(file, archive, compression), mode="r|") as bundle:
                        bundle.extractall(folder, _Room(archive, folder).admit(bundle), filter="data")
        except _FAULTS as error:
            looks_like_archive = found_compression(head) or b"ustar" in head
            kind = None if looks_like_archive else unreadable_as_text(head)
            problem = f"it is {kind}" if kind else first_line(error)
            raise UsageError(f"Cannot unpack {archive}: {problem}.") from error

    return cached_folder("unpacked", file_fingerprint(archive), unpack)


class _Room:
    """Refuses an archive before it fills the disk."""

    def __init__(self, archive: Path, folder: Path) -> None:
        self.archive = archive
        self.cache = folder.parent
        self.free = shutil.disk_usage(folder).free
        self.size = 0

    def reserve(self, size: int) -> None:
        self.size += size
        if self.size > self.free:
            raise UsageError(
                f"{self.archive} unpacks to {self.size // _MEGABYTE:,} MB or more, which {self.cache} has no room for."
            )
        require_modest_expansion(self.archive, self.archive.stat().st_size, self.size)

    def admit(self, bundle: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
        for member in bundle:
            self.reserve(member.size)
            yield member
