"""Tatoeba's and Anki's lists, which have no header. The file's name gives the order of the columns."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...data.file_kinds import uncompressed_name
from ...data.languages import names_language, same_language
from ...data.opening import first_text
from .labels import Row

_ANKI_NAME = re.compile(r"([a-z]{3})\.txt", re.IGNORECASE)


def is_anki_list(path: Path, languages: tuple[str, str]) -> bool:
    """As `deu.txt` in manythings.org's `deu-eng.zip`."""
    if not (name := _ANKI_NAME.fullmatch(uncompressed_name(path))) or same_language(name[1], "en"):
        return False
    lines = first_text(path).strip().split("\n") if any(same_language(name[1], code) for code in languages) else [""]
    return all("\t" in line for line in lines[:-1] or lines)


def tatoeba_columns(
    path: Path, rows: Sequence[Row], languages: tuple[str, str], has_tabs: bool
) -> tuple[int, int] | None:
    """Where the source and the target are, if these first rows, of one width, are in one of Tatoeba's layouts."""

    def placed(first: str, second: str, positions: tuple[int, int]) -> tuple[int, int] | None:
        for step in (1, -1):
            if all(map(names_language, (first, second), languages[::step])):
                return positions if step == 1 else (positions[1], positions[0])
        return None

    name = uncompressed_name(path)
    width = len(rows[0])
    if width >= 4 and 2 * sum(row[0].isdecimal() and row[2].isdecimal() for row in rows) > len(rows):
        # tatoeba.org's "Sentence pairs in German-English - 2024-01-31.tsv": each sentence follows its number.
        pairs = re.findall(r"(?=(?<![a-z])([a-z]+)-(?:[A-Z][a-z]+ )?([a-z]+))", name, re.IGNORECASE)
        return next(filter(None, (placed(first, second, (1, 3)) for first, second in pairs)), None)
    # English, the other language, and in newer lists an attribution.
    attributions = [place for place, cell in enumerate(rows[0]) if cell.startswith("CC-BY")]
    is_list = attributions == [2] if attributions else has_tabs and width in (2, 3)
    if is_list and (anki := _ANKI_NAME.fullmatch(name)):
        return placed("en", anki[1], (0, 1))
    return None
