"""Which columns hold the two sides, and pairs in records: JSON, Parquet, and what `datasets` has loaded."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from ....data.lines import too_long
from ....data.opening import MAX_LINE_BYTES, first_text
from ....data.records import read_json_array, read_json_lines, read_parquet_rows
from ....errors import UsageError
from ..languages import is_variant, language_name, match_language, names_language, normalise, same_script

Pair = tuple[str, str]

_NESTED = "translation"
# What tables call the two sides, and the columns in which each row names its languages.
ROLES = (
    ("source", "src", "source_text", "src_text"),
    ("target", "tgt", "trg", "reference", "ref", "target_text", "tgt_text"),
)
_LANGUAGE_COLUMNS = [
    re.compile(rf"({side})[ _.-]?lang(uage)?([ _.-]?code)?") for side in ("source|src", "target|tgt|trg")
]


class MissingColumn(UsageError):
    """A table lacks one of the two sides."""


@dataclass(frozen=True)
class Columns:
    """Which two columns to take: the named ones, or else those named after the languages.

    Where each row names its languages, rows of the other direction are turned round, or with `turns_rows` off left out.
    With `pads_rows`, a row may leave out its last cells, as a glossary's term with no translation does.
    `notes` gathers what the readers passed over. It is stored with the corpus, and so is shown on a cached one too.
    """

    languages: Pair
    named: tuple[str | None, str | None] = (None, None)
    turns_rows: bool = True
    pads_rows: bool = False
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, path: Path, remark: str) -> None:
        self.notes[f"{path.name}: {remark}."] = None

    def find(self, names: Sequence[str], where: object) -> tuple[int, ...] | None:
        """The places of the source and the target and then, if each row names them, of their languages."""
        names = [name.strip().removeprefix(f"{_NESTED}.") for name in names]
        positions, row_languages = [], language_columns(names)
        for language, named, roles in zip(self.languages, self.named, ROLES, strict=True):
            if named:
                matches = [name for name in names if name.lower() == named.lower()]
            elif row_languages:
                matches = [name for role in roles for name in names if name.lower() == role]
            else:
                spelled_out = [name for name in names if name.lower() == language_name(language).lower()]
                matches = match_language(language, names, where) or (spelled_out if len(spelled_out) == 1 else [])
            if not matches:
                return None
            if [name.lower() for name in names].count(matches[0].lower()) > 1:
                raise UsageError(f"{where} has two columns named {matches[0]!r}. Rename one.")
            positions.append(names.index(matches[0]))
        return (*positions, *row_languages) if positions[0] != positions[1] else None

    def require(self, names: Sequence[str], where: object) -> tuple[int, ...]:
        if positions := self.find(names, where):
            return positions
        wanted = [named or language for named, language in zip(self.named, self.languages, strict=True)]
        raise MissingColumn(
            f"{where} has no columns for {wanted[0]!r} and {wanted[1]!r}. Found: "
            f"{', '.join(repr(name[:40]) for name in names[:12]) or 'nothing'}. "
            "Name them with --source_column and --target_column (with no header, as 1 and 2)."
        )

    def oriented(self, rows: Iterable[Sequence[str]], where: object) -> Iterator[Pair]:
        """From each row's cells at the places that `find` gave to a pair in the wanted direction."""
        counts = Counter[tuple[str, ...]]()
        for source, target, *languages in rows:
            if not languages:
                yield source, target
                continue
            counts[key := tuple(language.strip() for language in languages)] += 1
            if _is_direction(key, self.languages):
                yield source, target
            elif self.turns_rows and _is_direction(key[::-1], self.languages):
                yield target, source
        own, other = (
            sum(n for key, n in counts.items() if _is_direction(key[::step], self.languages)) for step in (1, -1)
        )
        if counts and not own + other:
            found = ", ".join("-".join(key) for key in sorted(counts)[:12])
            raise UsageError(f"{where} has no row in {' and '.join(self.languages)}. Its rows are in: {found}.")
        if own and other:
            fate = "turned round" if self.turns_rows else "left out of the scores"
            self.notes[f"{other:,} of {own + other:,} rows are in the other direction, and are {fate}."] = None
        if lost := counts.total() - own - other:
            self.notes[f"{lost:,} rows are in other languages, and are left out."] = None

    @property
    def numbered(self) -> tuple[int, int] | None:
        numbers = [int(name) - 1 for name in self.named if name and name.isdecimal() and int(name)]
        return (numbers[0], numbers[1]) if len(numbers) == 2 else None


def language_columns(names: Sequence[str]) -> tuple[int, ...]:
    """The places of `source_language` and `target_language`, or the like, if a header has both."""
    places = [
        [at for at, name in enumerate(names) if pattern.fullmatch(name.strip().lower())]
        for pattern in _LANGUAGE_COLUMNS
    ]
    return (places[0][0], places[1][0]) if all(places) else ()


@lru_cache
def _is_direction(found: tuple[str, ...], wanted: Pair) -> bool:
    """Two kinds of one language, as pt-BR and pt-PT, are told apart by their whole codes."""
    are_kin = names_language(wanted[0], wanted[1])
    return all(
        normalise(word) == normalise(code)
        if are_kin
        else is_variant(word, code) or (names_language(word, code) and same_script(word, code))
        for word, code in zip(found, wanted, strict=True)
    )


def read_json(path: Path, columns: Columns) -> Iterator[Pair]:
    """One array of records, or JSON Lines. Each is found under the other's extension."""
    if first_text(path).lstrip().startswith("["):
        return read_records(read_json_array(path), columns, f"{path}, record")
    return read_records(read_json_lines(path), columns, f"{path}, line")


def read_parquet(path: Path, columns: Columns) -> Iterator[Pair]:
    return read_records(read_parquet_rows(path), columns, f"{path}, row")


def read_records(records: Iterable[tuple[int, Any]], columns: Columns, where: str) -> Iterator[Pair]:
    """Numbered records that have a `translation` dictionary, or a key for each language."""
    return columns.oriented(_record_cells(records, columns, where), where.rpartition(", ")[0])


def _record_cells(records: Iterable[tuple[int, Any]], columns: Columns, where: str) -> Iterator[list[str]]:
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
        cells = [_as_text(value, where, number) for value in values]
        if "\0" in cells[0] or "\0" in cells[1]:
            raise UsageError(f"{where} {number}: holds a NUL byte. Remove it.")
        yield cells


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
