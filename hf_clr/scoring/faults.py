"""Four ways in which a translation goes wrong that a rule can see. None counts where a reference does the same."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import regex

from ..decoding.loops import repeats, words

_NUMBER = regex.compile(r"(\d{1,3}(?:[.,'’٬\p{Zs}]\d{3}(?!\d))+|\d+)(?:[.,٫](\d+))?")
_OFTEN_SPELT_OUT = {str(number) for number in range(13)}
# An omission is at least so many words short of the reference.
_FEWEST_MISSING_WORDS = 3
# A copy has at least this share of its words from the source.
_COPIED_SHARE = 0.8


def is_loop(translation: str, references: Sequence[str], source: str | None) -> bool:
    return repeats(translation) and not any(map(repeats, references))


def is_omission(translation: str, references: Sequence[str], source: str | None) -> bool:
    length = len(words(translation))
    reference_lengths = [len(words(reference)) for reference in references]
    expected = min((count for count in reference_lengths if count), default=0)
    is_under_two_thirds = length < expected * 2 / 3
    return is_under_two_thirds and (length == 0 or expected - length >= _FEWEST_MISSING_WORDS)


def is_copy(translation: str, references: Sequence[str], source: str | None) -> bool:
    def copies(text: str) -> bool:
        own = Counter(word for word in words(text) if not word.isdigit())
        if not own:
            return False
        shared = own & Counter(words(source or ""))
        return shared.total() >= _COPIED_SHARE * own.total()

    return copies(translation) and not any(map(copies, references))


def has_changed_number(translation: str, references: Sequence[str], source: str | None) -> bool:
    given = [numbers(text) for text in [*references, source or ""] if text.strip()] or [set()]
    found = numbers(translation)
    missing = set.intersection(*given) - found
    invented = found - set.union(*given)
    if missing and invented:
        return True
    return bool((missing | invented) - _OFTEN_SPELT_OUT)


def numbers(text: str) -> set[str]:
    """Return the numbers in a text, in one spelling whatever their script and separators.

    >>> sorted(numbers("1.200,50 € for ٣ or 1,200.5"))
    ['1200.5', '3']
    """

    def digits(part: str) -> str:
        return "".join(str(unicodedata.decimal(digit)) for digit in part if digit.isdecimal())

    found = set()
    for whole, fraction in _NUMBER.findall(text):
        before_point = digits(whole).lstrip("0") or "0"
        after_point = digits(fraction).rstrip("0")
        found.add(f"{before_point}.{after_point}" if after_point else before_point)
    return found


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
