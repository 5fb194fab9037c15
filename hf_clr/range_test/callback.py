"""Turn one `train()` of any Trainer into a range test."""

import math
from statistics import fmean
from typing import Any

import torch
from transformers import IntervalStrategy, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import SaveStrategy

from ..errors import UsageError
from ..schedules.scheduler import peak_of, redirect, require_lambda_scheduler
from ..schedules.sizing import count_epoch_updates
from .result import RangeTestResult
from .rule import Curve, has_diverged
from .sweep import Ramp, Sweep

# What a range test needs of the Trainer's arguments. Trainer's filter would log a NaN as the recent mean.
QUIET_ARGUMENTS = {
    "eval_strategy": IntervalStrategy.NO,
    "eval_on_start": False,
    "save_strategy": SaveStrategy.NO,
    "load_best_model_at_end": False,
    "metric_for_best_model": None,
    "prediction_loss_only": True,
    "logging_nan_inf_filter": False,
}


class RangeTestCallback(TrainerCallback):
    """Raises the rate through one `train()`, stops it, and leaves what it found in `result`.

    The weights are spent afterwards: `find_learning_rate` does the same and restores them. The settings are those of
    `Sweep`. With `loss="validation"` the Trainer's whole `eval_dataset` is read each time, so pass it a slice.
    The bounds suit a run as long as this Trainer's, or one of `run_updates` updates.

        test = RangeTestCallback()
        Trainer(model, args, train_dataset=train, callbacks=[test]).train()
        test.result.plot()
    """

    result: RangeTestResult | None = None
    ramp: Ramp

    def __init__(self, *, run_updates: int | None = None, **settings: Any) -> None:
        self.run_updates = run_updates
        self._rates: list[float] = []
        self._applied = 0
        self.sweep = Sweep(**settings)
        self._user_arguments: dict[str, Any] = {}

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.global_step:
            raise UsageError("A range test starts from a run's first update, and cannot resume from a checkpoint.")
        require_lambda_scheduler(kwargs["lr_scheduler"], "RangeTestCallback")
        self._optimizer = kwargs["optimizer"]
        self._adaptive = is_adaptive(self._optimizer)
        self._pretrained = bool(getattr(kwargs["model"], "name_or_path", None))
        self._plan(args, state, count_epoch_updates(kwargs["train_dataloader"], args.gradient_accumulation_steps))
        self._rates = []
        self._losses: list[float] = []
        self._held_losses: list[float] = []
        self._applied = 0
        self.result = None
        # An exception skips on_train_end, so values put aside by an earlier call are still the user's.
        self._user_arguments = self._user_arguments or {name: getattr(args, name) for name in QUIET_ARGUMENTS}
        vars(args).update(QUIET_ARGUMENTS)

    def _plan(self, args: TrainingArguments, state: TrainerState, updates_per_epoch: int | None) -> None:
        self._run_updates = self.run_updates or state.max_steps
        updates = self.sweep.length(self._run_updates, updates_per_epoch)
        if updates > state.max_steps and (self.sweep.num_updates or self.sweep.num_epochs):
            raise UsageError(f"The range test takes {updates} updates, but the run has only {state.max_steps}.")
        self.ramp = self.sweep.fit(min(updates, state.max_steps), self._adaptive, self._pretrained)

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        share = self.ramp.rate(self._applied) / peak_of(self._optimizer)
        redirect(kwargs["lr_scheduler"], lambda step: share)
        self._scale = self._loss_scale()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # Fused optimizers hide an update that fp16 skipped, but the scaler lowers its scale.
        self._skipped = self._loss_scale() < self._scale
        self._applied += not self._skipped
        # Logged losses are gathered from all processes, so that all see one curve and stop together.
        control.should_log = True
        control.should_evaluate = self.ramp.loss == "validation" and self._ends_point

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, logs: Any = None, **_: Any
    ) -> None:
        if "loss" not in logs or self.result is not None:
            return
        if not math.isfinite(logs["loss"]):
            control.should_evaluate = False
            self._record(logs["loss"], control)
        elif self.ramp.loss == "train" and not self._skipped:
            self._held_losses.append(logs["loss"])
            if self._ends_point:
                self._record(fmean(self._held_losses), control)

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, metrics: Any = None, **_: Any
    ) -> None:
        is_first_set = self._applied and len(self._rates) < self._applied // self.ramp.hold
        if self.result is None and is_first_set and self.ramp.loss == "validation":
            losses = [value for end in ("_nll", "_loss") for name, value in metrics.items() if name.endswith(end)]
            if not losses:
                raise UsageError("The evaluation gave no loss. Give the validation set labels, or use loss='train'.")
            self._record(losses[0], control)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        vars(args).update(self._user_arguments)
        self._user_arguments = {}
        curve = Curve(self._rates, self._losses, self.ramp.loss, self._adaptive, state.global_step, self._pretrained)
        self.result = RangeTestResult.read(curve, self._run_updates)
        if state.is_world_process_zero:
            self.result.report(args.report_to)

    @property
    def _ends_point(self) -> bool:
        return not self._skipped and self._applied % self.ramp.hold == 0

    def _record(self, loss: float, control: TrainerControl) -> None:
        self._rates.append(self.ramp.rate(max(self._applied - 1, 0)))
        self._losses.append(loss)
        self._held_losses = []
        if self._applied >= self.ramp.updates or has_diverged(self._losses, self.ramp.loss):
            control.should_training_stop = True

    def _loss_scale(self) -> float:
        scaler = getattr(self._optimizer, "scaler", None)
        return 1.0 if scaler is None else scaler.get_scale()


def is_adaptive(optimizer: Any) -> bool:
    return not isinstance(getattr(optimizer, "optimizer", optimizer), torch.optim.SGD | torch.optim.ASGD)
