"""Let the embeddings of new tokens learn at a rate of their own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import TrainerCallback

from .pretrained import token_tables

# At the peak, a step is this share of a usual embedding, which is about what it is from scratch.
_STEP_SHARE, _LARGEST_GAIN = 0.02, 2000
# Under LoRA, PEFT keeps the new rows in weights of this name.
_ADAPTER_ROWS = "trainable_tokens_delta"


class NewRows(TrainerCallback):
    """Enlarges an adaptive optimizer's step on those rows, which share their table with the trained ones.

    They start from nothing, and T5's embeddings are so large that a fine-tuning rate would leave them where they are.
    """

    def __init__(self, network: Any, tokens: Sequence[int]) -> None:
        """`network` has no adapters yet."""
        self._tokens, self._tables = [*tokens], [module.weight for module in token_tables(network).values()]
        self._size = min(float(table.detach()[: min(tokens)].std()) for table in self._tables)
        self._rows: list[tuple[Tensor, Any]] = []
        self._starts: list[tuple[Tensor, float]] = []

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        apart = [weight for name, weight in parts["model"].named_parameters() if _ADAPTER_ROWS in name]
        self._rows = [(weight, slice(None) if apart else self._tokens) for weight in apart or self._tables]

    @torch.no_grad()
    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        groups = {id(weight): group for group in parts["optimizer"].param_groups for weight in group["params"]}
        self._starts = []
        for weight, rows in self._rows:
            group = groups[id(weight)]
            # From the run's first peak, so that a rewind to a lower one slows these rows too.
            gain = min(_STEP_SHARE * self._size / max(args.learning_rate, 1e-12), _LARGEST_GAIN)
            self._starts.append((weight[rows] * (1 - group["lr"] * group["weight_decay"]), max(gain, 1)))

    @torch.no_grad()
    def on_optimizer_step(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        for (weight, rows), (decayed, gain) in zip(self._rows, self._starts, strict=True):
            weight[rows] = decayed.lerp(weight[rows], gain)
