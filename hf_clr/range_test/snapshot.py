"""Take a snapshot of all that training changes in a Trainer, and put it back."""

import random
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import is_dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import Trainer

from ..runtime.processes import preserved_rng
from ..runtime.sharding import local, own_parts, uses_fsdp2

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
_GENERATORS: Any = (torch.Generator, np.random.RandomState)


class Snapshot(ExitStack):
    """A context that ends with the trainer as it began, whatever was trained in between.

    It covers the weights, the optimizer, the random streams, the data set's own position and the trainer's attributes.
    Values are copied to the CPU and later written back in place, so that no object is ever duplicated, and whatever
    refers to one stays valid. The model's frozen weights and the insides of other libraries' objects are left alone.
    """

    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self._packages = {kind.__module__.partition(".")[0] for kind in type(trainer).__mro__} - {"transformers"}
        frozen = (weight for weight in trainer.model.parameters() if not weight.requires_grad)
        self._seen = {id(value): value for value in (trainer, *frozen)}
        if uses_fsdp2(trainer):
            self._add_shards(trainer.model)
            self.add([getattr(trainer.accelerator.scaler, "__dict__", None)])  # The accelerator is not replaced.
        self.enter_context(preserved_rng(trainer.args.device))
        self.add([trainer.train_dataset, trainer.eval_dataset], is_data=True)
        self.add([vars(trainer)])

    def add(self, values: Iterable[Any], is_data: bool = False) -> None:
        """Cover these values too. Of a data set only the position counts, and not the rows."""
        for value in values:
            if id(value) in self._seen or isinstance(value, str | int | float | type):
                continue
            self._seen[id(value)] = value
            if restore := None if is_data and isinstance(value, Tensor | np.ndarray) else _restorer(value):
                self.callback(restore)
            if isinstance(value, dict | list | tuple | deque) and not is_data:
                self.add(value.values() if isinstance(value, dict) else value)
            elif self._has_own_state(value):
                self.add([vars(value)], is_data)
                self.add(vars(value).values(), is_data)

    def _add_shards(self, model: nn.Module) -> None:
        """FSDP keeps track of its modules' insides, so only their values and modes are put back."""
        self._seen |= {id(module): module for module in model.modules()}
        self.add([*own_parts(model), *model.buffers()])
        self.callback(own_parts, model)
        self.callback(model.zero_grad)
        for module in model.modules():
            self.callback(setattr, module, "training", module.training)

    def _has_own_state(self, value: Any) -> bool:
        if not hasattr(value, "__dict__") or type(value).__module__ == "builtins":
            return False
        home = type(value).__module__
        is_users = not (getattr(sys.modules.get(home), "__file__", None) or "").startswith(_LIBRARY_FOLDERS)
        is_plain = is_dataclass(value) or isinstance(value, nn.Module | torch.optim.Optimizer | SimpleNamespace)
        return is_plain or is_users or home.partition(".")[0] in self._packages


def _restorer(value: Any) -> Callable[[], Any] | None:
    match value:
        case Tensor() if local(value) is not value:
            return _restorer(local(value))
        case Tensor() if value.layout == torch.strided and not (value.is_meta or value.grad_fn):
            return partial(_restore_tensor, value, value.detach().to("cpu", copy=True), value.grad)
        case np.ndarray() if value.flags.writeable:
            return partial(np.copyto, value, value.copy())
        case dict() | set():
            return partial(_refill, value, value.update, dict(value) if isinstance(value, dict) else set(value))
        case list() | deque():
            return partial(_refill, value, value.extend, list(value))
        case random.Random() if not isinstance(value, random.SystemRandom):
            return partial(value.setstate, value.getstate())
        case _ if isinstance(value, _GENERATORS):
            return partial(value.set_state, value.get_state())
        case np.random.Generator():
            return partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    return None


def _refill(container: Any, fill: Callable[[Any], None], content: Any) -> None:
    if _identities(container) != _identities(content):  # Some containers that never change cannot be written to.
        container.clear()
        fill(content)


def _identities(container: Any) -> list[int]:
    return [*map(id, container), *map(id, container.values() if isinstance(container, dict) else ())]


def _restore_tensor(tensor: Tensor, before: Tensor, gradient: Tensor | None) -> None:
    if tensor.shape != before.shape:
        tensor.data = before.to(tensor.device)
    elif not torch.equal(tensor.detach().cpu(), before):  # Some tensors that never change cannot be written to.
        tensor.data.copy_(before)
    tensor.grad = gradient
