"""What a table's header calls its columns, and what their cells show them to be."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import regex
from babel import Locale, localedata

from ...data.languages import is_known_language, normalise, same_language, script_of, standard_language

Row = Sequence[str]

# What tables call the two sides. A glossary's "reference" is a citation, so it has names of its own.
ROLES = (
    ("source", "src", "source_text", "src_text"),
    ("target", "tgt", "trg", "reference", "ref", "target_text", "tgt_text"),
)
GLOSSARY_ROLES = (
    ("source", "term", "src", "source term", "source_term"),
    ("target", "translation", "tgt", "target term", "target_term"),
)
_LANGUAGE_COLUMNS = [
    re.compile(rf"({side})[ _.-]?lang(uage)?([ _.-]?code)?") for side in ("source|src", "target|tgt|trg")
]
# Beside a language, these say no more than that a column holds its text.
_PLAIN_WORDS = re.compile(r"(?<![^\W_])(text|sentence|segment|phrase|word|term|translation|source|target)s?(?![^\W_])")
_WITH_DETAIL = re.compile(r"([^()]+)\(([^()]+)\)")
_CODE = re.compile(r"[a-z]{2,3}(-\w{2,4})*")
_LONGEST_LABEL = 80

# A row's number or key, as in 17, s-001, menu.open and btn_ok. An amount such as 1.5 is neither.
_KEY = re.compile(r"(?!\d+\.\d+$)(?=.*(\d|[a-z][._][a-z]))[\w.:#/-]{1,100}", re.ASCII)
_SHARE_OF_KEYS = 0.8
_LATIN = regex.compile(r"\p{Latin}")


def language_of(label: str, languages: tuple[str, str]) -> str | None:
    """Return the standard code that a label stands for. A name may be in English, or in one of `languages`.

    >>> [language_of(label, ("de", "en")) for label in ("deu_Latn", "Englisch", "German (Austria)", "text_en")]
    ['de-latn', 'en', 'de-at', 'en']
    >>> [language_of(label, ("de", "en")) for label in ("German (comment)", "English definition")]
    [None, None]
    """
    if len(label) > _LONGEST_LABEL:
        return None
    label = _PLAIN_WORDS.sub("", label.casefold()).strip(" _.:-")
    if label.startswith("("):
        label = label.strip("()")
    if code := _names(languages).get(label):
        return code
    if is_code(label, languages):
        return standard_code(label)
    parts = _WITH_DETAIL.fullmatch(label)
    if not parts:
        return None
    code = language_of(parts[1], languages)
    if not code:
        return None
    detail = parts[2].strip()
    if _CODE.fullmatch(normalise(detail)) and same_language(detail, code):
        return standard_code(detail)
    subtag = _subtags(languages).get(detail)
    return f"{code}-{subtag}" if subtag else None


def standard_code(code: str) -> str:
    """Return CLDR's code for the language, with the script and the region that `code` has."""
    return "-".join([standard_language(code), *normalise(code).split("-")[1:]])


def is_code(cell: str, languages: tuple[str, str]) -> bool:
    """Say whether a cell is the code of a well-known language, or of one of `languages`."""
    if not _CODE.fullmatch(normalise(cell)):
        return False
    return is_known_language(cell) or any(same_language(cell, code) for code in languages)


def _locales(languages: tuple[str, str]) -> list[Locale]:
    codes = [standard_language(code) for code in languages] + ["en"]
    return [Locale(code) for code in codes if code.isalpha() and localedata.exists(code)]


@cache
def _names(languages: tuple[str, str]) -> dict[str, str]:
    """Return the standard code for each language's name, in English and in these languages."""
    return {
        name.casefold(): standard_code(code)
        for locale in _locales(languages)
        for code, name in locale.languages.items()
    }


@cache
def _subtags(languages: tuple[str, str]) -> dict[str, str]:
    """Return the subtags of regions and scripts, by their names and by their codes."""
    subtags = {"uk": "gb"}
    for locale in _locales(languages):
        for code, name in (*locale.territories.items(), *locale.scripts.items()):
            subtags[name.casefold()] = subtags[code.lower()] = code.lower()
    return subtags


def language_columns(names: Row) -> tuple[int, ...]:
    """Return the places of `source_language` and `target_language`, or the like, if a header has both."""
    labels = [name.strip().strip('"').lower() for name in names]
    places = []
    for pattern in _LANGUAGE_COLUMNS:
        matching = [place for place, label in enumerate(labels) if pattern.fullmatch(label)]
        if not matching:
            return ()
        places.append(matching[0])
    return tuple(places)


def filled_cells(rows: Iterable[Row], place: int) -> list[str]:
    """Return the cells of one column that are not blank, stripped."""
    cells = (row[place].strip() for row in rows if place < len(row))
    return [cell for cell in cells if cell]


def most(votes: Iterable[object]) -> bool:
    """Say whether more than half of the votes are true."""
    counted = [bool(vote) for vote in votes]
    return 2 * sum(counted) > len(counted)


def are_keys(cells: Sequence[str]) -> bool:
    """Say whether these cells number or name their rows, and so are no text."""
    keys = sum(bool(_KEY.fullmatch(cell)) for cell in cells)
    return bool(cells) and keys >= _SHARE_OF_KEYS * len(cells)


def are_swapped(sides: Sequence[Sequence[str]], languages: tuple[str, str]) -> bool:
    """Say whether each side is in the other's script. That can be told where just one language is in Latin letters."""
    scripts = [script_of(code) for code in languages]
    if None in scripts or scripts.count("Latn") != 1 or not all(sides):
        return False
    for cells, script in zip(sides, scripts, strict=True):
        is_latin = most(_LATIN.search(cell) for cell in cells)
        should_be_latin = script == "Latn"
        if is_latin == should_be_latin:
            return False
    return True
