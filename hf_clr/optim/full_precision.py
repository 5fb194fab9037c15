"""Keep what rounding would take from the steps of half-precision weights.

In bf16, a step under about 0.3% of its weight rounds to nothing. So for the length of each step the optimizer works on
float32 twins, and what the weight cannot hold is carried to the next step, as in Kahan summation.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

_HALF = (torch.bfloat16, torch.float16)
_REMAINDER = "rounding_remainder"


def keep_small_steps(optimizer: Any) -> None:
    """Change the optimizer in place, if it trains half-precision weights. Sharded ones are left alone."""
    optimizer = getattr(optimizer, "optimizer", optimizer)  # accelerate wraps it.
    if not isinstance(optimizer, Optimizer) or hasattr(optimizer, "float32_twins"):
        return
    if any(_is_half(weight) for group in optimizer.param_groups for weight in group["params"]):
        twins = optimizer.float32_twins = _Twins()  # type: ignore[attr-defined]
        optimizer.register_step_pre_hook(twins.before_step)
        optimizer.register_step_post_hook(twins.after_step)
        # Loading would otherwise round the moments to the weights' type.
        optimizer.register_load_state_dict_pre_hook(twins.swap_in)
        optimizer.register_load_state_dict_post_hook(twins.swap_out)


def _is_half(weight: Tensor) -> bool:
    return weight.dtype in _HALF and type(weight) in (torch.nn.Parameter, Tensor)


class _Twins:
    """Between steps, the optimizer holds the model's own weights."""

    def __init__(self) -> None:
        self._weights: dict[Tensor, Tensor] = {}  # By twin.

    def swap_in(self, optimizer: Optimizer, *_: Any) -> None:
        twins = {
            weight: weight.detach().float()
            for group in optimizer.param_groups
            for weight in group["params"]
            if _is_half(weight) and weight.requires_grad
        }
        self._weights = {twin: weight for weight, twin in twins.items()}
        _replace(optimizer, twins)

    def swap_out(self, optimizer: Optimizer) -> None:
        _replace(optimizer, self._weights)
        self._weights = {}

    def before_step(self, optimizer: Optimizer, *_: Any) -> None:
        self.swap_in(optimizer)
        for twin, weight in self._weights.items():
            if weight.grad is not None:
                state = optimizer.state[twin]
                twin.grad = weight.grad.float()
                twin += state.pop(_REMAINDER, 0)
                state |= {name: part.float() for name, part in state.items() if getattr(part, "dtype", None) in _HALF}

    def after_step(self, optimizer: Optimizer, *_: Any) -> None:
        for twin, weight in self._weights.items():
            if twin.grad is not None:
                weight.data.copy_(twin)
                optimizer.state[twin][_REMAINDER] = (twin - weight.data).bfloat16()
        self.swap_out(optimizer)


def _replace(optimizer: Optimizer, others: dict[Tensor, Tensor]) -> None:
    for group in optimizer.param_groups:
        group["params"][:] = [others.get(weight, weight) for weight in group["params"]]
    for old in others.keys() & optimizer.state.keys():
        optimizer.state[others[old]] = optimizer.state.pop(old)
