"""The one place where a sharded run's weights come together.

The run's model stays plain, and the trainer gets a sharded twin of it. So whatever translates, merges or saves sees
an ordinary model, and knows nothing of FSDP. Outside `gathered`, that model's weights are empty.
"""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from transformers import PreTrainedModel

from ..runtime.devices import total_memory
from ..runtime.sharding import local, reshard, spread_like, whole_weights

# The rest of a device's free memory is for translating.
_SHARE_FOR_WEIGHTS = 0.8


class WholeModel:
    """Moves the weights of the `plain` model into its `twin`, which is then to be sharded."""

    def __init__(self, plain: nn.Module, device: torch.device) -> None:
        self.plain = plain
        self._device = device
        self._bytes = sum(weight.nbytes for weight in plain.parameters())
        # What deepcopy finds in its memo, it does not copy. So the two models have one config, and no weight is copied.
        memo: dict[int, object] = {
            id(weight): nn.Parameter(weight.data, weight.requires_grad) for weight in plain.parameters()
        }
        for model in (module for module in plain.modules() if isinstance(module, PreTrainedModel)):
            settings = (model.config, getattr(model, "generation_config", None))
            memo |= {id(each): each for each in settings}
        self.twin = copy.deepcopy(plain, memo)
        self._release()

    def gather(self, device: torch.device | None = None) -> None:
        """Give every process's plain model the twin's weights: on its device if they fit there, and else on the CPU."""
        device = device or self._place()
        for weight, values in zip(self.plain.parameters(), whole_weights(self.twin), strict=True):
            weight.data = values.to(device)
        for buffer, values in zip(self.plain.buffers(), self.twin.buffers(), strict=True):
            buffer.data = values.to(device, copy=True)

    @contextmanager
    def gathered(self, device: torch.device | None = None) -> Iterator[nn.Module]:
        self.gather(device)
        try:
            yield self.plain
        finally:
            self._release()

    @torch.no_grad()
    def scatter(self) -> None:
        """Give the twin the weights that the plain model has now."""
        reshard(self.twin)
        for weight, values in zip(self.twin.parameters(), self.plain.parameters(), strict=True):
            local(weight).copy_(local(spread_like(values.detach(), weight)))
        for buffer, loaded in zip(self.twin.buffers(), self.plain.buffers(), strict=True):
            buffer.copy_(loaded)

    def _release(self) -> None:
        for weight in self.plain.parameters():
            weight.data = weight.new_empty(0)

    def _place(self) -> torch.device:
        if self._device.type == "cpu":
            return self._device
        free = total_memory(self._device) - torch.accelerator.memory_allocated()
        if self._bytes <= _SHARE_FOR_WEIGHTS * free:
            return self._device
        warnings.warn(
            f"The whole model ({self._bytes / 1e9:.0f} GB) does not fit on one device, so it translates on the CPU, "
            "which is slow. A smaller validation_size and test_size take less time.",
            stacklevel=2,
        )
        return torch.device("cpu")
