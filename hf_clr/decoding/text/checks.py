"""Check a sentence's translation against the sentence. A model may write anything."""

import unicodedata
from collections import Counter
from typing import NamedTuple

import regex

from .digits import lost_numbers
from .printf import PRINTF
from .protected import TOKEN

# Marks that no language needs for its prose, and that some program reads as syntax.
_MARKS = "{}[]<>\\|`*=^~"
_PART = r"[A-Za-z0-9_]++"
_JOINED = rf"{_PART}(?:(?:[-./\\=@+]{{1,3}}|::){_PART})*+"
# A word that no translation may change, since it is a name for a program and not a word of the language.
LITERAL = regex.compile(
    rf"""(?<![\p{{Cased}}\d_])(?:
        # An option, a path, a variable or a tag: --force, -v, /usr/bin, $HOME, @anna
        (?<![^\s"'‘“„«(\[|=,])
        (?: --(?=[a-z]) | -(?=[A-Za-z]\b) | (?<=[\[|])-(?=[a-z]) | [~.]{{0,2}}/ | [.$@\#](?=[A-Za-z]) ) {_JOINED}
        # An identifier or a file: max_size, a=b, std::map, notes.txt
      | (?<![-./\\=@+:]) (?=[\w./+-]{{0,60}}? (?:_|\w[\\=]\w|\w::\w|\w\w\.[a-z]{{1,4}}\b(?!\.\w))) {_JOINED}
      | \d*+ [A-Za-z]++ (?=\d) {_PART}                                          # hunter2
      | [A-Za-z0-9]*+ \p{{No}}++                                                # 10³
    )(?![\p{{Cased}}\d])
    | (?<!\S) -*+ [{regex.escape(_MARKS)}]++ -*+ (?!\S)                        # Marks on their own: ->
    """,
    regex.VERBOSE,
)
# A piece of a translation that no tag or line break may be put into.
UNBROKEN = regex.compile(rf"(?x:{LITERAL.pattern})|\d++(?:[.,:]\d++)++|{TOKEN.pattern}")
_PRINTF = regex.compile(PRINTF)
_MOST_NAMED = 5


class Verdict(NamedTuple):
    """What is wrong with a translation, and the pieces of the source that would mend it if they were carried."""

    faults: tuple[str, ...]
    lost: tuple[str, ...]


def check(source: str, translation: str, reserved_marks: str = "") -> Verdict:
    """Compare a translation's numbers, literal words and marks of syntax with its source's.

    The `reserved_marks` count as syntax too.

    >>> check("Run make_all 12 times.", "Führe make alle 21 Mal aus.").faults
    ('The translation lacks or changes: make_all, 12',)
    """
    if not translation.strip():
        return Verdict(("The model wrote nothing.",), ())
    literals = Counter(LITERAL.findall(source))
    lost = [literal for literal, count in literals.items() if translation.count(literal) < count]
    named = "".join(lost)
    lost += [number for number in dict.fromkeys(lost_numbers(source, translation)) if number not in named]
    faults = [f"The translation lacks or changes: {_listed(lost)}"] if lost else []

    if _PRINTF.search(translation):  # A program that printed it would read an argument that is not there.
        reserved_marks += "%"
    wanted = _marks(source, _MARKS + reserved_marks)
    found = _marks(translation, _MARKS + reserved_marks)
    missing = [mark for mark in wanted - found if mark not in named]
    if missing:
        faults.append(f"The translation lacks marks that the source has: {' '.join(missing)}")
    added = found - wanted
    if added:
        faults.append(f"The translation has marks that the source lacks: {' '.join(added)}")
    return Verdict(tuple(faults), tuple(lost))


def _marks(text: str, marks: str) -> Counter[str]:
    return Counter(character for character in unicodedata.normalize("NFKC", text) if character in marks)


def _listed(pieces: list[str]) -> str:
    listed = ", ".join(pieces[:_MOST_NAMED])
    return f"{listed} and others" if len(pieces) > _MOST_NAMED else listed
