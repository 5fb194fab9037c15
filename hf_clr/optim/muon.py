"""Muon for the hidden matrices and AdamW for all other weights, as one optimizer."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from .._upstream import foreach
from ..config.declaring import NOT_NEGATIVE, SHARE, Range
from ..errors import UsageError
from ..runtime.devices import has_native_bf16
from ..runtime.sharding import local, spread_like, whole
from .hidden_weights import CONVOLUTIONS, hidden_weights
from .spec import OptimizerProfile, OptimizerSpec

RANGES = {"momentum": SHARE, "ns_steps": Range(at_least=1, at_most=20, whole=True)}
# The root mean square of a usual AdamW update, over its rate.
_ADAMW_SIZE = 0.2
# Matrices of one shape share a product, up to this many values: what a CPU's cache holds, or little of a GPU's memory.
_CPU_STACK_VALUES = 2**20
_ACCELERATOR_STACK_VALUES = 2**25

# Jordan et al. 2024. They trade convergence for a steep start: singular values end between about 0.7 and 1.2.
_A = 3.4445
_B = -4.775
_C = 2.0315
_SMALLEST_NORM = 1e-7
# From this ratio of its sides on, a matrix takes fewer operations by way of its Gram matrix.
_WIDE = 2


class Muon(torch.optim.Optimizer):
    """Groups with `orthogonalize` take Muon's step (Jordan et al. 2024), and the others AdamW's.

    Muon's step is the orthogonalised Nesterov momentum, scaled by `0.2 * sqrt(max(rows, columns))` to the size of an
    AdamW step (Liu et al. 2025), so that one rate and one weight decay serve both. `get_optimizer` makes the groups.
    A weight of more than two dimensions is a stack of matrices or, in a group with `flatten`, a convolution's kernel.
    A GPU orthogonalises in bf16 if it has that natively, and with `bf16` so does a CPU.

    Under FSDP2 the state is sharded as the weights are. Each matrix's momentum is gathered for its step, of which each
    process keeps its own rows.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        weight_decay: float = 0.0,
        momentum: float = 0.95,
        ns_steps: int = 5,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        bf16: bool = False,
    ) -> None:
        for name, value in {"lr": lr, "weight_decay": weight_decay, "eps": eps}.items():
            NOT_NEGATIVE.check(name, value)
        for name, value in {"momentum": momentum, "ns_steps": ns_steps}.items():
            RANGES[name].check(name, value)
        for beta in betas:
            SHARE.check("Each of betas", beta)
        settings = {"momentum": momentum, "ns_steps": int(ns_steps), "betas": betas, "eps": eps, "bf16": bf16}
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "orthogonalize": True, **settings})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        if param_group["orthogonalize"] and any(weight.ndim < 2 for weight in param_group["params"]):
            raise UsageError(
                "Muon orthogonalises only matrices. Put other weights in a group with orthogonalize=False."
            )

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            kinds = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    kinds[weight.device, weight.dtype, group["orthogonalize"] and weight.shape].append(weight)
            for weights in kinds.values():
                (self._muon_step if group["orthogonalize"] else self._adamw_step)(weights, group)
        return loss

    def _muon_step(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        first = weights[0]
        rate = group["lr"]
        momentum = group["momentum"]
        count = max((_CPU_STACK_VALUES if first.is_cpu else _ACCELERATOR_STACK_VALUES) // first.numel(), 1)
        in_bf16 = (not first.is_cpu or group.get("bf16", False)) and has_native_bf16(first.device)
        for start in range(0, len(weights), count):
            stack = weights[start : start + count]
            gradients = _gradients(stack)
            means = self._states(stack, "momentum_buffer")
            foreach.lerp_(means, gradients, 1 - momentum)
            nesterov = torch.stack([whole(each) for each in foreach.lerp(gradients, means, momentum)])
            matrices = nesterov.flatten(2) if group.get("flatten") else nesterov.flatten(0, -3)
            exact = matrices.to(torch.promote_types(first.dtype, torch.float32))
            steps = orthogonalize(exact, group["ns_steps"], in_bf16)
            steps = steps.to(first.dtype).contiguous().view(nesterov.shape)
            own_steps = [local(spread_like(step, first)) for step in steps]
            foreach.mul_(_parts(stack), 1 - rate * group["weight_decay"])
            size = _ADAMW_SIZE * math.sqrt(max(matrices.shape[1:]))
            foreach.add_(_parts(stack), own_steps, alpha=-rate * size)

    def _adamw_step(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        # The fused kernel reads its tensors as flat memory, and wants its counts on their device.
        gradients = [gradient.contiguous() for gradient in _parts(_gradients(weights))]
        is_fused = weights[0].device.type in ("cpu", "cuda") and all(weight.is_contiguous() for weight in weights)
        means = self._states(weights, "exp_avg")
        squares = self._states(weights, "exp_avg_sq")
        for weight in weights:
            count = self.state[weight].get("step", 0.0)
            self.state[weight]["step"] = torch.as_tensor(count, device=weight.device if is_fused else "cpu")
        counts = [self.state[weight]["step"] for weight in weights]
        settings = {name: group[name] for name in ("lr", "weight_decay", "eps")}
        settings |= {"beta1": group["betas"][0], "beta2": group["betas"][1], "amsgrad": False, "maximize": False}
        adamw(_parts(weights), gradients, _parts(means), _parts(squares), [], counts, fused=is_fused, **settings)

    def _states(self, weights: list[Tensor], name: str) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = torch.zeros_like(weight)
        return [self.state[weight][name] for weight in weights]


def _parts(tensors: list[Tensor]) -> list[Tensor]:
    return [local(tensor) for tensor in tensors]


def _gradients(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]


def orthogonalize(matrices: Tensor, steps: int = 5, in_bf16: bool = False) -> Tensor:
    """Bring each matrix's singular values near one, and keep its singular vectors.

    Each step is `X = (a + bG + cG^2) X`, where `G = X X^T` on the shorter side.

    Args:
        matrices: A stack of shape (count, rows, columns). It is overwritten.
        steps: Each one lifts a small singular value by a factor of 3.4.
        in_bf16: The precision of the products, and of the result.
    """
    is_tall = matrices.shape[1] > matrices.shape[2]
    matrices /= torch.linalg.matrix_norm(matrices, keepdim=True).clamp_(min=_SMALLEST_NORM)
    if in_bf16:
        matrices = matrices.bfloat16()
    wide = matrices.mT if is_tall else matrices
    if wide.shape[2] >= _WIDE * wide.shape[1] and wide.dtype != torch.bfloat16:
        product = _product_of_steps(wide @ wide.mT, steps)
        return matrices @ product.mT if is_tall else product @ matrices
    for _ in range(steps):
        wide = _polynomial(wide @ wide.mT) @ wide
    return wide.mT if is_tall else wide


def _polynomial(gram: Tensor) -> Tensor:
    factor = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
    factor.diagonal(dim1=1, dim2=2).add_(_A)
    return factor


def _product_of_steps(gram: Tensor, steps: int) -> Tensor:
    """Do all the steps as one small matrix. This squares the rounding error, which only bf16 cannot bear."""
    product = factor = _polynomial(gram)
    for _ in range(steps - 1):
        gram = factor @ gram @ factor
        factor = _polynomial(gram)
        product = factor @ product
    return product


def _build(
    model: nn.Module, groups: list[dict[str, Any]], stored_sizes: list[int] | None = None, **settings: Any
) -> Muon:
    split = _split(groups, model, hidden_weights(model))
    if stored_sizes and stored_sizes != [len(group["params"]) for group in split]:
        # A checkpoint may have a block's tables among Muon's matrices. Its run goes on as it began.
        split = _split(groups, model, hidden_weights(model, with_tables=True))
    return Muon(split, **settings)


def _split(groups: list[dict[str, Any]], model: nn.Module, hidden: set[Tensor]) -> list[dict[str, Any]]:
    """Muon's matrices, then its convolutions, whose kernels count as inputs, then AdamW's weights."""
    kernels = {module.weight for module in model.modules() if isinstance(module, CONVOLUTIONS)} & hidden
    kinds: list[tuple[dict[str, bool], Callable[[Tensor], bool]]] = [
        ({"orthogonalize": True}, lambda weight: weight in hidden and weight not in kernels),
        ({"orthogonalize": True, "flatten": True}, lambda weight: weight in kernels),
        ({"orthogonalize": False}, lambda weight: weight not in hidden),
    ]
    return [
        {**group, "params": weights, **options}
        for group in groups
        for options, belongs in kinds
        if (weights := [*filter(belongs, group["params"])])
    ]


# Muon's loss goes on falling in a short test well past the rate that is best for a whole run.
# It stalls at much the same rate in a quick sweep as in a slow one.
_PROFILE = OptimizerProfile(1e-4, 1e-1, "first", 5e-5, share_of_stall=0.45, most_updates=90, most_before_a_short_run=60)
MUON = OptimizerSpec(_build, RANGES, _PROFILE)
