"""Hold a model's frozen matrices in half precision, while it computes as a model in float32 does.

A matrix is cast only for its product, a block at a time, and no cast copy is kept for the backward pass. So the
weights take half the memory, and a device with no native bf16 is as quick as it is in float32. Under autocast to the
matrices' own type, nothing is cast at all.
"""

from collections.abc import Iterator
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .kernels import linear

HALF_TYPES = (torch.bfloat16, torch.float16)
# A CPU wants a block that stays in its cache. An accelerator wants few kernel launches.
_CPU_BLOCK_VALUES = 2**20
_ACCELERATOR_BLOCK_VALUES = 2**26


def compute_in_float32(model: nn.Module) -> None:
    """Keep the matrices of linear layers and embeddings in half precision, and put all other weights in float32."""
    layers = [layer for layer in matrix_layers(model) if layer.weight.dtype in HALF_TYPES]
    for layer in layers:
        forward = _look_up if isinstance(layer, nn.Embedding) else _project
        layer.forward = MethodType(forward, layer)  # type: ignore[method-assign]
    matrices = {layer.weight for layer in layers}
    for weight in model.parameters():
        if weight.dtype in HALF_TYPES and weight not in matrices:
            weight.data = weight.data.float()


def compute_in_half(model: nn.Module, dtype: torch.dtype) -> None:
    """Undo `compute_in_float32`, which leaves a plain model with all its weights in `dtype`."""
    for module in filter(_is_cast_on_use, model.modules()):
        del module.forward
    for weight in model.parameters():
        if weight.is_floating_point():
            weight.data = weight.data.to(dtype)


def has_half_origin(model: nn.Module) -> bool:
    """Return whether the model went through `compute_in_float32`, even if its matrices have been cast since."""
    return any(map(_is_cast_on_use, model.modules()))


def half_type(model: nn.Module) -> torch.dtype | None:
    """Return the type of the model's half-precision weights, or None if it has none."""
    return next((weight.dtype for weight in model.parameters() if weight.dtype in HALF_TYPES), None)


def matrix_layers(model: nn.Module) -> list[nn.Linear | nn.Embedding]:
    """Return the layers whose matrices can be held in half precision. A subclass of `Linear` may compute anything."""
    return [module for module in model.modules() if type(module) is nn.Linear or isinstance(module, nn.Embedding)]


def product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `inputs @ weight.T + bias` in the type of the inputs, which are a matrix."""
    if weight.dtype == inputs.dtype:
        return linear(inputs, weight, bias)
    outputs = _cast_product(inputs, weight)
    return outputs if bias is None else outputs.add_(bias)


def input_gradient(gradient: Tensor, weight: Tensor) -> Tensor:
    """Return `gradient @ weight` in the gradient's type."""
    return linear(gradient, weight.T) if weight.dtype == gradient.dtype else _cast_gradient(gradient, weight)


# As operators, each is one step to a compiler or a count on fake tensors, however many blocks it has.
@torch.library.custom_op("hf_clr::cast_product", mutates_args=())
def _cast_product(inputs: Tensor, weight: Tensor) -> Tensor:
    outputs = inputs.new_empty(len(inputs), len(weight))
    for rows, block in _blocks(weight, inputs.dtype):
        torch.mm(inputs, block.T, out=outputs[:, rows])
    return outputs


@torch.library.custom_op("hf_clr::cast_gradient", mutates_args=())
def _cast_gradient(gradient: Tensor, weight: Tensor) -> Tensor:
    total = gradient.new_zeros(len(gradient), weight.shape[1])
    for rows, block in _blocks(weight, gradient.dtype):
        total.addmm_(gradient[:, rows], block)
    return total


_cast_product.register_fake(lambda inputs, weight: inputs.new_empty(inputs.shape[0], weight.shape[0]))
_cast_gradient.register_fake(lambda gradient, weight: gradient.new_empty(gradient.shape[0], weight.shape[1]))


def _blocks(weight: Tensor, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
    """Yield the matrix in `dtype`, some rows at a time. Each block overwrites the last."""
    values = _CPU_BLOCK_VALUES if weight.is_cpu else _ACCELERATOR_BLOCK_VALUES
    size = min(max(values // weight.shape[1], 1), len(weight))
    buffer = weight.new_empty(size, weight.shape[1], dtype=dtype)
    for start in range(0, len(weight), size):
        rows = slice(start, start + size)
        block = weight[rows]
        yield rows, buffer[: len(block)].copy_(block)


def _is_cast_on_use(module: nn.Module) -> bool:
    return getattr(module.forward, "__func__", None) in (_look_up, _project)


def _look_up(layer: nn.Embedding, *args: Any, **kwargs: Any) -> Tensor:
    return type(layer).forward(layer, *args, **kwargs).float()


def _project(layer: nn.Linear, inputs: Tensor) -> Tensor:
    device = inputs.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
    inputs = inputs.to(dtype)
    bias = None if layer.bias is None else layer.bias.to(dtype)
    if layer.weight.dtype == dtype or (layer.weight.requires_grad and torch.is_grad_enabled()):
        return functional.linear(inputs, layer.weight.to(dtype), bias)
    outputs = _FrozenProduct.apply(inputs.reshape(-1, layer.in_features), layer.weight)
    outputs = outputs.view(*inputs.shape[:-1], len(layer.weight))
    return outputs if bias is None else outputs + bias


class _FrozenProduct(torch.autograd.Function):
    """Keeps only the matrix as it is held. Autograd would keep the cast copy."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return _cast_product(inputs, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _cast_gradient(gradient, *ctx.saved_tensors), None
