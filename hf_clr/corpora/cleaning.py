"""Decide which training pairs to drop, and notice sides that are the same text or out of step."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import regex

from ..data.languages import UNSPACED_ALPHABETS, UNSPACED_SYLLABIC_SCRIPTS, characters_of
from ..errors import UsageError
from .formats.columns import Pair
from .settings import CorpusSettings

BLANK = "blank line"
EMPTY = "an empty side"
TOO_LONG = "too long"
RATIO = "length ratio"
DUPLICATE = "duplicate"
OVERLAP = "in validation or test"
VERSE_RANGE = "in a range of verses"
OVER_POSITIONS = "too many tokens for the model"
# In the eBible corpus, a range's first line has the text of all its verses, and each further line only this.
_RANGE_MARK = "<range>"

_LIKELY_CAUSES = {
    EMPTY: "Is a column wrong, or much of the file untranslated?",
    TOO_LONG: "Are the lines paragraphs? Split them into sentences, or raise --max_words.",
    RATIO: "Are the two sides out of step? If not, raise --max_length_ratio.",
    OVER_POSITIONS: "Are the lines paragraphs? Split them into sentences.",
}
# A word is about five letters, or two characters where each is a syllable. Japanese's long vowel mark has no script.
_UNSPACED_WORD = regex.compile(
    rf"[{characters_of(UNSPACED_ALPHABETS)}]{{1,5}}|[{characters_of(UNSPACED_SYLLABIC_SCRIPTS)}\u30fc]{{1,2}}"
)
# Every script without spaces comes from Thai on. Looking costs a fraction of replacing.
_MAY_BE_UNSPACED = re.compile("[\u0e00-\u1dff\u2e80-\U0010ffff]")

# Lengths are compared in windows of pairs. A shift among fewer than the smallest window cannot be seen.
_WINDOW = 100
_SMALLEST_WINDOW = 25
_LARGEST_SHIFT = 10
_PAIRS_PER_SHIFT = 10  # A window is shifted by at most a tenth of its pairs.
# A warning needs more than this share of identical pairs, of shifted windows, or of unrelated windows.
_SAME_SHARE = 0.3
_SHIFTED_SHARE = 0.02
_UNRELATED_SHARE = 0.2
# A translation's length follows its source's, with a correlation of about 0.9. For unrelated sentences it is near 0.
_RELATED = 0.6
_UNRELATED = 0.25
# A shift must raise the correlation by this many standard errors.
_STANDARD_ERRORS = 4
_EPSILON = 1e-6
# Lengths tell nothing if they are those of single words, or hardly vary (as logarithms), as in a list sorted by length.
_TELLING_LENGTH = 20
_TELLING_SPREAD = 0.2


def count_words(text: str) -> int:
    """Count the words between spaces. In a script without spaces, a run of a word's usual length is a word."""
    if not text.isascii() and _MAY_BE_UNSPACED.search(text):
        text = _UNSPACED_WORD.sub(" w ", text)
    return len(text.split())


def flaw(source: str, target: str, settings: CorpusSettings) -> str | None:
    """Return the reason to drop a pair whatever the other pairs are, or None if there is none."""
    if not (source and target):
        return EMPTY if source or target else BLANK
    shorter, longer = sorted((count_words(source), count_words(target)))
    if longer > settings.max_words:
        return TOO_LONG
    return RATIO if longer > settings.max_length_ratio * shorter else None


def with_ranges(pairs: Iterable[Pair]) -> Iterator[tuple[Pair, bool]]:
    """Yield each pair, and whether a range of verses keeps its two sides from saying the same.

    A range's first line is sound only if both sides join the same verses.
    """
    first = None
    is_uneven = False
    for pair in pairs:
        if _RANGE_MARK in pair:
            is_uneven |= pair[0] != pair[1]
            yield pair, True
            continue
        if first:
            yield first, is_uneven
        first = pair
        is_uneven = False
    if first:
        yield first, is_uneven


class Repeats:
    """Finds pairs seen before, or in the evaluation sets."""

    def __init__(self, settings: CorpusSettings, sources: Collection[str], targets: Collection[str]) -> None:
        self.drop_duplicates = settings.drop_duplicates
        self.sources = sources
        self.targets = targets
        # 64-bit hashes take a tenth of the text's memory. Two of WMT's pairs collide once in two million runs.
        self.seen: set[int] = set()

    def flaw(self, source: str, target: str) -> str | None:
        if source in self.sources or target in self.targets:
            return OVERLAP
        if self.drop_duplicates:
            known = len(self.seen)
            self.seen.add(hash((source, target)))
            if len(self.seen) == known:
                return DUPLICATE
        return None


def describe(dropped: dict[str, int]) -> str:
    return ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())


def require_most_kept(dropped: Counter[str], kept: int, settings: CorpusSettings, which: str = "") -> None:
    """Refuse a corpus of which cleaning dropped too much.

    Only signs of a misread file count. Repeats are ordinary in a translation memory.
    """
    lost = Counter({reason: count for reason, count in dropped.items() if reason in _LIKELY_CAUSES})
    total = kept + dropped.total() - dropped[BLANK]
    is_all_lost = total > 0 and lost.total() == total
    if lost.total() > settings.max_dropped_share * total or is_all_lost:
        commonest_reason, _ = lost.most_common(1)[0]
        raise UsageError(
            f"Cleaning dropped {lost.total():,} of {total:,} training pairs{which}, {lost.total() / total:.0%} "
            f"({describe(lost)}). {_LIKELY_CAUSES[commonest_reason]} To go on, raise --max_dropped_share."
        )


class AlignmentCheck:
    """Watches pairs go by, and warns if their two sides are the same text or out of step."""

    def __init__(self) -> None:
        self.pairs = 0
        self.same = 0
        self.windows = 0
        # The number of the first pair in each suspect window.
        self.shifted: list[int] = []
        self.unrelated: list[int] = []

    def watch(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        lengths = []
        for source, target in pairs:
            self.pairs += 1
            if source and target:
                self.same += source == target
                lengths.append((len(source), len(target)))
                if len(lengths) == _WINDOW:
                    self._judge(lengths)
                    lengths = []
            yield source, target
        if len(lengths) >= _SMALLEST_WINDOW:
            self._judge(lengths)

    def warnings(self, split: str) -> list[str]:
        if self.same > _SAME_SHARE * self.pairs:
            return [
                f"The two sides are the same text in {self.same:,} of {self.pairs:,} {split} pairs. "
                "Is one file or column a copy of the other?"
            ]
        if len(self.shifted) > _SHIFTED_SHARE * self.windows or len(self.unrelated) > _UNRELATED_SHARE * self.windows:
            return [
                f"The two sides of the {split} set seem out of step, from about pair "
                f"{min(self.shifted + self.unrelated):,}: their lengths do not go together. "
                "Has one side lost a line, or been sorted or shuffled alone?"
            ]
        return []

    def _judge(self, lengths: list[tuple[int, int]]) -> None:
        """Record a window whose lengths go together better once a side is shifted, or do not go together at all."""
        self.windows += 1
        sides = np.log(lengths).T
        sources, targets = sides
        as_given = _correlation(sources, targets)
        if as_given > _RELATED:
            return
        start = self.pairs - len(lengths) + 1
        largest_shift = min(_LARGEST_SHIFT, len(lengths) // _PAIRS_PER_SHIFT)
        shifted = max(
            _correlation(first[shift:], second[:-shift])
            for first, second in ((sources, targets), (targets, sources))
            for shift in range(1, largest_shift + 1)
        )
        # Fisher's transformation gives the difference between two correlations in standard errors.
        gain = (np.arctanh(shifted) - np.arctanh(as_given)) * np.sqrt(len(lengths) / 2)
        if shifted > _RELATED and gain > _STANDARD_ERRORS:
            self.shifted.append(start)
        elif (
            as_given < _UNRELATED
            and len(lengths) >= _WINDOW / 2
            and sides.mean(1).max() > np.log(_TELLING_LENGTH)
            and sides.std(1).min() > _TELLING_SPREAD
        ):
            self.unrelated.append(start)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's correlation, kept just inside -1 and 1. It is 0 if a side does not vary."""
    first = first - first.mean()
    second = second - second.mean()
    return float(first @ second / (np.sqrt((first @ first) * (second @ second)) + _EPSILON))
