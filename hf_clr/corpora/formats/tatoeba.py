"""Tatoeba's and Anki's lists, which have no header. The file's name gives the order of the columns."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...data.file_kinds import uncompressed_name
from ...data.languages import names_language, same_language
from ...data.opening import first_text
from .labels import Row, most

_ANKI_NAME = re.compile(r"([a-z]{3})\.txt", re.IGNORECASE)
# tatoeba.org's rows have a number, a sentence, a number and its translation.
_TATOEBA_WIDTH = 4
_TATOEBA_PLACES = (1, 3)


def is_anki_list(path: Path, languages: tuple[str, str]) -> bool:
    """Return whether a file is a list such as `deu.txt` in manythings.org's `deu-eng.zip`."""
    name = _ANKI_NAME.fullmatch(uncompressed_name(path))
    if not name or same_language(name[1], "en"):
        return False
    if not any(same_language(name[1], code) for code in languages):
        return False
    lines = first_text(path).strip().split("\n")
    whole_lines = lines[:-1] or lines  # The last one may be cut short.
    return all("\t" in line for line in whole_lines)


def tatoeba_columns(
    path: Path, rows: Sequence[Row], languages: tuple[str, str], has_tabs: bool
) -> tuple[int, int] | None:
    """Return the places of the source and the target, if these rows of one width are in a layout of Tatoeba's."""

    def placed(first: str, second: str, positions: tuple[int, int]) -> tuple[int, int] | None:
        source, target = languages
        if names_language(first, source) and names_language(second, target):
            return positions
        if names_language(first, target) and names_language(second, source):
            return positions[1], positions[0]
        return None

    name = uncompressed_name(path)
    width = len(rows[0])
    if width >= _TATOEBA_WIDTH and most(row[0].isdecimal() and row[2].isdecimal() for row in rows):
        # tatoeba.org's "Sentence pairs in German-English - 2024-01-31.tsv": each sentence follows its number.
        pairs = re.findall(r"(?=(?<![a-z])([a-z]+)-(?:[A-Z][a-z]+ )?([a-z]+))", name, re.IGNORECASE)
        for first, second in pairs:
            if places := placed(first, second, _TATOEBA_PLACES):
                return places
        return None
    # English, the other language, and in newer lists an attribution.
    attributions = [place for place, cell in enumerate(rows[0]) if cell.startswith("CC-BY")]
    is_plain_list = not attributions and has_tabs and width in (2, 3)
    is_list = is_plain_list or attributions == [2]
    anki = _ANKI_NAME.fullmatch(name)
    if is_list and anki:
        return placed("en", anki[1], (0, 1))
    return None
