"""From the arguments to a plan, and from the plan to a scheduler."""

import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import transformers
from torch.optim.lr_scheduler import LambdaLR
from transformers import TrainingArguments

from .._upstream import adopt_scheduler, owns_scheduler
from ..errors import UsageError
from ..optim.cycle import Cycle, count_epoch_updates, resolve_base, warmup_updates
from ..optim.scheduler import (
    CyclicalLRCallback,
    cycle_factor,
    cyclical_scheduler,
    peak_of,
    require_scheduled,
    set_peak,
    set_schedule,
)
from ..storage.manifest import PLAN_FILE
from .deadline import Deadline, show_length
from .host import Host, restore
from .schedule_plan import Rewind, SchedulePlan


class Planner:
    """Plans each `train()` afresh."""

    state_file = PLAN_FILE
    plan: SchedulePlan | None = None
    _updates_per_epoch: int | None = None
    _deadline: Deadline | None = None
    _found_base: float | None = None
    _stored: SchedulePlan | None = None
    _rewinds: tuple[Rewind, ...] = ()
    _rate_in_optimizer: float | None = None

    def begin(
        self,
        trainer: Host,
        checkpoint: Path | None,
        deadline: Deadline | None,
        found_base: float | None,
        first: tuple[Rewind, ...],
    ) -> None:
        """`found_base` is a range test's base, and `first` are the rewinds that a run has before its first update."""
        if self._rewinds and trainer.optimizer is not None:  # A kept optimizer would start from the lowered peak.
            set_peak(trainer.optimizer, self._rewinds[0].old_max_lr)
        self._deadline = deadline
        self._found_base = found_base
        self._stored = None
        self._rewinds = first
        restore(self, checkpoint)

    def measure_epoch(self, dataloader: Any, accumulation: int) -> None:
        self._updates_per_epoch = count_epoch_updates(dataloader, accumulation)

    def require_fitting_cycle(self, trainer: Host) -> None:
        """Refuse before a search what would otherwise be refused after it."""
        if trainer.args.is_cyclical:
            self._fit_cycle(trainer.args, trainer.planned_updates())

    def state_dict(self) -> dict[str, Any] | None:
        return asdict(self.plan) if self.plan else None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._stored = SchedulePlan.from_dict(state)
        self._rewinds = self._stored.rewinds

    def update_optimizer(self, trainer: Host) -> None:
        """A kept optimizer takes a rate that has changed or was searched. One that was passed in brings its own."""
        args = trainer.args
        optimizer = trainer.optimizer
        if optimizer is not None and owns_scheduler(trainer):
            if args.auto_find_lr or self._rate_in_optimizer not in (None, args.learning_rate):
                set_peak(optimizer, args.learning_rate)
            elif self._rate_in_optimizer is None and args.learning_rate not in (
                args.stock_learning_rate,
                peak_of(optimizer),
            ):
                own = f"{peak_of(optimizer):g}"
                warnings.warn(
                    f"The optimizer's own rate ({own}) is used, not learning_rate ({args.learning_rate:g}).",
                    stacklevel=2,
                )
        self._rate_in_optimizer = args.learning_rate

    def schedule(self, trainer: Host, optimizer: Any, total_updates: int, stock: Callable[[], Any]) -> Any:
        """Make the plan, and give the trainer its scheduler. `stock` makes the one that the base class would."""
        args = trainer.args
        rewinds = self._rewinds
        paced = self._stored if self._deadline else None
        total_updates = paced.total_updates if paced else total_updates
        if rewinds:
            set_peak(optimizer, rewinds[-1].max_lr)
        if trainer.lr_scheduler is not None or not args.is_cyclical:
            peak = peak_of(optimizer) if rewinds or args.on_collapse == "rewind" else args.learning_rate
            self.plan = SchedulePlan(peak, None, None, total_updates, rewinds)
            if trainer.lr_scheduler is not None or args.warmup_epochs is None:
                return stock()
            warmup = warmup_updates(args, total_updates, self._updates_per_epoch)
            name = transformers.SchedulerType(args.lr_scheduler_type)
            settings = args.lr_scheduler_kwargs
            return adopt_scheduler(
                trainer, transformers.get_scheduler(name, optimizer, warmup, total_updates, settings)
            )
        peak = peak_of(optimizer)
        cycle = (paced and paced.cycle) or self._fit_cycle(args, total_updates)
        for rise in filter(None, (rewind.rise_fraction for rewind in rewinds)):
            cycle = replace(cycle, rise_fraction=rise)
        found = self._found_base if args.base_lr is None and not rewinds else None
        given = min(args.base_lr, peak) if rewinds and args.base_lr else args.base_lr
        base = resolve_base(found or given, peak)
        self.plan = SchedulePlan(peak, base, cycle, total_updates, rewinds)
        return adopt_scheduler(trainer, cyclical_scheduler(cycle, optimizer, base))

    def reapply(self, optimizer: Any, scheduler: Any) -> None:
        """A checkpoint brought back its peak, but the base and the shape are the plan's, so the peak is too."""
        if self.plan and (self.plan.cycle or self.plan.rewinds):
            set_peak(optimizer, self.plan.max_lr)
            if isinstance(scheduler, LambdaLR):
                set_schedule(scheduler, scheduler.lr_lambdas[0])

    def catch_up(self, trainer: Host) -> None:
        """Trainer holds the scheduler back when fp16 skips an update, which would move the troughs."""
        if self.plan and self.plan.cycle and trainer.accelerator.scaler is not None:
            scheduler = trainer.lr_scheduler
            if scheduler.last_epoch < trainer.state.global_step:
                scheduler.last_epoch = trainer.state.global_step
                set_schedule(scheduler, scheduler.lr_lambdas[0])

    def follow_deadline(self, trainer: Host) -> None:
        if self._deadline is None or self.plan is None:
            return
        if total := self._deadline.refit(trainer, self._updates_per_epoch):
            cycle = self.plan.cycle and self.plan.cycle.ending_at(total, trainer.state.global_step)
            self.plan = replace(self.plan, total_updates=total, cycle=cycle)
            if cycle:
                set_schedule(trainer.lr_scheduler, cycle_factor(cycle, self.plan.base_lr, self.plan.max_lr))
        show_length(trainer, self.plan.total_updates)

    def _fit_cycle(self, args: TrainingArguments, total_updates: int) -> Cycle:
        if args.max_minutes:  # On a scale of its own, from 0 to 1.
            return replace(args.cycle_settings().fit(1, None), pace=((0, 0.0), (total_updates, 1.0)))
        warmup = warmup_updates(args, total_updates, self._updates_per_epoch)
        return args.cycle_settings().fit(total_updates, self._updates_per_epoch, warmup)


def require_one_schedule(trainer: Host) -> None:
    """Refuse whatever else would set the rate, and leave the arguments' schedule unused."""
    args = trainer.args
    if not owns_scheduler(trainer):
        require_scheduled(trainer.optimizer, trainer.lr_scheduler)
        if args.is_cyclical or args.auto_find_lr:
            setting = "auto_find_lr" if args.auto_find_lr else "lr_scheduler_type"
            raise UsageError(f"The scheduler in `optimizers` would override {setting}. Pass (optimizer, None).")
    if args.is_cyclical and trainer.is_deepspeed_enabled and "scheduler" in args.hf_deepspeed_config.config:
        raise UsageError("The DeepSpeed config's scheduler would override lr_scheduler_type. Remove it.")
    if args.is_cyclical and any(isinstance(each, CyclicalLRCallback) for each in trainer.callback_handler.callbacks):
        raise UsageError("CyclicalLRCallback and lr_scheduler_type each set a cycle: keep only one.")
