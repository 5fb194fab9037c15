"""Which columns hold the two sides, and pairs in records: JSON, Parquet, and what `datasets` has loaded."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...corpora.lines import too_long
from ...corpora.opening import MAX_LINE_BYTES, first_text
from ...corpora.records import read_json_array, read_json_lines, read_parquet_rows
from ...errors import UsageError
from .languages import match_language

Pair = tuple[str, str]

_NESTED = "translation"


@dataclass(frozen=True)
class Columns:
    """Which two columns to take: the named ones, or else those named after the languages.

    `notes` gathers what the readers passed over. It is stored with the corpus, and so is shown on a cached one too.
    """

    languages: Pair
    named: tuple[str | None, str | None] = (None, None)
    is_first_release: bool = False
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, path: Path, remark: str) -> None:
        self.notes[f"{path.name}: {remark}."] = None

    def find(self, names: Sequence[str], where: object) -> tuple[int, int] | None:
        names = [name.strip().removeprefix(f"{_NESTED}.") for name in names]
        positions = []
        for language, named in zip(self.languages, self.named, strict=True):
            if named:
                matches = [name for name in names if name.lower() == named.lower()]
            else:
                matches = match_language(language, names, where)
            if not matches:
                return None
            if [name.lower() for name in names].count(matches[0].lower()) > 1:
                raise UsageError(f"{where} has two columns named {matches[0]!r}. Rename one.")
            positions.append(names.index(matches[0]))
        return (positions[0], positions[1]) if positions[0] != positions[1] else None

    def require(self, names: Sequence[str], where: object) -> tuple[int, int]:
        if positions := self.find(names, where):
            return positions
        wanted = [named or language for named, language in zip(self.named, self.languages, strict=True)]
        raise UsageError(
            f"{where} has no columns for {wanted[0]!r} and {wanted[1]!r}. Found: "
            f"{', '.join(repr(name[:40]) for name in names[:12]) or 'nothing'}. "
            "Name them with --source_column and --target_column (with no header, as 1 and 2)."
        )

    @property
    def numbered(self) -> tuple[int, int] | None:
        numbers = [int(name) - 1 for name in self.named if name and name.isdecimal() and int(name)]
        return (numbers[0], numbers[1]) if len(numbers) == 2 else None


def read_json(path: Path, columns: Columns) -> Iterator[Pair]:
    """One array of records, or JSON Lines. Each is found under the other's extension."""
    if first_text(path).lstrip().startswith("["):
        return read_records(read_json_array(path), columns, f"{path}, record")
    return read_records(read_json_lines(path), columns, f"{path}, line")


def read_parquet(path: Path, columns: Columns) -> Iterator[Pair]:
    return read_records(read_parquet_rows(path), columns, f"{path}, row")


def read_records(records: Iterable[tuple[int, Any]], columns: Columns, where: str) -> Iterator[Pair]:
    """Numbered records that have a `translation` dictionary, or a key for each language."""
    number = 0

    @lru_cache
    def keys_of(names: tuple[str, ...]) -> list[str]:
        return [names[position] for position in columns.require(names, f"{where} {number}")]

    for number, record in records:
        if not isinstance(record, dict):
            raise UsageError(f"{where} {number}: expected an object with a key for each language.")
        if isinstance(record.get(_NESTED), dict):
            record = record | record.pop(_NESTED)
        values = (record[key] for key in keys_of(tuple(record)))
        if columns.is_first_release:
            values = (str(value) if isinstance(value, bool | float) else value for value in values)
        source, target = (_as_text(value, where, number) for value in values)
        if ("\0" in source or "\0" in target) and not columns.is_first_release:
            raise UsageError(f"{where} {number}: holds a NUL byte. Remove it.")
        yield source, target


def _as_text(value: Any, where: str, number: int) -> str:
    if isinstance(value, dict | list | bytes | bool):
        raise UsageError(f"{where} {number}: expected a sentence, but found a {type(value).__name__}.")
    # pandas writes a missing value as NaN.
    text = "" if value is None or (isinstance(value, float) and not math.isfinite(value)) else str(value)
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise UsageError(f"{where} {number}: holds half of a surrogate pair, which is no character.") from None
    if size > MAX_LINE_BYTES:
        raise too_long(f"{where} {number}")
    return text
