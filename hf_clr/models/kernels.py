"""Matrix products, attention, softmax and dropout: torch's own on accelerators, and quicker equivalents on a CPU."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._upstream import onednn_linear
from ..runtime.devices import cpu_capabilities

_DRAWS = 2**16
_LOG2_E = math.log2(math.e)
# cuDNN's attention, the default on newer cards, compiles for each shape that it meets, and token batches have hundreds.
ANY_SHAPE_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` for a matrix of inputs."""
    if _suits_onednn(inputs) and not torch.is_autocast_enabled("cpu"):
        return _OneDnnLinear.apply(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


def weight_gradient(output_gradient: Tensor, inputs: Tensor) -> Tensor:
    """`output_gradient.T @ inputs`."""
    if not _suits_onednn(inputs):
        return output_gradient.T @ inputs
    # oneDNN copies its first operand to transpose it, so the narrower one goes first.
    if inputs.shape[1] < output_gradient.shape[1]:
        return onednn_linear(inputs.T, output_gradient.T, None).T
    return onednn_linear(output_gradient.T, inputs.T, None)


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout_rate: float) -> Tensor:
    """Scaled dot-product attention. `mask` is True for the keys to attend to; with none, attention is causal."""
    if not _is_hand_tuned(query):
        with sdpa_kernel(ANY_SHAPE_ATTENTION):
            return functional.scaled_dot_product_attention(query, key, value, mask, dropout_rate, mask is None)
    # The CPU's fused kernel is built for long sequences, and on sentences takes twice as long (in bf16, twenty times).
    if mask is None:
        mask = torch.ones(query.shape[2], key.shape[2], dtype=torch.bool).tril()
    # In half precision, oneDNN would compile and keep several kernels for each of the batches' hundreds of shapes.
    exact = torch.promote_types(query.dtype, torch.float32)
    with torch.autocast("cpu", enabled=False):
        bias = torch.where(mask, 0.0, torch.finfo(exact).min).to(exact)
        scores = query.to(exact) @ key.to(exact).contiguous().mT
        weights = bias.add(scores, alpha=query.shape[3] ** -0.5).softmax(3)
        return (dropout(weights, dropout_rate) @ value.to(exact)).to(query.dtype)


def softmax_(scores: Tensor) -> Tensor:
    """Turn each row of scores into probabilities, in place, and return the log of each row's normaliser."""
    if not scores.is_cpu:
        first = scores[:, :1].clone()
        normaliser = first - torch.log_softmax(scores, 1, out=scores)[:, :1]
        scores.exp_()
        return normaliser
    # On a CPU, exp2 is three times as quick as exp or softmax.
    top = scores.amax(1, keepdim=True)
    total = torch.add(top * -_LOG2_E, scores, alpha=_LOG2_E, out=scores).exp2_().sum(1, keepdim=True)
    scores.mul_(1 / total)
    return top + total.log()


def dropout(inputs: Tensor, rate: float, residual: Tensor | None = None) -> Tensor:
    """Dropout, added to `residual` if there is one."""
    if _is_hand_tuned(inputs) and 0 < rate < 1 - 1 / _DRAWS:
        dropped = round(rate * _DRAWS)
        mask = _cpu_mask(inputs.shape, dropped).to(inputs.dtype)
        scale = _DRAWS / (_DRAWS - dropped)
        return inputs * mask * scale if residual is None else torch.addcmul(residual, inputs, mask, value=scale)
    outputs = functional.dropout(inputs, rate)
    return outputs if residual is None else residual + outputs


@contextmanager
def quick_products() -> Iterator[None]:
    """Send a stock model's float32 products to oneDNN, where that is quicker and as exact."""
    with _ALLOWING_BF16 if _onednn_is_quicker() and _stays_in_float32() else nullcontext():
        yield


class _AllowingBf16:
    """torch has no other switch that makes it choose oneDNN. It is the whole process's, so threads share it."""

    def __init__(self) -> None:
        self._products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
        self._lock = threading.Lock()
        self._users = 0
        self._before = "none"

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = self._products.fp32_precision
                self._products.fp32_precision = "bf16"
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._products.fp32_precision = self._before


_ALLOWING_BF16 = _AllowingBf16()


@cache
def _stays_in_float32() -> bool:
    """oneDNN does, on a processor with no AMX."""
    matrix = torch.full((256, 256), 1 + 2**-12)
    with _ALLOWING_BF16:
        return torch.equal(matrix @ torch.eye(256), matrix)


def _cpu_mask(shape: torch.Size, dropped: int) -> Tensor:
    """Cut four 16-bit draws from each word of a quick generator, where torch spends a slow draw per element."""
    # Seeded from torch, so that the seed, a checkpoint's RNG state and activation checkpointing all govern it.
    words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-shape.numel() // 4))
    keep = words.view(np.uint16)[: shape.numel()] >= dropped
    return torch.from_numpy(keep.view(np.uint8)).view(shape)


def _is_hand_tuned(inputs: Tensor) -> bool:
    """A compiler wants torch's own operations."""
    return inputs.is_cpu and not torch.compiler.is_compiling()


def _suits_onednn(inputs: Tensor) -> bool:
    return _is_hand_tuned(inputs) and inputs.dtype == torch.float32 and _onednn_is_quicker()


@cache
def _onednn_is_quicker() -> bool:
    # torch's default for float32 is Intel's MKL, which keeps its AVX-512 kernels for Intel's processors.
    cpu = cpu_capabilities()
    return torch.backends.mkldnn.is_available() and "AMD" in str(cpu.get("cpu_name")) and bool(cpu.get("avx512_f"))


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        wants_inputs, wants_weight, wants_bias = ctx.needs_input_grad
        gradient = gradient.contiguous()
        return (
            onednn_linear(gradient, weight.T, None) if wants_inputs else None,
            weight_gradient(gradient, inputs) if wants_weight else None,
            gradient.sum(0) if wants_bias else None,
        )
