"""Train on a batch from its targets to its sources (Ding et al. 2021)."""

from torch import Tensor

from ...models.packing import IGNORED_LABEL


def reverse(batch: dict[str, Tensor], pad: int) -> dict[str, Tensor]:
    """Swap the two sides of a padded batch. No tag is added, since the model tells the language from the text."""
    sources = batch["input_ids"]
    is_padding = batch["attention_mask"] == 0 if "attention_mask" in batch else sources == pad
    is_real = batch["labels"] != IGNORED_LABEL
    swapped = {
        "input_ids": batch["labels"].where(is_real, pad),
        "labels": sources.masked_fill(is_padding, IGNORED_LABEL),
        "attention_mask": is_real.long(),
    }
    if "source_slots" in batch:
        swapped["source_slots"] = batch["target_slots"]
        swapped["target_slots"] = batch["source_slots"]
    return swapped
