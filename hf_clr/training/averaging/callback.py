"""Weight averaging for any Trainer."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ...errors import UsageError, unknown_name
from ...files import staged
from ...schedules.scheduler import cycle_of
from ...settings import COUNT_OR_ZERO
from .mean import WeightMean
from .rules import DEFAULT_PATIENCE, METHODS, check_schedule, has_stalled

logger = logging.getLogger(__name__)

RAW_WEIGHTS_FILE = "raw_weights.safetensors"


class WeightAveragingCallback(TrainerCallback):
    """Average the weights while any Trainer trains.

    Once averaging has begun, the model holds the average between updates and after the last one. So evaluation,
    checkpoints and `save_model` all see the average, while each update goes on from the raw weights.

    Args:
        method: `nt_asgd` averages every update from the moment that the validation loss stalls. `cycle_ends` averages
            the weights at each trough of a cyclical schedule.
        patience: The latest evaluations that `nt_asgd` leaves out when it looks for a better loss than the current one.
        finetune: The paper's last stage: `nt_asgd` averages from the first update, and a stall ends training.

    Example:
        ```python
        averaging = WeightAveragingCallback("nt_asgd")
        Trainer(model, args, train_dataset=train, eval_dataset=valid, callbacks=[averaging]).train()
        ```
    """

    # The checkpoint that training resumes from, if the Trainer says which.
    checkpoint: Path | None = None

    def __init__(self, method: str = "nt_asgd", *, patience: int = DEFAULT_PATIENCE, finetune: bool = False) -> None:
        if method not in METHODS:
            raise unknown_name("averaging method", method, METHODS)
        COUNT_OR_ZERO.check("patience", patience)
        if finetune and method != "nt_asgd":
            raise UsageError(f"finetune is a stage of nt_asgd, not of {method}.")
        self.method, self.patience, self.finetune = method, patience, finetune
        self._mean: WeightMean | None = None
        self._progress: dict[str, Any] = {}
        self._is_checked = self._is_saved = False

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if args.fsdp or args.deepspeed or "FullySharded" in type(kwargs["model"]).__name__ or args.parallelism_config:
            raise UsageError("Weight averaging needs whole weights, so it does not run under FSDP or DeepSpeed.")
        if self.method == "nt_asgd" and args.eval_strategy == "no":
            raise UsageError("nt_asgd watches the validation loss: set eval_strategy to epoch or steps.")
        self._mean, self._is_checked = None, False
        self._progress = self._progress_in(state)
        if self._progress["count"]:
            self._mean = WeightMean(kwargs["model"])
            self._mean.load(self._find_raw_weights(args, state.global_step))
        elif self.finetune:
            self._begin(state.global_step)
        self._progress["output_dir"] = str(args.output_dir)
        control.should_training_stop |= self._is_finished

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if not self._is_checked:  # Only now has every other callback had its say on the schedule.
            self._check_schedule(kwargs["lr_scheduler"], state.max_steps)
        if self._mean is not None:
            self._mean.show_raw()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        progress, cycle = self._progress, cycle_of(kwargs["lr_scheduler"])
        if cycle.is_trough(state.global_step) if cycle else progress["began"] is not None:
            self._begin(state.global_step)
            self._mean = self._mean or WeightMean(kwargs["model"])
            self._mean.add(progress["count"])
            progress["count"] += 1
        if self._mean is not None:
            self._mean.show_mean()

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, metrics: Any = None, **_: Any
    ) -> None:
        progress = self._progress
        # Of several validation sets, the first one counts.
        if self.method != "nt_asgd" or not progress or state.global_step == progress["evaluated"]:
            return
        losses = [value for end in ("_nll", "_loss") for name, value in metrics.items() if name.endswith(end)]
        if not losses:
            raise UsageError("nt_asgd watches the validation loss, and the evaluation gave none. It needs labels.")
        progress["evaluated"] = state.global_step
        progress["losses"].append(losses[0])
        if has_stalled(progress["losses"], self.patience):
            self._begin(state.global_step)
        if self._is_finished:
            logger.info("Fine-tuning ends at update %d: validation has stalled.", state.global_step)
            control.should_training_stop = True

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, logs: Any = None, **_: Any
    ) -> None:
        if self._progress.get("count") and not self._progress["is_logged"]:
            logs["averaging_began"] = state.log_history[-1]["averaging_began"] = self._progress["began"]
            self._progress["is_logged"] = True

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if args.should_save and not self._is_saved:
            # A hyperparameter search saves each trial in a folder of its own, and tells no callback which.
            pattern = "*/" * state.is_hyper_param_search + f"checkpoint-{state.global_step}"
            self.save_to(max(Path(args.output_dir).glob(pattern), key=lambda path: path.stat().st_mtime), args)
        self._is_saved = False

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self._mean is None:
            reason = "the validation loss never stalled" if self.method == "nt_asgd" else "the run reached no trough"
            logger.warning("The weights were not averaged: %s.", reason)
        self._mean, self._progress, self.checkpoint = None, {}, None

    def save_to(self, checkpoint: Path, args: TrainingArguments) -> None:
        """Write the raw weights. Our trainers call this before the checkpoint takes its name."""
        self._is_saved = True
        if self._mean is not None and args.should_save and not args.save_only_model:
            with staged(checkpoint / RAW_WEIGHTS_FILE) as draft:
                self._mean.save(draft)

    def load_from(self, checkpoint: Path, args: TrainingArguments) -> None:
        """Note where training resumes from, which only our trainers say."""
        self.checkpoint = checkpoint

    @property
    def _is_finished(self) -> bool:
        return self.finetune and has_stalled(self._progress["losses"], self.patience)

    def _progress_in(self, state: TrainerState) -> dict[str, Any]:
        """Kept in the Trainer's state, which every checkpoint saves and every resume loads."""
        settings = {"method": self.method, "patience": self.patience, "finetune": self.finetune}
        fresh = {"began": None, "count": 0, "losses": [], "evaluated": state.global_step, "is_logged": False}
        # Under restore_callback_states_from_checkpoint, Trainer builds a new callback from `args`.
        stored = state.stateful_callbacks.setdefault(type(self).__name__, {"args": settings, "progress": fresh})
        if stored["args"]["method"] != self.method:
            raise UsageError(f"The checkpoint averages with {stored['args']['method']}, not {self.method}.")
        return stored["progress"]

    def _begin(self, step: int) -> None:
        if self._progress["began"] is None:
            self._progress["began"] = step
            logger.info("Averaging the weights from update %d on.", step)

    def _check_schedule(self, scheduler: Any, updates: int) -> None:
        cycle = cycle_of(scheduler)
        check_schedule(self.method, cycle is not None)
        if cycle and cycle.troughs_until(updates) < 2:
            warnings.warn("cycle_ends has fewer than two troughs to average. Raise num_cycles.", stacklevel=2)
        self._is_checked = True

    def _find_raw_weights(self, args: TrainingArguments, step: int) -> Path:
        """A stock Trainer tells no callback where it resumes from: most likely, from where the checkpoint was saved."""
        named = self.checkpoint or args.resume_from_checkpoint
        folders = [Path(named)] if isinstance(named, str | Path) else []
        if self.checkpoint is None:
            folders += [Path(run, f"checkpoint-{step}") for run in (self._progress["output_dir"], args.output_dir)]
        for folder in folders:
            if (folder / RAW_WEIGHTS_FILE).is_file():
                return folder / RAW_WEIGHTS_FILE
        raise UsageError(
            f"The checkpoint holds an average, and training goes on from {RAW_WEIGHTS_FILE}, which is not in "
            f"{folders[0]}. Resume from another checkpoint or, if this one has moved, set args.resume_from_checkpoint."
        )


@contextmanager
def averaging_as_asked(trainer: Any, checkpoint: Path | None) -> Iterator[None]:
    """Run the callback that the `weight_averaging` argument names, for the length of a `train()`."""
    method, callbacks = trainer.args.weight_averaging, trainer.callback_handler.callbacks
    has_callback = any(isinstance(callback, WeightAveragingCallback) for callback in callbacks)
    if method != "none" and has_callback:
        raise UsageError("WeightAveragingCallback and weight_averaging each average: keep only one.")
    if method == "none" and not has_callback and checkpoint and (checkpoint / RAW_WEIGHTS_FILE).is_file():
        raise UsageError(
            f"{checkpoint} holds an average, and not the weights that its optimizer was training. "
            "Resume it with the same weight_averaging."
        )
    if method != "none":  # First, so that the other callbacks see the average, and log when it began.
        callbacks.insert(0, WeightAveragingCallback(method, patience=trainer.args.trigger_patience))
    try:
        yield
    finally:
        if method != "none":
            trainer.remove_callback(WeightAveragingCallback)
