"""The output layer and its loss, a chunk of tokens at a time, so that the whole table of logits never exists."""

from typing import Any

import torch
from torch import Tensor

from .half_weights import HALF_TYPES, input_gradient, product
from .kernels import softmax_, weight_gradient
from .packing import IGNORED_LABEL, Packing

# A CPU wants a chunk that stays in its cache. An accelerator wants few kernel launches.
_CPU_CHUNK_LOGITS = 2**21
_ACCELERATOR_CHUNK_LOGITS = 2**26
_MIN_CHUNK_TOKENS = 512


def packed_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor,
    labels: Tensor,
    packing: Packing,
    smoothing: float,
    consistency: float,
    cap: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`output_loss` for packed states and padded labels, with each sentence's loss and NLL in place of each token's."""
    labels = packing.pack(labels, IGNORED_LABEL)
    if consistency:  # Each token goes beside its twin, so that a chunk of logits holds both.
        rows = torch.arange(len(labels), device=labels.device)
        order = torch.cat([rows[: packing.real_rows].view(2, -1).T.flatten(), rows[packing.real_rows :]])
        hidden = hidden.index_select(0, order)
        total, *paired = output_loss(hidden, weight, bias, labels[order], smoothing, consistency, cap)
        losses, nll = (values[order.argsort()] for values in paired)
    else:
        total, losses, nll = output_loss(hidden, weight, bias, labels, smoothing, cap=cap)
    return total, packing.unpack(losses).sum(1), packing.unpack(nll).sum(1)


@torch.compiler.disable  # Its count of chunks would call for a graph for each size of batch.
def output_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor,
    labels: Tensor,
    smoothing: float,
    consistency: float = 0.0,
    cap: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The summed, smoothed cross-entropy of `hidden @ weight.T + bias`, then each token's loss and NLL, detached.

    Tokens labelled `IGNORED_LABEL` count as zero. With `consistency`, tokens come in pairs, from two passes, and the
    sum gains that times both KL divergences of each pair. With a `cap`, each logit `z` becomes `cap * tanh(z / cap)`.
    """
    device = hidden.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else hidden.dtype
    hidden = hidden.to(torch.promote_types(hidden.dtype, weight.dtype))
    training = torch.is_grad_enabled()
    with torch.autocast(device, enabled=False):
        return _OutputLoss.apply(hidden, weight, bias, labels, smoothing, consistency, cap, dtype, training)


class _OutputLoss(torch.autograd.Function):
    """Takes each chunk's gradient while its logits are at hand, which leaves `backward` only a scale to apply."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor,
        labels: Tensor,
        smoothing: float,
        consistency: float,
        cap: float | None,
        dtype: torch.dtype,
        training: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        real = (labels != IGNORED_LABEL)[:, None]
        labels = labels.clamp(min=0)[:, None]
        hidden = hidden * real  # Ignored tokens then add nothing to the weight's gradient.
        cast_hidden = hidden.to(dtype)
        cast_weight = weight if weight.dtype in HALF_TYPES else weight.to(dtype)  # A half one is cast block by block.
        cast_bias = bias.to(dtype)
        exact = torch.promote_types(hidden.dtype, torch.float32)
        nll, label_logits = hidden.new_empty(2, len(hidden), 1, dtype=exact)
        mean_logits = torch.zeros_like(nll)
        hidden_gradient = torch.empty_like(hidden) if training else None
        total_weight_gradient = None
        divergence = []
        bias_gradient = torch.zeros_like(bias, dtype=exact) if training and bias.requires_grad else None

        budget = _CPU_CHUNK_LOGITS if hidden.is_cpu else _ACCELERATOR_CHUNK_LOGITS
        size = max(_MIN_CHUNK_TOKENS, budget // len(weight) // 64 * 64)
        # Under autocast the softmax needs a float32 copy. One buffer serves every chunk: fresh memory is slow on a CPU.
        buffer = None if dtype == exact else hidden.new_empty(min(size, len(hidden)), len(weight), dtype=exact)
        for start in range(0, len(hidden), size):
            chunk = slice(start, start + size)
            logits = product(cast_hidden[chunk], cast_weight, cast_bias)
            scores = logits if buffer is None else buffer[: len(logits)].copy_(logits)
            slopes = None
            if cap:
                slopes = _cap_(scores, cap)
                mean_logits[chunk] = scores.mean(1, keepdim=True)
            label_logits[chunk] = scores.gather(1, labels[chunk])
            gaps = scores[::2] - scores[1::2] if consistency else None
            nll[chunk] = softmax_(scores) - label_logits[chunk]
            if gaps is not None:
                divergence.append(_add_divergence_(scores, gaps, consistency))
            if hidden_gradient is not None:
                scores.scatter_add_(1, labels[chunk], torch.full_like(nll[chunk], smoothing - 1))
                if slopes is not None:
                    scores.sub_(smoothing / len(weight)).mul_(slopes)
                if bias_gradient is not None:
                    bias_gradient.addmv_(scores.T, real[chunk, 0].to(exact))
                scores = scores if buffer is None else logits.copy_(scores)
                hidden_gradient[chunk] = input_gradient(scores, cast_weight)
                if weight.requires_grad:
                    part = weight_gradient(scores, cast_hidden[chunk])
                    total_weight_gradient = (
                        part.to(exact) if total_weight_gradient is None else total_weight_gradient.add_(part)
                    )
                    del part
            del logits, scores, slopes, gaps  # Else they would still be held while the next chunk's are made.

        # Smoothing adds `smoothing * (label's logit - mean logit)`. With no cap, that needs only the mean weight.
        if smoothing and not cap:
            mean_weight = _mean_row(weight, hidden.dtype)
            mean_logits = (hidden @ mean_weight + bias.mean())[:, None]
            if hidden_gradient is not None:
                hidden_gradient.sub_(mean_weight, alpha=smoothing)
            if total_weight_gradient is not None:
                total_weight_gradient.sub_(hidden.sum(0), alpha=smoothing / len(weight))
            if bias_gradient is not None:
                bias_gradient.sub_(real.sum() * (smoothing / len(weight)))
        losses = ((nll + smoothing * (label_logits - mean_logits)) * real).squeeze(1)
        nll = (nll * real).squeeze(1)
        if hidden_gradient is not None:
            hidden_gradient.mul_(real)
            ctx.save_for_backward(hidden_gradient, total_weight_gradient, bias_gradient)
        ctx.mark_non_differentiable(losses, nll)
        return sum(divergence, losses.sum()), losses, nll

    @staticmethod
    def backward(ctx: Any, scale: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [None if gradient is None else gradient * scale for gradient in ctx.saved_tensors]
        return *gradients, None, None, None, None, None, None


def _mean_row(weight: Tensor, dtype: torch.dtype) -> Tensor:
    if weight.dtype == dtype:
        return weight.mean(0)
    # torch would cast the whole table first.
    return input_gradient(weight.new_ones(1, len(weight), dtype=dtype), weight)[0] / len(weight)


def _cap_(logits: Tensor, cap: float) -> Tensor:
    """Cap the logits in place, as Gemma 2 does, and return the slope of the cap at each."""
    slopes = logits.div_(cap).tanh_().square().neg_().add_(1)
    logits.mul_(cap)
    return slopes


def _add_divergence_(probabilities: Tensor, gaps: Tensor, weight: float) -> Tensor:
    """Add the weighted divergence's gradient to each pair's probabilities, and return its sum.

    For logits that differ by `d`, `KL(p||q) + KL(q||p) = sum((p - q) * d)`. The gradient of the first logits is
    `p * (d - p.d) + p - q`, and that of the second is its mirror image.
    """
    first = probabilities[::2]
    second = probabilities[1::2]
    first_mean, second_mean = (torch.linalg.vecdot(side, gaps)[:, None] for side in (first, second))
    to_first = (gaps - (first_mean - 1)).mul_(first).sub_(second)
    to_second = gaps.sub_(second_mean + 1).mul_(second).add_(first)
    first.add_(to_first, alpha=weight)
    second.sub_(to_second, alpha=weight)
    return weight * (first_mean - second_mean).sum()
