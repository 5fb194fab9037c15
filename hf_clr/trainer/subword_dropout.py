"""Split some of a batch's pieces into smaller ones, so that a model meets each word in several segmentations."""

import zlib
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import numpy as np

from ..errors import UsageError
from .token_batches import SIDES

_WORD_START = "\u2581"
# A row's share of the token budget grows by this many times the rate, which few samples exceed.
_ROOM = 2


def generator_for(rows: list[dict[str, Any]], seed: int) -> Random:
    """Seeded by the batch, which each epoch shuffles anew. So it has no state to save."""
    content = repr([[row[side] for side in SIDES] for row in rows]).encode()
    return Random(seed << 32 | zlib.crc32(content))


class SubwordDropout:
    """Each piece becomes two pieces of the vocabulary with probability `rate`, and so may each of those.

    This undoes merges, where BPE-dropout (Provilkov et al. 2020) skips them. SentencePiece's own sampler draws
    differently in each process, whatever its seed, so a run that used it could not resume exactly.
    """

    def __init__(self, tokenizer: Any, rate: float, max_length: int, seed: int) -> None:
        self.rate, self.max_length, self.seed = rate, max_length, seed
        whole = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}
        # Bytes and language tags have angle brackets.
        ids = {
            piece: index for piece, index in tokenizer.get_vocab().items() if piece not in whole and "<" not in piece
        }
        if getattr(tokenizer, "separate_vocabs", False) or not any(piece.startswith(_WORD_START) for piece in ids):
            raise UsageError("subword_dropout needs one SentencePiece vocabulary for both sides.")
        cuts = ((index, piece[:at], piece[at:]) for piece, index in ids.items() for at in range(1, len(piece)))
        self.halves: dict[int, list[tuple[int, int]]] = {}
        for index, left, right in cuts:
            if left in ids and right in ids:
                self.halves.setdefault(index, []).append((ids[left], ids[right]))

    def with_room(self, lengths: np.ndarray, max_tokens: int) -> np.ndarray:
        """The lengths to batch by."""
        grown = np.ceil(lengths * (1 + _ROOM * self.rate)).clip(max=min(max_tokens, self.max_length))
        return np.maximum(lengths, grown.astype(lengths.dtype))

    def collate(self, pad: Callable[..., Any], max_tokens: int | None, rows: list[dict[str, Any]]) -> Any:
        generator = generator_for(rows, self.seed)
        width = min(max_tokens // len(rows), self.max_length) if max_tokens else self.max_length
        return pad([{side: self.split(row[side], width, generator) for side in SIDES} for row in rows])

    def split(self, ids: Sequence[int], width: int, generator: Random) -> list[int]:
        """Splitting stops when the row is `width` long."""
        done, waiting = list[int](), [*reversed(ids)]
        while waiting:
            piece, has_room = waiting.pop(), len(done) + len(waiting) + 1 < width
            if has_room and piece in self.halves and generator.random() < self.rate:
                waiting += reversed(generator.choice(self.halves[piece]))
            else:
                done.append(piece)
        return done
