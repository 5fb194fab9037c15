"""Four ways in which a translation goes wrong that a rule can see. None counts where a reference does the same."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import regex

from ..decoding.loops import repeats, words

_NUMBER = regex.compile(r"(\d{1,3}(?:[.,'’٬\p{Zs}]\d{3}(?!\d))+|\d+)(?:[.,٫](\d+))?")
_OFTEN_SPELT_OUT = {str(number) for number in range(13)}


def is_loop(translation: str, references: Sequence[str], source: str | None) -> bool:
    return repeats(translation) and not any(map(repeats, references))


def is_omission(translation: str, references: Sequence[str], source: str | None) -> bool:
    length = len(words(translation))
    expected = min(filter(None, map(len, map(words, references))), default=0)
    return length < expected * 2 / 3 and (expected - length >= 3 or not length)


def is_copy(translation: str, references: Sequence[str], source: str | None) -> bool:
    def copies(text: str) -> bool:
        own = Counter(word for word in words(text) if not word.isdigit())
        return bool(own) and (own & Counter(words(source or ""))).total() >= 0.8 * own.total()

    return copies(translation) and not any(map(copies, references))


def has_changed_number(translation: str, references: Sequence[str], source: str | None) -> bool:
    given = [numbers(text) for text in [*references, source or ""] if text.strip()] or [set()]
    found = numbers(translation)
    missing = set.intersection(*given) - found
    invented = found - set.union(*given)
    return bool((missing and invented) or (missing | invented) - _OFTEN_SPELT_OUT)


def numbers(text: str) -> set[str]:
    """In one spelling, whatever their script and separators.

    >>> sorted(numbers("1.200,50 € for ٣ or 1,200.5"))
    ['1200.5', '3']
    """

    def digits(part: str) -> str:
        return "".join(str(unicodedata.decimal(digit)) for digit in part if digit.isdecimal())

    parts = ((digits(whole).lstrip("0") or "0", digits(rest).rstrip("0")) for whole, rest in _NUMBER.findall(text))
    return {f"{whole}.{rest}".rstrip(".") for whole, rest in parts}


class Fault(NamedTuple):
    title: str
    rule: str
    is_in: Callable[[str, Sequence[str], str | None], bool]
    needs_source: bool = False


FAULTS = {
    "loops": Fault("Loops", "A word or two come three times in a row, or a longer phrase twice.", is_loop),
    "omissions": Fault(
        "Omissions", "Empty, or under two thirds of the shortest reference and three words short of it.", is_omission
    ),
    "copied_sources": Fault("Copied sources", "Four fifths of the words are the source's.", is_copy, needs_source=True),
    "changed_numbers": Fault(
        "Changed numbers",
        "A number is replaced, or one above twelve is lost or invented. Smaller ones are often spelt out.",
        has_changed_number,
    ),
}
