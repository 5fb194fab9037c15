"""Let the embeddings of new tokens learn at a rate of their own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..errors import UsageError
from ..models.token_tables import token_tables, vocab_size
from ..optim.table import kind_of
from ..runtime.sharding import local, own_rows

# At the peak, a step is this share of a usual embedding, which is about what it is from scratch.
_STEP_SHARE = 0.02
_LARGEST_GAIN = 2000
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

    def __init__(self, model: PreTrainedModel, tokens: Sequence[int]) -> None:
        """The sizes are read now, so that a run which resumes takes the same steps as one that never stopped."""
        if max(tokens) >= vocab_size(model) or min(tokens) < 2:
            raise UsageError(f"new_token_ids must be those of added tokens, below the model's {vocab_size(model):,}.")

        def usual_size(table: Tensor) -> float:
            return float(table.detach()[: min(tokens)].std())

        # Under LoRA, PEFT keeps the new rows in weights of their own.
        in_adapters = {
            weight: _Rows(weight, slice(None), usual_size(module.get_base_layer().weight))
            for module in model.modules()
            if _ADAPTER_ROWS in dict(module.named_children())
            for weight in getattr(module, _ADAPTER_ROWS).values()
        }
        tables = () if in_adapters else (module.weight for module in token_tables(model).values())
        found = [*in_adapters.values(), *(_Rows(table, list(tokens), usual_size(table)) for table in tables)]
        # Sharding replaces each weight, so they are kept by name.
        names = {weight: name for name, weight in model.named_parameters()}
        self._all_rows = {names[rows.weight]: (rows.indices, rows.usual_size) for rows in found}
        self._rows: list[_Rows] = []
        self._decayed: list[Tensor] = []

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        trained = []
        for name, (indices, size) in self._all_rows.items():
            weight = parts["model"].get_parameter(name)
            if weight.requires_grad:
                trained.append(_Rows(weight, own_rows(weight, indices) if isinstance(indices, list) else indices, size))
        self._rows = trained if _can_enlarge_steps(parts["optimizer"]) else []

    @torch.no_grad()
    def on_pre_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        groups = {id(weight): group for group in parts["optimizer"].param_groups for weight in group["params"]}
        self._decayed = []
        for rows in self._rows:
            group = groups[id(rows.weight)]
            self._decayed.append(local(rows.weight)[rows.indices] * (1 - group["lr"] * group["weight_decay"]))

    @torch.no_grad()
    def on_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        for rows, decayed in zip(self._rows, self._decayed, strict=True):
            # From the run's first peak, so that a rewind to a lower one slows these rows too.
            gain = _STEP_SHARE * rows.usual_size / max(args.learning_rate, 1e-12)
            part = local(rows.weight)
            part[rows.indices] = decayed.lerp(part[rows.indices], min(max(gain, 1), _LARGEST_GAIN))


def _can_enlarge_steps(optimizer: Any) -> bool:
    """SGD's step does not have the size of its rate. Schedule-Free, which has modes, also moves toward an average."""
    inner = getattr(optimizer, "optimizer", optimizer)  # accelerate wraps it.
    has_decay = all("weight_decay" in group for group in inner.param_groups)
    return kind_of(inner) != "sgd" and has_decay and not hasattr(inner, "train")
