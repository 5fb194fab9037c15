"""Measure how much a model uses its source."""

import math
from collections.abc import Mapping, Sized
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

from ..._upstream import drop_unused_columns
from ...models.kinds import generates_text
from ...models.output_loss import IGNORED_LABEL
from ...runtime.processes import largest_of_all, preserved_rng, sum_of_all
from ...runtime.sharding import is_sharded, is_sharded_otherwise
from ..host import Host

_ROWS = 16
_SOURCE = ("input_ids", "attention_mask")
_TARGET = ("labels", "decoder_input_ids", "decoder_attention_mask")


def usual_batch(trainer: Host) -> Any | None:
    """Training rows of about the median length. None for a stream, or for rows that the collator tokenises."""
    if not isinstance(trainer.train_dataset, Sized):
        return None
    dataset, collate = drop_unused_columns(trainer, trainer.train_dataset)
    with preserved_rng(trainer.args.device):
        rows = [dataset[index] for index in range(0, len(dataset), len(dataset) // (4 * _ROWS) + 1)]
        if not all(isinstance(row, Mapping) and "labels" in row for row in rows):
            return None
        rows.sort(key=lambda row: len(row["labels"]))
        return collate(rows[max(len(rows) - _ROWS, 0) // 2 :][:_ROWS])


def source_gain(trainer: Host, batch: Any) -> float | None:
    """The rise in NLL per token when a few of the batch's rows get their neighbours' sources. Training is untouched.

    None where the model or the batch is of another kind.
    """
    model = trainer.model
    if not generates_text(model) or is_sharded_otherwise(trainer):
        return None
    batch = {name: ids for name, ids in batch.items() if not name.endswith("_slots")}
    rise = tokens = 0.0
    is_usual = {"input_ids", "labels"} <= batch.keys() <= {*_SOURCE, *_TARGET}
    batch = _in_one_direction(batch, trainer.processing_class) if is_usual else batch
    rows = min(len(batch["labels"]), _ROWS) if is_usual else 0
    is_anyone_short = is_sharded(trainer) and largest_of_all(rows < 2)  # A forward pass then needs every process.
    if rows > 1 and not is_anyone_short:
        both = {name: torch.cat([ids[:rows], ids[:rows].roll(int(name in _SOURCE), 0)]) for name, ids in batch.items()}
        modes = [(module, module.training) for module in model.modules()]
        model.eval()
        with preserved_rng(trainer.args.device), torch.no_grad():
            nll = trainer.row_nll(both)
        for module, training in modes:
            module.training = training
        rise = float(nll[rows:].sum() - nll[:rows].sum())
        tokens = int((batch["labels"][:rows] != IGNORED_LABEL).sum())
    rise, tokens = sum_of_all([rise, tokens])
    return rise / tokens if tokens and math.isfinite(rise) else None


def _in_one_direction(batch: dict[str, Any], tokenizer: PreTrainedTokenizerBase) -> dict[str, Any]:
    """The rows with the commonest `>>de<<` tag. Else a model that read only its tag would seem to use its source."""
    if not (tags := getattr(tokenizer, "supported_language_codes", None)):
        return batch
    starts = batch["input_ids"][:, 0]
    commonest = starts.cpu().mode().values.item()
    is_tagged = tokenizer.convert_ids_to_tokens(commonest) in tags
    return {name: ids[starts == commonest] for name, ids in batch.items()} if is_tagged else batch
