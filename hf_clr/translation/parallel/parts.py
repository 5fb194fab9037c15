"""One readable part of a corpus: two aligned files, one file of pairs, or a split that `datasets` has loaded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import repeat, zip_longest
from pathlib import Path
from typing import Any, Protocol

from ...corpora.cache import file_fingerprint
from ...corpora.file_kinds import extension
from ...corpora.lines import read_lines
from ...errors import UsageError
from . import columns, markup
from .bilingual_xml import XML_READERS, read_bilingual_xml
from .columns import Columns, Pair
from .delimited import read_delimited
from .gettext import read_gettext
from .xml_units import root_name

XLIFF_SUFFIXES = (".xlf", ".xliff", ".sdlxliff")
TABLE_READERS: dict[str, Callable[[Path, Columns], Iterator[Pair]]] = {
    ".csv": partial(read_delimited, usual_separator=","),
    ".tsv": partial(read_delimited, usual_separator="\t"),
    ".json": columns.read_json,
    ".jsonl": columns.read_json,
    ".ndjson": columns.read_json,
    ".parquet": columns.read_parquet,
    **dict.fromkeys((".tmx", *XLIFF_SUFFIXES), read_bilingual_xml),
    ".po": read_gettext,
}
SIDE_READERS = {".sgm": markup.read_sgm, ".xml": markup.read_xml}


class Part(Protocol):
    def pairs(self, wanted: Columns) -> Iterator[Pair]: ...

    def fingerprint(self) -> Any: ...


def holds_pairs(path: Path) -> bool:
    """Whether the file's format has both sides."""
    return extension(path) in TABLE_READERS or (extension(path) == ".xml" and root_name(path) in XML_READERS)


def read_side(path: Path) -> Iterator[str]:
    """The sentences of one language's file."""
    plain = markup.read_talks if ".tags." in path.name.lower() else read_lines
    return SIDE_READERS.get(extension(path), plain)(path)


def align(first: Path, second: Path) -> Iterator[Pair]:
    """The two files' sentences side by side. Blank lines at the end of a file do not count."""
    counts, blank_pairs, is_uneven = [0, 0], 0, False
    for source, target in zip_longest(read_side(first), read_side(second)):
        counts[0] += source is not None
        counts[1] += target is not None
        if not (source or "").strip() and not (target or "").strip():
            blank_pairs += 1
        elif source is None or target is None:
            is_uneven = True
        else:
            if blank_pairs:
                yield from repeat(("", ""), blank_pairs)
                blank_pairs = 0
            yield source, target
    if is_uneven:
        for path, count in zip((first, second), counts, strict=True):
            if not count:
                raise UsageError(f"{path} is empty.")
        raise UsageError(f"Line counts differ: {first} has {counts[0]} and {second} has {counts[1]}.")


@dataclass(frozen=True)
class AlignedFiles:
    source: Path
    target: Path

    def pairs(self, wanted: Columns) -> Iterator[Pair]:
        return align(self.source, self.target)

    def fingerprint(self) -> Any:
        return [(path.name, file_fingerprint(path)) for path in (self.source, self.target)]

    def __str__(self) -> str:
        return f"{self.source} with {self.target.name}"


@dataclass(frozen=True)
class PairFile:
    path: Path

    def pairs(self, wanted: Columns) -> Iterator[Pair]:
        if extension(self.path) == ".xml":
            return read_bilingual_xml(self.path, wanted)
        return TABLE_READERS.get(extension(self.path), TABLE_READERS[".tsv"])(self.path, wanted)

    def fingerprint(self) -> Any:
        return extension(self.path), file_fingerprint(self.path)

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class LoadedSplit:
    name: str
    dataset: Any

    def pairs(self, wanted: Columns) -> Iterator[Pair]:
        tables = self.dataset.with_format("arrow").iter(batch_size=10_000)
        rows = (row for table in tables for row in table.to_pylist())
        return columns.read_records(enumerate(rows, 1), wanted, f"{self.name}, row")

    def fingerprint(self) -> Any:
        return [file_fingerprint(Path(file["filename"])) for file in self.dataset.cache_files] or self.dataset[:]

    def __str__(self) -> str:
        return self.name
