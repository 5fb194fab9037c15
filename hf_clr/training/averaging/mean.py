"""A running mean of a model's trainable weights."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim.swa_utils import get_swa_multi_avg_fn

_MEAN_PREFIX = "mean:"


class WeightMean:
    """Shows the model either the mean or its raw weights. The two trade places, so a switch copies nothing.

    torch's `AveragedModel` would be a second model, which a Trainer neither evaluates nor saves.
    """

    def __init__(self, model: nn.Module) -> None:
        self._weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        # In half precision, a late update's share of the mean would round to nothing.
        self._means = {
            name: weight.detach().to(torch.promote_types(weight.dtype, torch.float32), copy=True)
            for name, weight in self._weights.items()
        }
        self._raw: dict[str, Tensor] = {}

    def add(self, count: int) -> None:
        """Join the raw weights to a mean of `count` others."""
        update = get_swa_multi_avg_fn()
        for name, mean in self._means.items():
            update([mean], [self._weights[name].detach().to(mean.dtype)], count)

    def show_mean(self) -> None:
        for name, weight in self._weights.items():
            self._raw.setdefault(name, weight.data)
            weight.data = self._means[name].to(weight.dtype)

    def show_raw(self) -> None:
        while self._raw:
            name, raw = self._raw.popitem()
            self._weights[name].data = raw

    def save(self, path: Path) -> None:
        """Write what a checkpoint of the mean lacks: the raw weights, and any mean that the model's type rounds."""
        rounded = {name: mean for name, mean in self._means.items() if mean.dtype != self._weights[name].dtype}
        tensors = self._raw | {_MEAN_PREFIX + name: mean for name, mean in rounded.items()}
        save_file({name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}, path)

    def load(self, path: Path) -> None:
        """The model holds the checkpoint's mean, and goes on showing it."""
        saved = load_file(path)
        for name, weight in self._weights.items():
            weight.data.copy_(saved[name])
            self._means[name].copy_(saved.get(_MEAN_PREFIX + name, self._means[name]))
        self.show_mean()
