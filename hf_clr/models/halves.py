"""Give each half of a CPU's threads half of a batch.

Threads share the many small operations of a small model badly, and each half on its own needs no sharing.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from threading import Barrier
from typing import Any

import torch
from torch import Tensor, nn

from .._upstream import activation_checkpointer, foreach, has_gradient_hooks
from .kernels import own_dropout_draws

Forward = Callable[..., tuple[Tensor, ...]]

# With fewer, the second copy of the gradients costs more than it saves.
_FEWEST_TOKENS = 256


def suits_halves(model: Any, batch: Mapping[str, Tensor], copies: int) -> bool:
    """`batch` holds its rows `copies` times over."""
    labels, threads = batch["labels"], torch.get_num_threads()
    if not (labels.is_cpu and threads % 2 == 0 and model.training and torch.is_grad_enabled()):
        return False
    if torch.compiler.is_compiling() or len(labels) < 2 * copies or labels.numel() < _FEWEST_TOKENS:
        return False
    # fp16 needs its loss scaled first, checkpointing replays torch's own draws, and a hook would see each half.
    is_fp16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.float16
    is_checkpointed = any(map(activation_checkpointer, (*model.model.encoder.layers, *model.model.decoder.layers)))
    return not (is_fp16 or is_checkpointed or any(map(has_gradient_hooks, model.parameters())))


def in_halves(model: nn.Module, forward: Forward, batch: Mapping[str, Tensor], copies: int) -> tuple[Tensor, ...]:
    """What `forward(**batch)` gives: a summed loss, and then figures for each row. A row stays with its copies."""
    rows = torch.arange(len(batch["labels"])).view(copies, -1)
    halves = rows[:, ::2].flatten(), rows[:, 1::2].flatten()  # Alternate rows, in case they are sorted by length.
    batches = [{name: ids[half] for name, ids in batch.items()} for half in halves]
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    total, *figures = _Halves.apply(forward, batches, *weights)
    order = torch.cat(halves).argsort()
    return total, *(each[order] for each in figures)


class _Halves(torch.autograd.Function):
    """Takes the gradients at once, which leaves `backward` only a scale to apply."""

    @staticmethod
    def forward(ctx: Any, forward: Forward, batches: list[dict[str, Tensor]], *weights: Tensor) -> tuple[Tensor, ...]:
        precision = partial(torch.autocast, "cpu", torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu"))

        def differentiate(batch: dict[str, Tensor], seed: int) -> tuple[Iterable[Tensor], ...]:
            with own_dropout_draws(seed), precision():
                total, *figures = forward(**batch)
            return torch.autograd.grad(total, weights, materialize_grads=True), [total.detach(), *figures]

        seeds = torch.randint(2**62, (2,)).tolist()
        first, second = _workers(os.getpid(), torch.get_num_threads()).map(differentiate, batches, seeds)
        ctx.save_for_backward(*foreach.add(first[0], second[0]))
        totals, *pairs = zip(first[1], second[1], strict=True)
        figures = [*map(torch.cat, pairs)]
        ctx.mark_non_differentiable(*figures)
        return totals[0] + totals[1], *figures

    @staticmethod
    def backward(ctx: Any, scale: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *foreach.mul(ctx.saved_tensors, scale)


@cache
def _workers(process: int, threads: int) -> ThreadPoolExecutor:
    """Two, with half of the threads each. A forked process needs its own."""
    both_exist = Barrier(2)

    def take_half(_: int) -> None:
        torch.get_num_threads()  # A thread's first call would otherwise undo the next line.
        torch.set_num_threads(threads // 2)
        both_exist.wait()

    pool = ThreadPoolExecutor(2, "hf_clr")
    [*pool.map(take_half, range(2))]
    torch.set_num_threads(threads)  # The count is each thread's own, but the latest is also that of new threads.
    return pool
