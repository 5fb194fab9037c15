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
    # Whatever the tokenizer says. A decoder-only model's pads on the left, for generating.
    pads_right: bool = False

    def __call__(self, rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        fillers = {"input_ids": self.tokenizer.pad_token_id, "attention_mask": 0, "labels": IGNORED_LABEL}
        is_usual = {"input_ids"} <= rows[0].keys() <= fillers.keys() and all(
            ids is not None for ids in rows[0].values()
        )
        if not is_usual or (self.tokenizer.padding_side != "right" and not self.pads_right):
            # For rows with no labels it gives `labels: None`, which Trainer takes for labels.
            return {name: ids for name, ids in DataCollatorForSeq2Seq(self.tokenizer)(rows).items() if ids is not None}
        batch = {}
        for column in rows[0]:
            batch[column], real = _pad([row[column] for row in rows], fillers[column])
            if column == "input_ids":
                batch.setdefault("attention_mask", real.long())
        return batch


def _pad(sequences: list[Sequence[int]], filler: int) -> tuple[torch.Tensor, torch.Tensor]:
    lengths = np.array([len(sequence) for sequence in sequences])
    real = np.arange(lengths.max()) < lengths[:, None]
    padded = np.full(real.shape, filler, dtype=np.int64)
    padded[real] = np.fromiter(chain.from_iterable(sequences), np.int64)
    return torch.from_numpy(padded), torch.from_numpy(real)
