"""Notice, while pairs are read, sides that are the same text or that are out of step."""

from collections.abc import Iterable, Iterator

import numpy as np

from .columns import Pair

_WINDOW, _SMALLEST_WINDOW, _LARGEST_SHIFT = 100, 25, 10
_SAME_SHARE, _SHIFTED_SHARE, _UNRELATED_SHARE = 0.3, 0.02, 0.2
# A translation's length follows its source's, with a correlation of about 0.9. That of other pairs is near 0.
_RELATED, _UNRELATED, _STANDARD_ERRORS = 0.6, 0.25, 4
# Lengths tell nothing if they are those of single words, or hardly vary (as logarithms), as in a list sorted by length.
_TELLING_LENGTH, _TELLING_SPREAD = 20, 0.2


class AlignmentCheck:
    def __init__(self) -> None:
        self.pairs = self.same = self.windows = 0
        self.shifted: list[int] = []  # The first pair of each such window.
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
        self.windows += 1
        sources, targets = sides = np.log(lengths).T
        if (as_given := _correlation(sources, targets)) > _RELATED:
            return
        start = self.pairs - len(lengths) + 1
        shifted = max(
            _correlation(first[shift:], second[:-shift])
            for first, second in (sides, sides[::-1])
            for shift in range(1, min(_LARGEST_SHIFT, len(lengths) // 10) + 1)
        )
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
    """Pearson's, kept just inside -1 and 1. It is 0 if a side does not vary."""
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / (np.sqrt((first @ first) * (second @ second)) + 1e-6))
