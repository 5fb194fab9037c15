"""Let the embeddings of new tokens learn at a rate of their own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel, TrainerCallback

from ....models.token_tables import token_tables
from ....optim.table import kind_of

# At the peak, a step is this share of a usual embedding, which is about what it is from scratch.
_STEP_SHARE = 0.02
_LARGEST_GAIN = 2000
# Under LoRA, PEFT keeps the new rows in weights of this name.
_ADAPTER_ROWS = "trainable_tokens_delta"


class _Rows(NamedTuple):
    """The new rows of one weight, and the usual size of the trained rows in their table."""

    weight: Tensor
    indices: list[int] | slice
    usual_size: float


class NewRows(TrainerCallback):
    """Enlarges an adaptive optimizer's step on those rows, which share their table with the trained ones.

    They start from nothing, and T5's embeddings are so large that a fine-tuning rate would leave them where they are.
    """

    def __init__(self, network: PreTrainedModel, tokens: Sequence[int]) -> None:
        """`network` has no adapters yet."""
        self._tables = {
            name: _Rows(module.weight, list(tokens), float(module.weight.detach()[: min(tokens)].std()))
            for name, module in token_tables(network).items()
        }
        self._rows: list[_Rows] = []
        self._decayed: list[Tensor] = []

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        in_adapters = [
            _Rows(weight, slice(None), table.usual_size)
            for name, weight in parts["model"].named_parameters()
            for table_name, table in self._tables.items()
            if _ADAPTER_ROWS in name and f".{table_name}." in name
        ]
        self._rows = (in_adapters or [*self._tables.values()]) if _can_enlarge_steps(parts["optimizer"]) else []

    @torch.no_grad()
    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        groups = {id(weight): group for group in parts["optimizer"].param_groups for weight in group["params"]}
        self._decayed = []
        for rows in self._rows:
            group = groups[id(rows.weight)]
            self._decayed.append(rows.weight[rows.indices] * (1 - group["lr"] * group["weight_decay"]))

    @torch.no_grad()
    def on_optimizer_step(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        for rows, decayed in zip(self._rows, self._decayed, strict=True):
            # From the run's first peak, so that a rewind to a lower one slows these rows too.
            gain = _STEP_SHARE * rows.usual_size / max(args.learning_rate, 1e-12)
            rows.weight[rows.indices] = decayed.lerp(rows.weight[rows.indices], min(max(gain, 1), _LARGEST_GAIN))


def _can_enlarge_steps(optimizer: Any) -> bool:
    """SGD's step does not have the size of its rate. Schedule-Free, which has modes, also moves toward an average."""
    inner = getattr(optimizer, "optimizer", optimizer)  # accelerate wraps it.
    has_decay = all("weight_decay" in group for group in inner.param_groups)
    return kind_of(inner) != "sgd" and has_decay and not hasattr(inner, "train")
