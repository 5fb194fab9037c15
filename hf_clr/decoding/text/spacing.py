"""Carry the special spaces inside a sentence: those that must not break, and the breaks of a wrapped paragraph."""

from bisect import bisect_left
from collections.abc import Collection
from typing import NamedTuple

import regex

from .checks import UNBROKEN

_PLACES_TRIED = 20
_NEIGHBOUR_LENGTH = 3


class _Gap(NamedTuple):
    """A special space. `share` is how far through the sentence it was, and `before` and `after` are its neighbours."""

    keys: str
    share: float
    before: str
    after: str


class Spacing:
    """Takes the gaps out of a sentence, and puts them into its translation. A gap is a character among `keys`.

    Attributes:
        text: The sentence, with a plain space for each gap.
    """

    def __init__(self, sentence: str, keys: Collection[str]) -> None:
        gap_keys = "".join(set(sentence) & set(keys))
        self.text = sentence.strip(gap_keys + " ") if gap_keys else sentence
        if self.text:
            self._before, _, self._after = sentence.partition(self.text)
        else:
            self._before = sentence
            self._after = ""
        self._gaps: list[_Gap] = []
        if gap_keys:
            pattern = regex.compile(rf"(?<! ) *+[{gap_keys}][{gap_keys} ]*+")
            for found in pattern.finditer(self.text):
                start, end = found.span()
                before = self.text[max(start - _NEIGHBOUR_LENGTH, 0) : start].split(" ")[-1]
                after = self.text[end : end + _NEIGHBOUR_LENGTH].split(" ")[0]
                self._gaps.append(_Gap(found[0], start / len(self.text), before, after))
            self.text = pattern.sub(" ", self.text)

    def put_back(self, translation: str) -> str:
        """Put each gap between its old neighbours if they are there, and else as far through the sentence as it was."""
        if not self._gaps:
            return self._before + translation + self._after
        characters = [*translation, ""]
        places = [index for index, character in enumerate(characters) if character == " "]
        if not places:  # In a script without spaces, a gap goes between two tokens.
            places = [token.start() for token in UNBROKEN.finditer(translation)][1:]
        for gap in self._gaps:
            place = _take_place(gap, translation, places)
            characters[place] = gap.keys + characters[place].removeprefix(" ")
        return self._before + "".join(characters) + self._after


def _take_place(gap: _Gap, translation: str, free: list[int]) -> int:
    """Remove the best of the `free` places for a gap, and return it. With none left, the gap goes to the end."""
    if not free:
        return len(translation)
    aim = gap.share * len(translation)

    def misfit(index: int) -> tuple[int, float]:
        place = free[index]
        neighbours = translation.endswith(gap.before, 0, place) + translation.startswith(gap.after, place + 1)
        return -neighbours, abs(place - aim)

    nearest = bisect_left(free, aim)
    tried = range(max(nearest - _PLACES_TRIED, 0), min(nearest + _PLACES_TRIED, len(free)))
    return free.pop(min(tried, key=misfit))
