"""Turn one `train()` of any Trainer into a range test."""

import math
from statistics import fmean
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import SaveStrategy

from ..errors import UsageError
from ..models.stock_start import has_scaled_start
from ..models.weights import is_trained
from ..optim.cycle import count_epoch_updates
from ..optim.full_precision import keep_small_steps
from ..optim.scheduler import peak_of, require_lambda_scheduler, set_peak, set_schedule
from ..optim.table import PROFILES, kind_of
from .ramp import Ramp, RangeTestSettings
from .result import RangeTestResult
from .rule import Curve, Limits, has_diverged

# What a callback has no other way to turn off. Trainer's filter would log a NaN as the recent mean.
QUIET_ARGUMENTS = {"save_strategy": SaveStrategy.NO, "logging_nan_inf_filter": False}


class RangeTestCallback(TrainerCallback):
    """Turn one `train()` call of any Trainer into a range test, and store what it finds in `result`.

    The test spoils the weights, so give it a copy of the model, or use `find_learning_rate`, which restores them. No
    checkpoint is written.

    Args:
        run_updates: The length, in updates, of the real run for which you want a learning rate. By default it is the
            length that this Trainer is set to train for.
        start_lr: The first learning rate. The default is 1e-4 for Muon, 1e-3 for SGD and 1e-5 for other optimizers. For
            a pretrained model, the default is a tenth of that.
        end_lr: The last rate, unless the loss diverges first. By default 0.1, or 1,000 for SGD.
        num_updates: The length of the test, in updates. The default is 15% of the run, but at least 100 and at most
            250. With Muon, the default is 90, or 60 for a run of up to 900 updates.
        mode: `exponential`, the default, or `linear`.
        loss: Which loss to measure: `train`, the default, or `validation`. With `validation`, the test evaluates about
            30 times, so give the Trainer a small `eval_dataset`.
        num_epochs: Run the test of Wang et al. (2022) for this many epochs, in place of `num_updates`, `mode` and
            `loss`. The learning rate rises by an equal step after each epoch, and the validation loss is measured.

    Example:
        ```python
        test = RangeTestCallback()
        Trainer(model, args, train_dataset=train, callbacks=[test]).train()
        test.result.plot("range_test.png")
        ```
    """

    result: RangeTestResult | None = None
    rise_updates: float | None = None
    limits: Limits | None = None
    ramp: Ramp

    def __init__(
        self,
        *,
        run_updates: int | None = None,
        start_lr: float | None = None,
        end_lr: float | None = None,
        num_updates: int | None = None,
        mode: str | None = None,
        loss: str | None = None,
        num_epochs: int | None = None,
    ) -> None:
        self.run_updates = run_updates
        self.settings = RangeTestSettings(start_lr, end_lr, num_updates, mode, loss, num_epochs)
        self._applied = 0
        self._user_arguments: dict[str, Any] = {}

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.global_step:
            raise UsageError("A range test starts from a run's first update, and cannot resume from a checkpoint.")
        require_lambda_scheduler(kwargs["lr_scheduler"], "RangeTestCallback")
        self._optimizer = kwargs["optimizer"]
        keep_small_steps(self._optimizer)
        if not peak_of(self._optimizer):
            set_peak(self._optimizer, 1.0)
        self._pretrained = is_trained(kwargs["model"])
        self._has_scaled_start = has_scaled_start(kwargs["model"])
        self._run_updates = self.run_updates or state.max_steps
        per_epoch = count_epoch_updates(kwargs["train_dataloader"], args.gradient_accumulation_steps)
        profile = PROFILES[kind_of(self._optimizer)]
        updates = self.settings.length(self._run_updates, per_epoch, profile)
        if updates > state.max_steps and (self.settings.num_updates or self.settings.num_epochs):
            raise UsageError(f"The range test takes {updates} updates, but the run has only {state.max_steps}.")
        self.ramp = self.settings.fit(min(updates, state.max_steps), profile, self._pretrained)
        self._rates: list[float] = []
        self._losses: list[float] = []
        self._recent_losses: list[float] = []
        self._applied = 0
        self.result = None
        # An exception skips on_train_end, so values put aside by an earlier call are still the user's.
        self._user_arguments = self._user_arguments or {name: getattr(args, name) for name in QUIET_ARGUMENTS}
        _set_arguments(args, QUIET_ARGUMENTS)

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        share = self.ramp.rate(self._applied) / peak_of(self._optimizer)
        set_schedule(kwargs["lr_scheduler"], lambda step: share)
        self._scale = self._loss_scale()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # Fused optimizers hide an update that fp16 skipped, but the scaler lowers its scale.
        self._skipped = self._loss_scale() < self._scale
        self._applied += not self._skipped
        # Logged losses are gathered from all processes, so that all see one curve and stop together.
        control.should_log = True
        control.should_evaluate = self.ramp.loss != "train" and self._ends_point
        state.best_metric = None  # Early stopping then never counts the rise against the run.

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        control.should_evaluate &= args.eval_strategy != "epoch" or self._awaits_evaluation

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, logs: Any = None, **_: Any
    ) -> None:
        if "loss" not in logs or self.result is not None:
            return
        if not math.isfinite(logs["loss"]):
            control.should_evaluate = False
            self._record(logs["loss"], control)
        elif self.ramp.loss == "train" and not self._skipped:
            self._recent_losses.append(logs["loss"])
            if self._ends_point:
                self._record(fmean(self._recent_losses), control)

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, metrics: Any = None, **_: Any
    ) -> None:
        if self._awaits_evaluation:  # Of several validation sets, the first one counts.
            losses = [value for end in ("_nll", "_loss") for name, value in metrics.items() if name.endswith(end)]
            if not losses:
                raise UsageError("The evaluation gave no loss. Give the validation set labels, or use loss='train'.")
            self._record(losses[0], control)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        _set_arguments(args, self._user_arguments)
        self._user_arguments = {}
        kind = kind_of(self._optimizer)
        curve = Curve(
            self._rates, self._losses, self.ramp.loss, kind, state.global_step, self._pretrained, self._has_scaled_start
        )
        self.result = RangeTestResult.read(curve, self._run_updates, self.rise_updates, self.limits)
        if state.is_world_process_zero:
            self.result.report(args.report_to)

    @property
    def _awaits_evaluation(self) -> bool:
        is_running = self._applied > 0 and self.result is None
        return is_running and self.ramp.loss != "train" and len(self._rates) < self._applied // self.ramp.interval

    @property
    def _ends_point(self) -> bool:
        return not self._skipped and self._applied % self.ramp.interval == 0

    def _record(self, loss: float, control: TrainerControl) -> None:
        self._rates.append(self.ramp.rate(max(self._applied - 1, 0)))
        self._losses.append(loss)
        self._recent_losses = []
        if self._applied >= self.ramp.updates or has_diverged(self._losses, self.ramp.loss):
            control.should_training_stop = True

    def _loss_scale(self) -> float:
        scaler = getattr(self._optimizer, "scaler", None)
        return 1.0 if scaler is None else scaler.get_scale()


def _set_arguments(args: TrainingArguments, values: dict[str, Any]) -> None:
    """A callback cannot give its Trainer a copy of the arguments, so it changes them and later puts them back."""
    for name, value in values.items():
        setattr(args, name, value)
