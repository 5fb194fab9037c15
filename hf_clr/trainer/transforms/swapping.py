"""Make new pairs from a small corpus, by swapping a phrase and its translation for those of another pair.

A model that has seen a rare word in only one sentence tends to write that whole sentence. Once it has met the word
among others, it translates the word.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from ..token_batches import SIDES
from .phrases import AlignedPair, Phrase, Span, Word, Words
from .splitting import generator_for, longest_row

_SWAPS_IN_A_PAIR = 2
# In this share of swaps, a rare word stands on both sides. That teaches the model to copy what it has never seen.
_COPIED_SHARE = 0.15
_MOST_USES_OF_A_RARE_WORD = 2
# A new pair may be too long for its batch.
_TRIES = 3

Row = dict[str, Any]


class PhraseSwapper:
    """A phrase gives way only to one that follows the same target word, so that most new sentences are grammatical."""

    def __init__(self, pairs: list[AlignedPair], words: Words) -> None:
        self._words = words
        self._pairs = {(pair.source, pair.target): pair for pair in pairs}
        # Each phrase counts once, so that a rare one is drawn as often as a common one.
        following = defaultdict[Word | None, dict[tuple[Phrase, Phrase], None]](dict)
        for pair in pairs:
            for span in pair.spans:
                following[_word_before(pair, span)][pair.source[span.source], pair.target[span.target]] = None
        self._following = {word: list(phrases) for word, phrases in following.items()}
        uses = Counter(word for pair in pairs for word in pair.source + pair.target)
        self._rare = [word for word, count in uses.items() if count <= _MOST_USES_OF_A_RARE_WORD]

    def swapped_row(self, row: Row, longest: int, generator: Random) -> Row | None:
        """Return a new row of at most `longest` tokens on each side, or None if this row gives none."""
        pair = self._pairs.get((self._words.split(row["input_ids"]), self._words.split(row["labels"])))
        if pair is None or any(row[side][-1] != self._words.end for side in SIDES):
            return None
        for _ in range(_TRIES):
            sides = [self._words.join(side) for side in self._swap(pair, generator)]
            if max(map(len, sides)) <= longest:
                return dict(zip(SIDES, sides, strict=True))
        return None

    def _swap(self, pair: AlignedPair, generator: Random) -> tuple[list[Word], list[Word]]:
        """Return the words of a new source and target."""
        swaps: list[tuple[Span, Phrase, Phrase]] = []
        for span in generator.sample(pair.spans, len(pair.spans)):
            others = self._following[_word_before(pair, span)]
            if len(others) == 1 or any(_overlap(span, taken) for taken, _, _ in swaps):
                continue
            if self._rare and generator.random() < _COPIED_SHARE:
                copied = (generator.choice(self._rare),)
                swaps.append((span, copied, copied))
            else:
                swaps.append((span, *generator.choice(others)))
            if len(swaps) == _SWAPS_IN_A_PAIR:
                break
        source = _replaced(pair.source, [(span.source, phrase) for span, phrase, _ in swaps])
        target = _replaced(pair.target, [(span.target, phrase) for span, _, phrase in swaps])
        return source, target


@dataclass(frozen=True)
class SwappingCollator:
    """Swaps phrases in this `share` of a batch's rows, within `max_tokens` and the model's `positions`."""

    pad: Callable[[list[Row]], Any]
    swapper: PhraseSwapper
    share: float
    max_tokens: int | None
    positions: int
    seed: int

    def __call__(self, rows: list[Row]) -> Any:
        generator = generator_for(rows, self.seed, "swapping")
        longest = longest_row(len(rows), self.max_tokens, self.positions)
        batch = []
        for row in rows:
            swapped = self.swapper.swapped_row(row, longest, generator) if generator.random() < self.share else None
            batch.append(swapped or {side: row[side] for side in SIDES})
        return self.pad(batch)


def _word_before(pair: AlignedPair, span: Span) -> Word | None:
    return pair.target[span.target.start - 1] if span.target.start else None


def _overlap(first: Span, second: Span) -> bool:
    return any(one.start < other.stop and other.start < one.stop for one, other in zip(first, second, strict=True))


def _replaced(sentence: Phrase, changes: list[tuple[slice, Phrase]]) -> list[Word]:
    words = list(sentence)
    for place, phrase in sorted(changes, key=lambda change: -change[0].start):
        words[place] = phrase
    return words
