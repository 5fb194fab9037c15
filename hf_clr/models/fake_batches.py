"""Count the memory of a batch's forward and backward pass, by running them on tensors that have no values.

The model's own code runs, so the count has whatever it keeps: wide feed-forward layers, attention weights or logits.
The fake tensors are a CPU's whatever the device, and a GPU's fused kernels keep no more than a CPU's do.
"""

import copy
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .._upstream import OperationWatcher, fake_tensors
from .chunked_forward import final_states, loss_of_states


@dataclass(frozen=True)
class Pass:
    """How each batch is made and run.

    Attributes:
        length: The tokens in a row, on each side if the model has an encoder.
        target_share: The share of the labels that count in the loss.
        is_chunked: Whether the loss is the chunked one, and not the model's own.
        is_mixed: Whether it runs in mixed precision.
    """

    length: int
    target_share: float = 1.0
    is_chunked: bool = True
    is_mixed: bool = False


def count_batch(model: PreTrainedModel, rows: int, how: Pass, checkpoints: bool) -> tuple[int, int]:
    """Return the most bytes that are held beside the weights: from no gradients, and from those of an earlier batch.

    The model may be on any device, the meta device too, and is left as it is.
    """
    with fake_tensors(), torch.enable_grad():
        twin = _fake_twin(model).train()
        twin.config.use_cache = False
        if checkpoints:
            twin.activation_checkpointing_enable()
        counter = _ByteCounter(twin)
        with counter:
            with torch.autocast("cpu", torch.bfloat16, enabled=how.is_mixed):
                loss = _loss(twin, rows, how)
            loss.backward()
    return counter.peak, counter.peak_beside_gradients + counter.gradients


def _fake_twin(model: PreTrainedModel) -> PreTrainedModel:
    """Copy the model's modules, with a fake tensor in the place of each of its own."""
    fakes: dict[int, Any] = {}
    for tensor in [*model.parameters(), *model.buffers()]:
        fake = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        fakes[id(tensor)] = nn.Parameter(fake, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else fake
    return copy.deepcopy(model, fakes)


def _loss(model: PreTrainedModel, rows: int, how: Pass) -> Tensor:
    ids = torch.ones(rows, how.length, dtype=torch.long)
    batch: dict[str, Any] = {"input_ids": ids, "attention_mask": ids, "labels": ids, "use_cache": False}
    if not how.is_chunked:
        return model(**batch).loss
    hidden = final_states(model, model.forward, batch)
    slots = torch.arange(round(how.target_share * ids.numel()))
    return loss_of_states(model, hidden, ids, slots, smoothing=0.0, consistency=0.0)[0]


class _ByteCounter(OperationWatcher):
    """Follows each block of memory from the operation that makes it until nothing refers to it."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.peak = 0
        self.gradients = 0
        self.peak_beside_gradients = 0
        self._held = 0
        self._known = weakref.WeakSet(each.untyped_storage() for each in [*model.parameters(), *model.buffers()])
        for weight in model.parameters():
            if weight.requires_grad:
                weight.register_post_accumulate_grad_hook(self._note_gradient)

    def run(self, operator: object, operation: Callable[[], Any]) -> Any:
        if operator is self.READ_VALUE:  # Such as whether to drop a layer, or whether a mask can be left out.
            return False
        result = operation()
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if isinstance(tensor, Tensor):
                self._follow(tensor.untyped_storage())
        if operator is torch.ops.aten.add.Tensor and not torch.is_grad_enabled():
            return result  # Autograd sums real gradients in place, and makes a third tensor only for fake ones.
        self.peak = max(self.peak, self._held)
        self.peak_beside_gradients = max(self.peak_beside_gradients, self._held - self.gradients)
        return result

    def _follow(self, storage: torch.UntypedStorage) -> None:
        if storage not in self._known:
            self._known.add(storage)
            self._held += storage.nbytes()
            weakref.finalize(storage, self._release, storage.nbytes())

    def _release(self, size: int) -> None:
        self._held -= size

    def _note_gradient(self, weight: Tensor) -> None:
        self.gradients += weight.nbytes
