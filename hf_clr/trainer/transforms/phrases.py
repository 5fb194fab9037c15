"""Find the phrases of the training pairs that translate each other, as phrase-based systems do (Koehn et al. 2003)."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import regex
from transformers import PreTrainedTokenizerBase

from ...data.languages import UNSPACED
from .alignment import link_words

# A word is its token ids, and a phrase is its words.
Word = tuple[int, ...]
Phrase = tuple[Word, ...]

LONGEST_PHRASE = 4
# A phrase's source may have this many more words than its target.
_MOST_EXTRA_WORDS = 2
# Words are aligned by their first letters, so that the forms of a rare word count together.
_STEM_LETTERS = 5
# Aligning holds a number for each two words of a pair. This many take about 0.5 GB, and are 40,000 short pairs.
_MOST_CELLS = 8_000_000
_LONGEST_SENTENCE = 100
# A piece begins a word after a space, as a mark, or in a script without spaces. A byte, such as <0xE2>, begins none.
_WORD_START = regex.compile(rf"(?!<0x)[\u2581\p{{P}}\p{{S}}{UNSPACED}]")
_SPACE_AND_LETTERS = regex.compile(rf"\u2581([[\p{{L}}\p{{M}}]--[{UNSPACED}]]+)", regex.V1)


class Span(NamedTuple):
    """Where a phrase and its translation are among the words of their pair."""

    source: slice
    target: slice


class AlignedPair(NamedTuple):
    """A pair's words with no end token, its phrases, and the target words that have no link."""

    source: Phrase
    target: Phrase
    spans: list[Span]
    unlinked: list[Word]


class Words:
    """Groups a SentencePiece tokenizer's ids into words."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._tokenizer = tokenizer
        self.end: int = tokenizer.eos_token_id
        self._pieces = {index: piece for piece, index in tokenizer.get_vocab().items()}
        self._starts = {index for index, piece in self._pieces.items() if _WORD_START.match(piece)}

    def split(self, ids: Iterable[int]) -> Phrase:
        """Return a sentence's words, without its end token."""
        words: list[list[int]] = []
        for token in map(int, ids):
            if token == self.end:
                continue
            if token in self._starts or not words:
                words.append([])
            words[-1].append(token)
        return tuple(map(tuple, words))

    def join(self, words: Iterable[Word]) -> list[int]:
        """Return a sentence's ids, with its end token."""
        return [*chain.from_iterable(words), self.end]

    def stem(self, word: Word) -> str:
        return self._text(word).lstrip("\u2581").lower()[:_STEM_LETTERS]

    def letters(self, word: Word) -> str:
        """Return the text of a word that follows a space and has only letters. Any other word gives no text."""
        match = _SPACE_AND_LETTERS.fullmatch(self._text(word))
        return match[1] if match else ""

    def spell(self, letters: str) -> Word:
        """Return the word that has these letters. It is empty if the vocabulary cannot spell them."""
        word = tuple(self._tokenizer.convert_tokens_to_ids(self._tokenizer.tokenize(letters)))
        return word if self.letters(word) == letters else ()

    def _text(self, word: Word) -> str:
        return "".join(self._pieces[token] for token in word)


def align(pairs: Iterable[tuple[Sequence[int], Sequence[int]]], words: Words) -> list[AlignedPair]:
    """Align pairs of token ids, for as long as there is room. Empty and very long ones are left out."""
    sources = []
    targets = []
    cells = 0
    for source_ids, target_ids in pairs:
        source = words.split(source_ids)
        target = words.split(target_ids)
        if source and target and max(len(source), len(target)) <= _LONGEST_SENTENCE:
            sources.append(source)
            targets.append(target)
            cells += len(source) * len(target)
        if cells > _MOST_CELLS:
            break
    if not sources:
        return []

    stems = {word: words.stem(word) for word in set(chain(*sources, *targets))}
    source_stems, target_stems = ([[stems[word] for word in each] for each in side] for side in (sources, targets))
    aligned = []
    for source, target, links in zip(sources, targets, link_words(source_stems, target_stems), strict=True):
        unlinked = [target[place] for place in np.flatnonzero(~links.any(1))]
        aligned.append(AlignedPair(source, target, list(find_spans(links)), unlinked))
    return aligned


def find_spans(links: np.ndarray) -> Iterator[Span]:
    """Yield the phrases that begin and end with a linked word, and from which no link leads out.

    >>> links = np.array([[1, 0, 0], [0, 0, 1], [0, 1, 0]], bool)
    >>> [(span.target.start, span.target.stop) for span in find_spans(links)]
    [(0, 1), (0, 3), (1, 2), (1, 3), (2, 3)]
    """
    linked = [[column for column, is_linked in enumerate(row) if is_linked] for row in links.tolist()]
    links_before = [0, *links.sum(0).cumsum().tolist()]
    for start, first in enumerate(linked):
        if not first:
            continue
        columns: list[int] = []
        for stop, last in enumerate(linked[start : start + LONGEST_PHRASE], start + 1):
            if not last:
                continue
            columns += last
            source = slice(min(columns), max(columns) + 1)
            is_closed = links_before[source.stop] - links_before[source.start] == len(columns)
            if is_closed and source.stop - source.start <= stop - start + _MOST_EXTRA_WORDS:
                yield Span(source, slice(start, stop))
