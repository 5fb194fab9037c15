"""The trainer of a run, with what it shows and logs."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn
from tqdm.auto import tqdm
from transformers import (
    PreTrainedModel,
    PrinterCallback,
    ProgressCallback,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)

from .._upstream import load_plain_weights, load_weights, release_groups_with, without_autocast
from ..models.kernels import quick_products
from ..runtime.progress import progress_bar
from ..runtime.sharding import shard, uses_fsdp2
from ..storage.manifest import FSDP_WEIGHTS_FILE
from ..trainer.deadline import OPEN_ENDED
from ..trainer.loaders import without_data_parallel
from ..trainer.trainers import CLRTrainer
from .curves import TRANSLATION_SCORES, further_losses
from .whole_model import WholeModel

_SHOWN_SCORES = TRANSLATION_SCORES | {"eval_perplexity": "perplexity"}


class RunTrainer(CLRTrainer):
    """Adds the time and the token counts to the log, and shows one bar in place of a dictionary for each entry.

    Under FSDP2 it trains a sharded twin of the model that it is given, whose weights are there only in `whole_model`.
    """

    has_final_config = True
    always_halves = True

    def __init__(self, model: PreTrainedModel, args: TrainingArguments, **kwargs: Any) -> None:
        super().__init__(model, without_data_parallel(args), **kwargs)
        self.remove_callback(ProgressCallback)
        self.remove_callback(PrinterCallback)
        self._display = _Display()
        self.add_callback(self._display)
        self._clock = time.monotonic()
        self._seconds = 0.0
        self._tokens: Any = 0
        self._whole = WholeModel(self.model, self.args.device) if uses_fsdp2(self) else None
        if self._whole:
            self.model = self._whole.twin
            self.model_wrapped = self._whole.twin
            self._shard()

    def _shard(self) -> None:
        """FSDP's mixed precision casts every weight as it gathers it, which suits a model that is all in float32.

        One whose frozen matrices are in half precision already needs autocast instead, as it has without sharding.
        """
        if any(weight.dtype in (torch.bfloat16, torch.float16) for weight in self.model.parameters()):
            self.accelerator.state.fsdp_plugin.mixed_precision_policy = None
            self.accelerator.prepare_model(self.model, evaluation_mode=True)  # It adds only autocast.
        shard(self)
        release_groups_with(self)

    def whole_model(self, device: torch.device | None = None) -> AbstractContextManager[nn.Module]:
        """Yield the plain model, with the weights that training has now. Every process must enter."""
        return self._whole.gathered(device) if self._whole else nullcontext(self.model)

    def keep_model_whole(self) -> None:
        """Leave the weights in the plain model for good."""
        if self._whole:
            self._whole.gather()

    def load_weights(self, folder: Path) -> None:
        """Go on with the weights of a checkpoint, or of a plain model."""
        if self._whole is None or (folder / FSDP_WEIGHTS_FILE).is_file():
            load_weights(self, folder)
            return
        with self.whole_model(torch.device("cpu")) as plain:
            load_plain_weights(self, plain, folder)
            self._whole.scatter()

    def describe_mix(self) -> dict[str, str]:
        """Say what each corpus has supplied, if there are several."""
        return {}

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self._clock = time.monotonic()
        self._seconds = 0.0
        self._tokens = 0
        try:
            output = super().train(*args, **kwargs)
        finally:  # An exception skips on_train_end, and the bar would then be drawn over the error.
            self._display.close()
        if self._whole and self.optimizer is not None:  # This makes room for the whole weights.
            self.optimizer.state.clear()
        return output

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        batches, tokens = super().get_batch_samples(*args, **kwargs)
        self._tokens = self._tokens + (0 if tokens is None else tokens.sum())
        return batches, tokens

    @contextmanager
    def _evaluation_precision(self) -> Iterator[None]:
        # Outside training, a score is that of the model as it will be saved and run.
        with nullcontext() if self.is_in_train else without_autocast(self.model), quick_products():
            yield

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        # Counted on from the log, which a checkpoint holds, so that the time covers all the parts of a resumed run.
        history = self.state.log_history
        now = time.monotonic()
        earlier = max(history[-1].get("seconds", 0) if history else 0, self._seconds)  # A rewind cuts the log short.
        self._seconds = logs["seconds"] = round(earlier + now - self._clock, 3)
        self._clock = now
        if "loss" in logs and self._tokens:
            last = next((entry for entry in reversed(history) if "loss" in entry), {"step": 0, "seconds": 0})
            logs["tokens_per_update"] = float(self._tokens) / (self.state.global_step - last["step"])
            logs["tokens_per_second"] = float(self._tokens) / max(logs["seconds"] - last.get("seconds", 0), 1e-3)
            self._tokens = 0
        if "train_runtime" in logs:
            logs["train_runtime"] = logs["seconds"]
        super().log(logs, start_time)


def measure(trainer: CLRTrainer) -> dict[str, float]:
    """An evaluation that stays out of the log."""
    return trainer.evaluation_loop(trainer.get_eval_dataloader(), "Evaluation", not trainer.compute_metrics).metrics


class _Display(TrainerCallback):
    bar: tqdm | None = None

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.close()  # After a rewind.
        if state.is_world_process_zero:
            self.bar = progress_bar(
                desc="Training",
                unit=" updates",
                initial=state.global_step,
                total=None if state.max_steps == OPEN_ENDED else state.max_steps,  # A deadline sets it later.
                mininterval=1,
                disable=args.disable_tqdm,
            )

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self.bar is not None:
            self.bar.total = state.max_steps  # A deadline moves it.
            self.bar.update()

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, logs: Any = None, **_: Any
    ) -> None:
        if self.bar is None:
            return
        if "loss" in logs:
            self.bar.set_postfix_str(f"loss {logs['loss']:.3f}, rate {logs['learning_rate']:.2g}", refresh=False)
        if "eval_nll" in logs:
            line = f"Epoch {state.epoch:.3g}, update {state.global_step}: validation NLL {logs['eval_nll']:.3f}"
            line += "".join(f", {name} {logs[key]:.1f}" for key, name in _SHOWN_SCORES.items() if key in logs)
            line += "".join(f", {name} NLL {nll:.3f}" for name, nll in further_losses(logs))
            self.bar.write(line, file=sys.stderr)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None
