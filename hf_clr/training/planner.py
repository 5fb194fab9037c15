"""From the arguments to a plan, between bounds that are given or searched, and from the plan to a scheduler."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import transformers
from torch.optim.lr_scheduler import LambdaLR

from .._upstream import adopt_scheduler, owns_scheduler, replaced_arguments
from ..errors import UsageError
from ..files import write_json
from ..range_test.result import RANGE_TEST_FILE, RangeTestResult
from ..range_test.search import find_learning_rate
from ..schedules.callback import CyclicalLRCallback, require_scheduled
from ..schedules.cycle import DEFAULT_BASE_SHARE, Cycle, resolve_base
from ..schedules.scheduler import cycle_factor, cyclical_scheduler, peak_of, set_peak, set_schedule
from ..schedules.sizing import warmup_updates
from .deadline import OPEN_ENDED, Deadline, show_length
from .plan import Plan, Rewind


class Planner:
    """Plans each `train()` afresh."""

    plan: Plan | None = None
    range_test: RangeTestResult | None = None
    updates_per_epoch: int | None = None
    deadline: Deadline | None = None
    _stored: Plan | None = None
    _rewinds: tuple[Rewind, ...] = ()
    _rate_in_optimizer: float | None = None

    def begin(self, trainer: Any, checkpoint: Path | None, first: tuple[Rewind, ...] = ()) -> None:
        """`first` are the rewinds that a run has before its first update."""
        if self._rewinds and trainer.optimizer is not None:  # A kept optimizer would start from the lowered peak.
            set_peak(trainer.optimizer, self._rewinds[0].old_max_lr)
        stored = self._stored = Plan.load(checkpoint) if checkpoint else None
        self._rewinds = stored.rewinds if stored else first

    @contextmanager
    def keeping_deadline(self, trainer: Any, checkpoint: Path | None) -> Iterator[None]:
        minutes = trainer.args.max_minutes
        self.deadline = deadline = minutes and Deadline(minutes, checkpoint)
        if not deadline:
            yield
            return
        trainer.add_callback(deadline)
        try:
            with replaced_arguments(trainer, max_steps=OPEN_ENDED):
                yield
        finally:
            trainer.remove_callback(deadline)

    def find_peak(self, trainer: Any, checkpoint: Path | None) -> float:
        """Search, unless the checkpoint or the trainer has the result of an earlier search."""
        args = trainer.args
        if args.learning_rate is not None:  # Set since the arguments were checked, as by a hyperparameter search.
            raise UsageError("auto_find_lr searches for learning_rate: give one or the other.")
        if checkpoint is not None:
            if not (checkpoint / RANGE_TEST_FILE).is_file():
                raise UsageError(f"{checkpoint} holds no range test. Give learning_rate in place of auto_find_lr.")
            found = RangeTestResult.load(checkpoint)
        else:
            if args.is_cyclical:  # A cycle that does not fit the run is refused before the search, not after.
                self._fit_cycle(args, trainer.set_initial_training_values(args, trainer.get_train_dataloader())[-1])
            found = trainer.stored_range_test or self.search(trainer)
            if args.should_save:
                found.save(trainer.run_folder())
            if not found.confident:
                warnings.warn(f"Training with cautious bounds. {found.advice}", stacklevel=2)
        self.range_test = found
        if args.is_cyclical and (args.base_lr or 0) > found.max_lr:
            raise UsageError(
                f"base_lr ({args.base_lr:g}) is above the peak that the range test found ({found.max_lr:g}). "
                f"Leave it out, or try {found.max_lr * DEFAULT_BASE_SHARE:.1g}."
            )
        return found.max_lr

    def update_optimizer(self, trainer: Any) -> None:
        """A kept optimizer takes a rate that has changed or was searched. One that was passed in brings its own."""
        args, optimizer = trainer.args, trainer.optimizer
        if optimizer is not None and owns_scheduler(trainer) and not trainer._is_range_test:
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

    def schedule(self, trainer: Any, optimizer: Any, total_updates: int, stock: Callable[[], Any]) -> Any:
        """Make the plan, and give the trainer its scheduler. `stock` makes the one that the base class would."""
        args, rewinds, paced = trainer.args, self._rewinds, self._stored if self.deadline else None
        total_updates = paced.total_updates if paced else total_updates
        if rewinds:
            set_peak(optimizer, rewinds[-1].max_lr)
        if trainer.lr_scheduler is not None or not args.is_cyclical:
            peak = peak_of(optimizer) if rewinds or args.on_collapse == "rewind" else args.learning_rate
            self.plan = Plan(peak, None, None, total_updates, rewinds)
            if trainer.lr_scheduler is not None or args.warmup_epochs is None:
                return stock()
            warmup = warmup_updates(args, total_updates, self.updates_per_epoch)
            name, settings = transformers.SchedulerType(args.lr_scheduler_type), args.lr_scheduler_kwargs
            return adopt_scheduler(
                trainer, transformers.get_scheduler(name, optimizer, warmup, total_updates, settings)
            )
        peak, cycle = peak_of(optimizer), (paced and paced.cycle) or self._fit_cycle(args, total_updates)
        for rise in filter(None, (rewind.rise_fraction for rewind in rewinds)):
            cycle = replace(cycle, rise_fraction=rise)
        found = self.range_test if args.auto_find_lr and args.base_lr is None and not rewinds else None
        given = min(args.base_lr, peak) if rewinds and args.base_lr else args.base_lr
        base = resolve_base(found.base_lr if found else given, peak)
        self.plan = Plan(peak, base, cycle, total_updates, rewinds)
        return adopt_scheduler(trainer, cyclical_scheduler(cycle, optimizer, base))

    def reapply(self, optimizer: Any, scheduler: Any) -> None:
        """A checkpoint brought back its peak, but the floor and the shape are the plan's, so the peak is too."""
        if self.plan and (self.plan.cycle or self.plan.rewinds):
            set_peak(optimizer, self.plan.max_lr)
            if isinstance(scheduler, LambdaLR):
                set_schedule(scheduler, scheduler.lr_lambdas[0])

    def catch_up(self, trainer: Any) -> None:
        """Trainer holds the scheduler back when fp16 skips an update, which would move the troughs."""
        if self.plan and self.plan.cycle and trainer.accelerator.scaler is not None:
            scheduler = trainer.lr_scheduler
            if scheduler.last_epoch < trainer.state.global_step:
                scheduler.last_epoch = trainer.state.global_step
                set_schedule(scheduler, scheduler.lr_lambdas[0])

    def follow_deadline(self, trainer: Any) -> None:
        if self.deadline is None or self.plan is None:
            return
        if total := self.deadline.refit(trainer):
            cycle = self.plan.cycle and self.plan.cycle.ending_at(total, trainer.state.global_step)
            self.plan = replace(self.plan, total_updates=total, cycle=cycle)
            if cycle:
                set_schedule(trainer.lr_scheduler, cycle_factor(cycle, self.plan.base_lr, self.plan.max_lr))
        show_length(trainer, self.plan.total_updates)

    def save_to(self, checkpoint: Path, args: Any) -> None:
        if self.plan and args.should_save:
            self.plan.save(checkpoint)
            if self.range_test:
                write_json(checkpoint / RANGE_TEST_FILE, self.range_test.to_dict())

    def search(self, trainer: Any) -> RangeTestResult:
        """For a run of the planned length, which under a deadline is timed first."""
        length = {"max_steps": self.deadline.affordable_updates(trainer)} if self.deadline else {}
        with replaced_arguments(trainer, **length):
            return find_learning_rate(trainer)

    def _fit_cycle(self, args: Any, total_updates: int) -> Cycle:
        if self.deadline:  # On a scale of its own, from 0 to 1.
            return replace(args.cycle_settings().fit(1, None), pace=((0, 0.0), (total_updates, 1.0)))
        warmup = warmup_updates(args, total_updates, self.updates_per_epoch)
        return args.cycle_settings().fit(total_updates, self.updates_per_epoch, warmup)


def require_one_schedule(trainer: Any) -> None:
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
