"""A cyclical schedule for a Trainer that is not ours."""

from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..errors import UsageError
from ..optimizers.full_precision import keep_small_steps
from .scheduler import cycle_factor, peak_of, require_lambda_scheduler, set_peak, set_schedule
from .sizing import CycleSettings, count_epoch_updates


class CyclicalLRCallback(TrainerCallback):
    """Give any Trainer a cyclical schedule, in place of the one that its `lr_scheduler_type` names.

    The peak is the Trainer's `learning_rate`, and `full_cosine` warms up for its `warmup_steps`. Give at most one of
    the three sizes. With none, one cycle spans the run.

    Args:
        name: `triangular`, `sine` or `full_cosine`.
        base_lr: The floor, by default a hundredth of the peak.
        step_size: Half a cycle, in updates.
        step_size_epochs: Half a cycle, in epochs.
        num_cycles: Whole cycles to fit to the run.
        rise_fraction: The share of a cycle spent rising.
        shrink: What the peak is multiplied by after each cycle.
        shrink_base: Shrink the floor too.

    Example:
        ```python
        Trainer(model, args, train_dataset=train, callbacks=[CyclicalLRCallback("triangular", num_cycles=2)]).train()
        ```
    """

    def __init__(
        self,
        name: str = "triangular",
        *,
        base_lr: float | None = None,
        step_size: float | None = None,
        step_size_epochs: float | None = None,
        num_cycles: int | None = None,
        rise_fraction: float = 0.5,
        shrink: float = 1.0,
        shrink_base: bool = False,
    ) -> None:
        self.settings = CycleSettings(name, step_size, step_size_epochs, num_cycles, rise_fraction, shrink, shrink_base)
        self.base_lr = base_lr
        self._last_learning_rate: float | None = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        scheduler, optimizer = (
            require_lambda_scheduler(kwargs["lr_scheduler"], "CyclicalLRCallback"),
            kwargs["optimizer"],
        )
        require_scheduled(optimizer, scheduler)
        keep_small_steps(optimizer)
        # A Trainer keeps its optimizer from one train() to the next, and with it the old peak.
        if self._last_learning_rate not in (None, args.learning_rate):
            set_peak(optimizer, args.learning_rate)
        self._last_learning_rate = args.learning_rate
        if state.global_step == 0:
            scheduler.last_epoch = 0

        updates_per_epoch = count_epoch_updates(kwargs["train_dataloader"], args.gradient_accumulation_steps)
        cycle = self.settings.fit(state.max_steps, updates_per_epoch, args.get_warmup_steps(state.max_steps))
        set_schedule(scheduler, cycle_factor(cycle, self.base_lr, peak_of(optimizer)))


def require_scheduled(optimizer: Any, scheduler: Any) -> None:
    """Refuse a scheduler of another optimizer, whose rates would be logged and never applied."""
    driven = getattr(scheduler, "optimizer", optimizer)
    if optimizer is None or driven.param_groups[0]["params"] is not optimizer.param_groups[0]["params"]:
        raise UsageError("The scheduler in `optimizers` drives another optimizer. Pass both: (optimizer, scheduler).")
