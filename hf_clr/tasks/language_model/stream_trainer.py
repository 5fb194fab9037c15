"""Trainer for a stream: columns that are read a window at a time, with the LSTM's state carried along."""

from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from transformers import TrainerCallback, TrainingArguments
from transformers.trainer_utils import EvalLoopOutput

from ...errors import UsageError
from ...trainer.trainers import CLRTrainer
from .settings import StreamArguments

# The paper's draw: mostly around the nominal length, and otherwise around half of it.
_HALF_SHARE = 0.05
_SPREAD = 5
_SHORTEST = 5


def count_windows(steps: int, length: int, is_random: bool) -> int:
    """The same in every epoch, since Trainer counts updates by epochs."""
    if not is_random or length <= _SHORTEST:
        return -(-steps // length)
    return max(min(round(steps / (length * (1 - _HALF_SHARE / 2))), steps // _SHORTEST), 1)


def window_lengths(steps: int, length: int, generator: np.random.Generator | None) -> np.ndarray:
    """Lengths that add up to `steps`: drawn as in the paper or, with no generator, all the same but the last."""
    count = count_windows(steps, length, generator is not None)
    if generator is None or length <= _SHORTEST or count == 1:
        return np.diff([*range(0, steps, length)][:count], append=steps)
    means = np.where(generator.random(count) < _HALF_SHARE, length / 2, length)
    lengths = generator.normal(means, _SPREAD).astype(int).clip(min=_SHORTEST)
    # What the draw leaves over, or lacks, is spread a word at a time.
    while gap := steps - lengths.sum():
        free = np.flatnonzero((lengths > _SHORTEST) | (gap > 0))
        lengths[generator.permutation(free)[: abs(gap)]] += np.sign(gap)
    return lengths


class Windows(Dataset):
    """One process's batches, in order. All processes draw the same lengths, and each has its own columns.

    The last few tokens, fewer than there are columns, are left out.
    """

    def __init__(
        self, ids: Tensor, columns: int, length: int, seed: int | None, rank: int = 0, processes: int = 1
    ) -> None:
        """With no `seed`, windows have a fixed length."""
        self.steps = (len(ids) - 1) // (columns * processes)
        self.length = length
        self.seed = seed
        if self.steps < 1:
            raise UsageError(
                f"The training text has {len(ids) - 1} tokens, too few for {columns * processes} columns. "
                "Lower per_device_train_batch_size."
            )
        # Each column ends on the next one's first word, which it predicts.
        self.columns = ids.unfold(0, self.steps + 1, self.steps)[rank * columns : (rank + 1) * columns]
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        generator = None if self.seed is None else np.random.default_rng([self.seed, epoch])
        self._edges = [0, *window_lengths(self.steps, self.length, generator).cumsum().tolist()]

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, index: int) -> dict[str, Tensor | bool]:
        window = self.columns[:, self._edges[index] : self._edges[index + 1] + 1]
        return {"input_ids": window[:, :-1], "shift_labels": window[:, 1:], "is_first": index == 0}


class _RescaledRate(TrainerCallback):
    """Scales the rate for the optimizer's step alone, so that the scheduler and the log see the schedule's."""

    scale = 1.0

    def on_pre_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        self._rates = [group["lr"] for group in kwargs["optimizer"].param_groups]
        for group in kwargs["optimizer"].param_groups:
            group["lr"] = group["lr"] * self.scale

    def on_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        for group, rate in zip(kwargs["optimizer"].param_groups, self._rates, strict=True):
            group["lr"] = rate


class _CarriedState(TrainerCallback):
    """Each layer's state at the end of this process's last window."""

    layers: Any = ()

    def save_to(self, checkpoint: Path, args: TrainingArguments) -> None:
        if not args.save_only_model:
            states = {str(index): torch.stack(layer).cpu() for index, layer in enumerate(self.layers)}
            save_file(states, self._file(checkpoint, args))

    def load_from(self, checkpoint: Path, args: TrainingArguments) -> None:
        if not (path := self._file(checkpoint, args)).is_file():
            raise UsageError(f"Cannot resume from {checkpoint}: it has no {path.name}.")
        states = load_file(path)
        self.layers = tuple(states[str(index)].to(args.device).unbind() for index in range(len(states)))

    def _file(self, checkpoint: Path, args: TrainingArguments) -> Path:
        return checkpoint / f"lstm_state_{args.process_index}.safetensors"


class StreamTrainer(CLRTrainer):
    """Its `train_dataset` is `Windows`, and its `eval_dataset` a `ValidationStream`."""

    arguments_class = StreamArguments
    train_dataset: Windows

    def run_training(self, checkpoint: Path | None, loop: Callable[[Path | None], Any]) -> Any:
        self.model_accepts_loss_kwargs = True  # Trainer then leaves the loss's scale to `compute_loss`.
        self._carried = _CarriedState()
        self._rescaled = _RescaledRate()
        self.callback_handler.callbacks += [self._carried, self._rescaled]
        try:
            return super().run_training(checkpoint, loop)
        finally:
            self.remove_callback(self._carried)
            self.remove_callback(self._rescaled)

    def get_train_dataloader(self) -> DataLoader:
        # A window is a whole batch of this process's own columns, so there is nothing for accelerate to deal out.
        return DataLoader(self.train_dataset, batch_size=1, collate_fn=itemgetter(0))

    def begin_epoch(self, epoch: int) -> bool:
        self.train_dataset.set_epoch(epoch)
        return super().begin_epoch(epoch)

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        batches, _ = super().get_batch_samples(*args, **kwargs)
        if self.args.rescale_lr:
            steps = sum(batch["input_ids"].shape[1] for batch in batches)
            self._rescaled.scale = steps / (len(batches) * self.args.window_length)
        return batches, torch.tensor(sum(batch["input_ids"].numel() for batch in batches) * self.args.world_size)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        cache = None if inputs.pop("is_first") else self._carried.layers or None
        output = model(**inputs, cache=cache, output_logits=not self.args.fast_path)
        self._carried.layers = tuple(tuple(part.detach() for part in layer) for layer in output.cache)
        # This window's share of the update's tokens. DDP takes the mean over the processes.
        return output.loss * (inputs["input_ids"].numel() * self.args.world_size / int(num_items_in_batch))

    def get_decay_parameter_names(self, model: nn.Module) -> list[str]:
        """The paper's SGD decays the biases too."""
        is_sgd = self.args.optim == "sgd"
        return [name for name, _ in model.named_parameters()] if is_sgd else super().get_decay_parameter_names(model)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        return self.eval_dataset if eval_dataset is None else eval_dataset

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> EvalLoopOutput:
        nll = dataloader.nll(self.model)
        prefix = kwargs.get("metric_key_prefix", "eval")
        metrics = {"loss": nll, "nll": nll, "perplexity": float(torch.tensor(nll, dtype=torch.float64).exp())}
        return EvalLoopOutput(
            None, None, {f"{prefix}_{name}": value for name, value in metrics.items()}, len(dataloader)
        )
