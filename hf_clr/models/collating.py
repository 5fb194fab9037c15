"""Pad pairs of token ids into a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from transformers import DataCollatorForSeq2Seq, PreTrainedTokenizerBase

from .output_loss import IGNORED_LABEL


@dataclass
class PairCollator:
    """Pads as `DataCollatorForSeq2Seq` does, without a Python loop per row for the usual columns."""

    tokenizer: PreTrainedTokenizerBase
    # Pad on the right whatever the tokenizer says. A decoder-only model's tokenizer pads on the left, for generating.
    pads_right: bool = False

    def __call__(self, rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        fillers = {"input_ids": self.tokenizer.pad_token_id, "attention_mask": 0, "labels": IGNORED_LABEL}
        first = rows[0]
        has_usual_columns = "input_ids" in first and first.keys() <= fillers.keys()
        is_usual = has_usual_columns and all(ids is not None for ids in first.values())
        pads_right = self.pads_right or self.tokenizer.padding_side == "right"
        if not (is_usual and pads_right):
            stock_batch = DataCollatorForSeq2Seq(self.tokenizer)(rows)
            # For rows with no labels it gives `labels: None`, which Trainer takes for labels.
            return {name: ids for name, ids in stock_batch.items() if ids is not None}
        batch = {}
        for column in first:
            batch[column], real = _pad([row[column] for row in rows], fillers[column])
            if column == "input_ids":
                batch.setdefault("attention_mask", real.long())
        return batch


def _pad(sequences: list[Sequence[int]], filler: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the sequences padded on the right, and a mask of their real tokens."""
    lengths = np.array([len(sequence) for sequence in sequences])
    real = np.arange(lengths.max()) < lengths[:, None]
    padded = np.full(real.shape, filler, dtype=np.int64)
    padded[real] = np.fromiter(chain.from_iterable(sequences), np.int64)
    return torch.from_numpy(padded), torch.from_numpy(real)
