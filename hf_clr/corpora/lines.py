"""Text files, a line at a time. Only a line feed ends a line, so that two sides of a corpus stay aligned."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

from ..errors import UsageError

MAX_LINE_BYTES = 1_000_000


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, gzipped or not. A failure to open or to read it becomes an error that names it."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def read_lines(path: Path, *, keep_ends: bool = False) -> Iterator[str]:
    with open_bytes(path) as file:
        yield from split_lines(file, str(path), keep_ends=keep_ends)


def split_lines(file: IO[bytes], name: str, *, keep_ends: bool = False) -> Iterator[str]:
    for number, raw in enumerate(_raw_lines(file), 1):
        if len(raw) > MAX_LINE_BYTES:
            raise UsageError(f"{name}, line {number}: longer than the limit of {MAX_LINE_BYTES:,} bytes.")
        try:
            line = raw.decode("utf-8-sig" if number == 1 else "utf-8")
        except UnicodeDecodeError:
            raise UsageError(f"{name}, line {number}: not UTF-8. Save the file as UTF-8.") from None
        if "\0" in line:
            raise UsageError(f"{name}, line {number}: holds a NUL byte, as UTF-16 does. Save the file as UTF-8.")
        yield line if keep_ends else line.rstrip("\r\n")


def _raw_lines(file: IO[bytes]) -> Iterator[bytes]:
    for number, raw in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b"")):
        # A Mac's spreadsheet may end its lines with a carriage return, and then the file has no line feed at all.
        if not number and b"\r" in raw and b"\n" not in raw and b"\n" not in (raw := raw + file.read()):
            yield from raw.splitlines(keepends=True)
        else:
            yield raw
