"""The table of readers, and the parts that a corpus is read in: two aligned files, a file of pairs, or a loaded split.

A new format is a file with a reader, and a line in `TABLE_READERS` or, if it holds one language, in `SIDE_READERS`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Protocol

from datasets import Dataset

from ...data.cache import BATCH_ROWS, file_fingerprint
from ...data.file_kinds import extension
from ...data.lines import read_lines, side_by_side
from ...data.opening import first_text
from ...data.workbooks import WORKBOOK_SUFFIXES
from ...errors import UsageError
from . import markup, records
from .bilingual_xml import TERMBASE_ROOTS, XML_READERS, read_bilingual_xml
from .columns import Columns, Pair
from .delimited import read_delimited
from .gettext import read_catalogues, read_gettext
from .markup import root_name
from .workbook import read_workbook

XLIFF_SUFFIXES = (".xlf", ".xliff", ".sdlxliff")
TABLE_READERS: dict[str, Callable[[Path, Columns], Iterator[Pair]]] = {
    ".csv": partial(read_delimited, usual_separator=","),
    ".tsv": partial(read_delimited, usual_separator="\t"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), records.read_json),
    ".parquet": records.read_parquet,
    **dict.fromkeys(WORKBOOK_SUFFIXES, read_workbook),
    **dict.fromkeys((".tmx", ".tbx", *XLIFF_SUFFIXES), read_bilingual_xml),
    ".po": read_gettext,
}
SIDE_READERS = {".sgm": markup.read_sgm, ".xml": markup.read_xml}
_XML_START = re.compile(rf"\s*<(\?xml|!DOCTYPE|({'|'.join(XML_READERS)})\b)")


class Part(Protocol):
    """A source of pairs. Its fingerprint changes with its content, and can be written as JSON."""

    def pairs(self, wanted: Columns) -> Iterator[Pair]: ...

    def fingerprint(self) -> object: ...


def holds_pairs(path: Path) -> bool:
    """Say whether the file's format has both sides, and it is no last resort."""
    if is_last_resort(path):
        return False
    return extension(path) in TABLE_READERS or (extension(path) == ".xml" and root_name(path) in XML_READERS)


def is_last_resort(path: Path) -> bool:
    """Say whether the file is a workbook or a termbase, which beside a corpus is its origin or its glossary."""
    if extension(path) == ".xml":
        return root_name(path) in TERMBASE_ROOTS
    return extension(path) in (*WORKBOOK_SUFFIXES, ".tbx")


def read_side(path: Path) -> Iterator[str]:
    """Yield the sentences of one language's file."""
    plain = markup.read_talks if ".tags." in path.name.lower() else read_lines
    return SIDE_READERS.get(extension(path), plain)(path)


def read_aligned(paths: Sequence[str | Path]) -> Iterator[tuple[str, ...]]:
    """Yield the files' sentences side by side.

    Blank lines at the end do not count, unless another file has text there.
    """
    blank = 0
    for row in side_by_side([read_side(Path(path)) for path in paths], paths):
        if "".join(row).strip():
            yield from repeat(("",) * len(row), blank)
            blank = 0
            yield row
        else:
            blank += 1


def read_texts(paths: Sequence[str | Path]) -> list[list[str]]:
    """Return all the sentences of each of some aligned files."""
    texts = [list(sentences) for sentences in zip(*read_aligned(paths), strict=True)]
    if not texts:
        raise UsageError(f"{paths[0]} is empty.")
    return texts


@dataclass(frozen=True)
class AlignedFiles:
    source: Path
    target: Path

    def pairs(self, wanted: Columns) -> Iterator[Pair]:
        return ((source, target) for source, target in read_aligned([self.source, self.target]))

    def fingerprint(self) -> object:
        return [(path.name, file_fingerprint(path)) for path in (self.source, self.target)]

    def __str__(self) -> str:
        return f"{self.source} with {self.target.name}"


@dataclass(frozen=True)
class PairFile:
    path: Path

    def pairs(self, wanted: Columns) -> Iterator[Pair]:
        # A glossary needs no header, so XML under any name would pass for a list of terms.
        is_xml_glossary = wanted.is_glossary and _XML_START.match(first_text(self.path))
        if extension(self.path) == ".xml" or is_xml_glossary:
            return read_bilingual_xml(self.path, wanted)
        read = TABLE_READERS.get(extension(self.path), TABLE_READERS[".tsv"])
        return read(self.path, wanted)

    def fingerprint(self) -> object:
        return extension(self.path), file_fingerprint(self.path)

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Catalogues:
    """The gettext catalogues of one language in a folder."""

    folder: Path
    paths: tuple[Path, ...]

    def pairs(self, wanted: Columns) -> Iterator[Pair]:
        return read_catalogues(self.paths, self.folder, wanted)

    def fingerprint(self) -> object:
        return [file_fingerprint(path) for path in self.paths]

    def __str__(self) -> str:
        return f"{len(self.paths):,} catalogues in {self.folder}"


@dataclass(frozen=True)
class LoadedSplit:
    name: str
    dataset: Dataset

    def pairs(self, wanted: Columns) -> Iterator[Pair]:
        tables = self.dataset.with_format("arrow").iter(batch_size=BATCH_ROWS)
        rows = (row for table in tables for row in table.to_pylist())
        return records.read_records(enumerate(rows, 1), wanted, f"{self.name}, row")

    def fingerprint(self) -> object:
        files = [file_fingerprint(Path(file["filename"])) for file in self.dataset.cache_files]
        return files or self.dataset[:]  # A data set in memory has no files, so its rows stand for it.

    def __str__(self) -> str:
        return self.name
