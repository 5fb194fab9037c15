"""Train on monolingual text, for which a source is written phrase by phrase (after Sennrich et al. 2016).

The phrases are those of the real pairs. Such a source has the target's word order, but it leaves out only words of
grammar. A model of a small corpus writes smoother sources, but it drops and invents words, and so teaches the same
faults.

Each source begins with a tag, so that the model can tell it from a real one (Caswell et al. 2019). The tag is the end
token, since every vocabulary has one and no real source begins with it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset
from transformers import PreTrainedTokenizerBase

from ...errors import UsageError
from .phrase_table import PhraseTable
from .phrases import Words
from .splitting import generator_for

# A batch's lines come from this share of the text, in order of length, so that little of the batch is padding.
_NEAR_SHARE = 0.02
_FEWEST_NEAR_LINES = 256
_LINES_AT_A_TIME = 16

Row = dict[str, Any]


class BackTranslator:
    """Makes batches of pairs from the `text` column of `lines`, with at most `positions` tokens on each side."""

    def __init__(self, lines: Dataset, table: PhraseTable, tokenizer: PreTrainedTokenizerBase, positions: int) -> None:
        self._lines = lines
        self._table = table
        self._tokenizer = tokenizer
        self._words = Words(tokenizer)
        self._positions = positions
        lengths = pc.utf8_length(lines.data["text"]).to_numpy()
        self._by_length = np.argsort(lengths, kind="stable")
        self._characters_so_far = lengths[self._by_length].cumsum(dtype=np.int64)

    def require_fitting_line(self, max_tokens: int) -> None:
        longest = min(self._positions, max_tokens)
        (shortest,) = self._encode(self._by_length[:1])
        if len(shortest) > longest:
            raise UsageError(f"Every line of monolingual_file is over {longest} tokens. Split it into sentences.")

    def batch(self, max_tokens: int, generator: Random) -> list[Row]:
        """Return rows that fill `max_tokens`, with their padding. There are none if the lines drawn are too long."""
        rows: list[Row] = []
        width = 0
        for target in self._draw(generator):
            source = [self._words.end, *self._words.join(self._table.source_for(self._words.split(target), generator))]
            length = max(len(source), len(target))
            if length > min(self._positions, max_tokens):
                continue
            width = max(width, length)
            if width * (len(rows) + 1) > max_tokens:
                break
            rows.append({"input_ids": source, "labels": target})
        return rows

    def _draw(self, generator: Random) -> Iterator[list[int]]:
        """Yield the ids of lines of about one length. A batch holds fewer long lines, so those are drawn oftener."""
        middle = np.searchsorted(self._characters_so_far, generator.randrange(self._characters_so_far[-1]), "right")
        count = min(max(int(_NEAR_SHARE * len(self._lines)), _FEWEST_NEAR_LINES), len(self._lines))
        start = int(np.clip(middle - count // 2, 0, len(self._lines) - count))
        for _ in range(0, count, _LINES_AT_A_TIME):
            places = [start + generator.randrange(count) for _ in range(_LINES_AT_A_TIME)]
            yield from self._encode(self._by_length[places])

    def _encode(self, numbers: np.ndarray) -> list[list[int]]:
        return self._tokenizer(text_target=self._lines[numbers]["text"], verbose=False)["input_ids"]


@dataclass(frozen=True)
class BackTranslatingCollator:
    """Puts back-translated lines in the place of this `share` of the batches."""

    pad: Callable[[list[Row]], Any]
    translator: BackTranslator
    share: float
    max_tokens: int
    seed: int

    def __call__(self, rows: list[Row]) -> Any:
        generator = generator_for(rows, self.seed, "back-translation")
        synthetic = self.translator.batch(self.max_tokens, generator) if generator.random() < self.share else []
        return self.pad(synthetic or [{"input_ids": row["input_ids"], "labels": row["labels"]} for row in rows])
