"""Split some of a batch's pieces into smaller ones, so that a model meets each word in several segmentations."""

import zlib
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from ...errors import UsageError
from ..token_batches import SIDES

_WORD_START = "\u2581"
# A row's share of the token budget grows by this many times the rate, which few samples exceed.
_ROOM = 2


def generator_for(rows: list[dict[str, Any]], seed: int, purpose: str = "") -> Random:
    """Return a generator that is seeded by the batch, which each epoch shuffles anew. It has no state to save.

    Two transforms that see the same rows draw apart if each names its `purpose`.
    """
    content = (purpose + repr([[row[side] for side in SIDES] for row in rows])).encode()
    return Random(seed << 32 | zlib.crc32(content))


def longest_row(rows: int, max_tokens: int | None, positions: int) -> int:
    """Return how long a row may grow, in a batch of so many rows."""
    return min(max_tokens // rows, positions) if max_tokens else positions


def can_split(tokenizer: object) -> bool:
    """Return whether this is a tokenizer whose pieces are SentencePiece's, and the same on both sides."""
    if not isinstance(tokenizer, PreTrainedTokenizerBase) or getattr(tokenizer, "separate_vocabs", False):
        return False
    return any(piece.startswith(_WORD_START) for piece in tokenizer.get_vocab())


class SubwordDropout:
    """Each piece becomes two pieces of the vocabulary with probability `rate`, and so may each of those.

    This undoes merges, where BPE-dropout (Provilkov et al. 2020) skips them. SentencePiece's own sampler draws
    differently in each process, whatever its seed, so a run that used it could not resume exactly.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, rate: float, max_length: int, seed: int) -> None:
        if not can_split(tokenizer):
            raise UsageError("subword_dropout needs a tokenizer with one SentencePiece vocabulary for both sides.")
        self.rate = rate
        self.max_length = max_length
        self.seed = seed
        whole = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}
        # Bytes and language tags have angle brackets.
        ids = {
            piece: index for piece, index in tokenizer.get_vocab().items() if piece not in whole and "<" not in piece
        }
        cuts = ((index, piece[:at], piece[at:]) for piece, index in ids.items() for at in range(1, len(piece)))
        self.halves: dict[int, list[tuple[int, int]]] = {}
        for index, left, right in cuts:
            if left in ids and right in ids:
                self.halves.setdefault(index, []).append((ids[left], ids[right]))

    def with_room(self, lengths: np.ndarray, max_tokens: int) -> np.ndarray:
        """Return the lengths to batch by, which leave room for the pieces that will be split."""
        grown = np.ceil(lengths * (1 + _ROOM * self.rate)).clip(max=min(max_tokens, self.max_length))
        return np.maximum(lengths, grown.astype(lengths.dtype))

    def without_room(self, max_tokens: int) -> int:
        """Return the tokens that a batch may have before its pieces are split."""
        return int(max_tokens / (1 + _ROOM * self.rate))

    def collate(self, pad: Callable[..., Any], max_tokens: int | None, rows: list[dict[str, Any]]) -> Any:
        generator = generator_for(rows, self.seed)
        width = longest_row(len(rows), max_tokens, self.max_length)
        return pad([{side: self.split(row[side], width, generator) for side in SIDES} for row in rows])

    def split(self, ids: Sequence[int], width: int, generator: Random) -> list[int]:
        """Splitting stops when the row is `width` long."""
        done: list[int] = []
        waiting = [*reversed(ids)]
        while waiting:
            piece = waiting.pop()
            has_room = len(done) + len(waiting) + 1 < width
            if has_room and piece in self.halves and generator.random() < self.rate:
                waiting += reversed(generator.choice(self.halves[piece]))
            else:
                done.append(piece)
        return done
