"""Which columns of a table hold the two sides. Corpora and glossaries, in every format, are read by this one rule."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from ...data.languages import is_variant, language_name, match_language, names_language, normalise, same_script
from ...errors import UsageError
from .labels import (
    GLOSSARY_ROLES,
    ROLES,
    Row,
    are_keys,
    are_swapped,
    filled_cells,
    is_code,
    language_columns,
    language_of,
    standard_code,
)

Pair = tuple[str, str]
# The column indexes of the source and the target and then, if each row names them, of their languages.
Places = tuple[int, ...]

NESTED = "translation"
# So many of a table's first rows are looked at, to check its header.
CHECKED_ROWS = 60
# A message lists at most so many columns or directions, and cuts a column's name to so many characters.
_LISTED = 12
_LISTED_CHARACTERS = 40


class MissingColumn(UsageError):
    """A table lacks one of the two sides."""


@dataclass(frozen=True)
class Columns:
    """Which two columns to take: the named ones, or else those named after the languages.

    Attributes:
        turns_rows: Where each row names its languages, rows of the other direction are turned round, not left out.
        is_glossary: The columns may be named for their roles or not at all, and a row may leave out its last cells.
        is_begun: A run has begun on these files, so a doubt about them must not stop it.
        notes: What the readers passed over. It is stored with the corpus, and so is shown on a cached one too.
        doubts: What would have stopped a run that had not begun.
    """

    languages: Pair
    named: tuple[str | None, str | None] = (None, None)
    turns_rows: bool = True
    is_glossary: bool = False
    is_begun: bool = False
    notes: dict[str, None] = field(default_factory=dict)
    doubts: dict[str, None] = field(default_factory=dict)

    def note(self, path: Path, remark: str) -> None:
        self.notes[f"{path.name}: {remark}."] = None

    def doubt(self, message: str) -> None:
        """Refuse a file that can be read, but most likely not as it was meant."""
        if not self.is_begun:
            raise UsageError(message)
        self.doubts[message] = None

    @property
    def numbered(self) -> tuple[int, int] | None:
        """The two columns' indexes from 0, if the user gave both by number."""
        numbers = [int(name) - 1 for name in self.named if name and name.isdecimal() and int(name)]
        return (numbers[0], numbers[1]) if len(numbers) == 2 else None

    @property
    def advice(self) -> str:
        """A sentence that tells the user how to say which columns are meant."""
        if self.is_glossary:
            return "Name its columns {} and {}, in a header.".format(*self.languages)
        return "Name them with --source_column and --target_column (with no header, as 1 and 2)."

    def find(self, header: Row, rows: Sequence[Row], where: object) -> Places | None:
        """Return the places that `header` gives, once the first `rows` under it bear them out."""
        names = [name.strip().removeprefix(f"{NESTED}.") for name in header]
        row_languages = language_columns(names)
        source = self._side(0, names, rows, where)
        target = self._side(1, names, rows, where)
        is_by_role = self.is_glossary and (source is None or target is None)
        if is_by_role:
            source, target = _by_roles(names, (source, target))
        if source is None or target is None or source == target:
            return None
        lowered = [name.lower() for name in names]
        for place in (source, target):
            if lowered.count(lowered[place]) > 1:
                raise UsageError(f"{where} has two columns named {names[place]!r}. Rename one.")
        self.check_cells(names, rows, (source, target), where)
        if is_by_role and not row_languages:
            self.check_direction(names, rows, (source, target), where)
        return source, target, *row_languages

    def require(self, header: Row, rows: Sequence[Row], where: object) -> Places:
        if places := self.find(header, rows, where):
            return places
        raise self.missing(header, where)

    def missing(self, header: Row, where: object) -> MissingColumn:
        source, target = (named or language for named, language in zip(self.named, self.languages, strict=True))
        found = ", ".join(repr(name[:_LISTED_CHARACTERS]) for name in header[:_LISTED]) or "nothing"
        return MissingColumn(f"{where} has no columns for {source!r} and {target!r}. Found: {found}. {self.advice}")

    def _side(self, side: int, names: list[str], rows: Sequence[Row], where: object) -> int | None:
        """Return the place of one side's column. Text goes before keys, as `indonesian` does before `id`."""
        first = None
        for name in self._candidates(side, names, where):
            place = names.index(name)
            if not are_keys(filled_cells(rows, place)):
                return place
            if first is None:
                first = place
        return first

    def _candidates(self, side: int, names: list[str], where: object) -> Iterator[str]:
        """Yield the names that may stand for one side, the surest first."""
        language = self.languages[side]
        if named := self.named[side]:
            yield from (name for name in names if name.lower() == named.lower())
        elif language_columns(names):
            roles = GLOSSARY_ROLES[side] if self.is_glossary else ROLES[side]
            for role in roles:
                yield from (name for name in names if name.lower() == role)
        else:
            yield from match_language(language, names, where)
            yield from (name for name in names if name.lower() == language_name(language).lower())
            codes = {name: code for name in names if (code := language_of(name, self.languages))}
            for code in match_language(standard_code(language), codes.values(), where)[:1]:
                own = [name for name in codes if codes[name] == code]
                if len(own) == 1:
                    yield own[0]

    def check_cells(self, names: Row, rows: Sequence[Row], places: Places, where: object) -> None:
        """Doubt a column that we chose ourselves, if it holds keys where the other holds text."""
        sides = [filled_cells(rows, place) for place in places]
        for side, cells in enumerate(sides):
            if not self.named[side] and len(cells) > 1 and are_keys(cells) and not are_keys(sides[1 - side]):
                self.doubt(
                    f"{where}: the column {names[places[side]]!r} holds numbers or keys, such as {cells[0]!r}, and not "
                    f"text in {language_name(self.languages[side])}. Which two columns are meant? {self.advice}"
                )

    def check_direction(self, names: Row, rows: Sequence[Row], places: Places, where: object) -> None:
        """Refuse columns that are not named for their languages, if the cells show that they are in others."""
        if are_swapped([filled_cells(rows, place) for place in places], self.languages):
            raise UsageError(f"{where} seems to have its {language_name(self.languages[1])} terms first. {self.advice}")
        for place in range(len(names)):
            if place in places:
                continue
            cells = {cell.lower() for cell in filled_cells(rows, place)}
            if not all(is_code(cell, self.languages) for cell in cells):
                continue
            has_ours = any(names_language(cell, code) for code in self.languages for cell in cells)
            if has_ours and len({standard_code(cell).split("-")[0] for cell in cells}) > 1:
                raise UsageError(
                    f"{where}: the column {names[place]!r} shows that its rows are in several languages. "
                    "Name each row's two, in the columns source_language and target_language."
                )

    def oriented(self, rows: Iterable[Sequence[str]], where: object) -> Iterator[Pair]:
        """Yield a pair in the wanted direction from each row, which holds the cells at the places that `find` gave."""
        counts = Counter[tuple[str, ...]]()
        for source, target, *languages in rows:
            if not languages:
                yield source, target
                continue
            key = tuple(language.strip() for language in languages)
            counts[key] += 1
            if _is_direction(key, self.languages):
                yield source, target
            elif self.turns_rows and _is_direction(key[::-1], self.languages):
                yield target, source
        own = sum(count for key, count in counts.items() if _is_direction(key, self.languages))
        other = sum(count for key, count in counts.items() if _is_direction(key[::-1], self.languages))
        if counts and not own and not other:
            found = ", ".join("-".join(key) for key in sorted(counts)[:_LISTED])
            raise UsageError(f"{where} has no row in {' and '.join(self.languages)}. Its rows are in: {found}.")
        if own and other:
            fate = "turned round" if self.turns_rows else "left out of the scores"
            self.notes[f"{other:,} of {own + other:,} rows are in the other direction, and are {fate}."] = None
        lost = counts.total() - own - other
        if lost:
            self.notes[f"{lost:,} rows are in other languages, and are left out."] = None


def _by_roles(names: Row, by_language: tuple[int | None, int | None]) -> tuple[int | None, int | None]:
    """Return the places of a glossary's two sides, by the roles that its header names.

    Two roles that go together, as `term` and `translation` do, come first. Otherwise a side takes the column that is
    named for its language, or else the only one that has one of its roles.
    """
    labels = [name.lower() for name in names]
    for source, target in zip(*GLOSSARY_ROLES, strict=True):
        if source in labels and target in labels:
            return labels.index(source), labels.index(target)

    def place_of(side: int) -> int | None:
        places = [place for place, label in enumerate(labels) if label in GLOSSARY_ROLES[side]]
        return places[0] if by_language[side] is None and len(places) == 1 else by_language[side]

    return place_of(0), place_of(1)


@lru_cache
def _is_direction(found: tuple[str, ...], wanted: Pair) -> bool:
    """Return whether a row's two languages are the wanted ones, in that order.

    Two kinds of one language, as pt-BR and pt-PT, are told apart by their whole codes.
    """
    sides = zip(found, wanted, strict=True)
    if names_language(wanted[0], wanted[1]):
        return all(normalise(word) == normalise(code) for word, code in sides)
    return all(
        is_variant(word, code) or (names_language(word, code) and same_script(word, code)) for word, code in sides
    )
