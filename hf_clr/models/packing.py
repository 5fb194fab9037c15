"""Move between a padded batch and a matrix that has a row for each real token."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

IGNORED_LABEL = -100
# Tensor cores like round shapes, and oneDNN compiles a kernel for every shape that it has not met.
ROW_MULTIPLE = 32

_INPUTS = {"input_ids", "attention_mask", "labels", "decoder_input_ids", "source_slots", "target_slots"}


def real_slots(mask: Tensor) -> Tensor:
    """Where a batch's real tokens are, as flat indices. On an accelerator this waits for the device."""
    return mask.flatten().nonzero().squeeze(1)


def supports_batch(batch: Mapping[str, Any]) -> bool:
    """Return whether a batch has only the inputs that a fast path reads."""
    return {"input_ids", "labels"} <= batch.keys() <= _INPUTS and all(ids is not None for ids in batch.values())


def locate_tokens(batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Find a batch's real tokens. Done before the batch leaves the CPU, this spares a wait for the device."""
    source = batch["attention_mask"] if "attention_mask" in batch else torch.ones_like(batch["input_ids"])
    # An ignored label before a real one still has a decoder input that later tokens attend to.
    target = (batch["labels"] != IGNORED_LABEL).flip(1).cumsum(1).flip(1)
    return {"source_slots": real_slots(source), "target_slots": real_slots(target)}


@dataclass(frozen=True)
class Packing:
    """One side of a batch. Its packed form ends with a few filler rows, which never reach a loss."""

    shape: torch.Size
    slot_of_row: Tensor
    row_of_slot: Tensor
    real_rows: int

    @classmethod
    def of(cls, shape: torch.Size, slots: Tensor) -> "Packing":
        real = len(slots)
        # Padding reads the last row, so there is always a filler row for it.
        rows = (real // ROW_MULTIPLE + 1) * ROW_MULTIPLE
        row_of_slot = slots.new_full((shape.numel(),), rows - 1)
        row_of_slot.scatter_(0, slots, torch.arange(real, device=slots.device))
        return cls(shape, functional.pad(slots, (0, rows - real)), row_of_slot, real)

    @property
    def positions(self) -> Tensor:
        return self.slot_of_row % self.shape[1]

    def pack(self, padded: Tensor, filler: int = 0) -> Tensor:
        """From (sentences, length, ...) to (rows, ...)."""
        return _Pack.apply(padded, self, filler)

    def unpack(self, packed: Tensor) -> Tensor:
        """From (rows, ...) to (sentences, length, ...). Padding holds a copy of a filler row."""
        return _Unpack.apply(packed, self)

    def _gather_rows(self, padded: Tensor, filler: int = 0) -> Tensor:
        packed = padded.flatten(0, 1).index_select(0, self.slot_of_row)
        packed[self.real_rows :] = filler
        return packed

    def _gather_slots(self, packed: Tensor) -> Tensor:
        return packed.index_select(0, self.row_of_slot).unflatten(0, self.shape)


# Filler rows have no gradient, so each move's gradient is the opposite move. Autograd would scatter-add instead,
# which is slower and, on a GPU, not repeatable.
class _Pack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, padded: Tensor, packing: Packing, filler: int) -> Tensor:
        ctx.packing = packing
        return packing._gather_rows(padded, filler)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.packing._gather_slots(gradient), None, None


class _Unpack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, packed: Tensor, packing: Packing) -> Tensor:
        ctx.packing = packing
        return packing._gather_slots(packed)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.packing._gather_rows(gradient), None
