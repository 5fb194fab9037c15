"""The schedule that `lr_scheduler_type` names, between bounds that are given or searched."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers

from .._upstream import TrainerHooks, adopt_scheduler, owns_scheduler
from ..errors import UsageError
from ..range_test.result import RANGE_TEST_FILE, RangeTestResult
from ..range_test.search import find_learning_rate
from ..schedules.callback import CyclicalLRCallback, require_scheduled
from ..schedules.cycle import DEFAULT_BASE_SHARE
from ..schedules.scheduler import cycle_of, cyclical_scheduler, peak_of, redirect, set_peak
from ..schedules.sizing import count_epoch_updates, epochs_to_updates
from .arguments import STOCK_LEARNING_RATE


class SchedulingTrainer(TrainerHooks):
    """Builds the scheduler afresh for each `train()`. With `auto_find_lr`, `range_test` holds what was found."""

    range_test: RangeTestResult | None = None
    # Set this to an earlier result for the same run, and auto_find_lr uses it in place of a search.
    stored_range_test: RangeTestResult | None = None
    _updates_per_epoch: int | None = None
    _rate_in_optimizer: float | None = None
    _peak: float

    @contextmanager
    def around_training(self, checkpoint: str | None) -> Iterator[None]:
        self._check_schedule_routes()
        with super().around_training(checkpoint):
            if self.args.auto_find_lr:
                self._settle_bounds(checkpoint)
            yield

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        self._updates_per_epoch = count_epoch_updates(dataloader, args.gradient_accumulation_steps)
        return super().set_initial_training_values(args, dataloader)

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        rate = self.args.learning_rate
        if self.optimizer is not None and owns_scheduler(self):
            # A kept optimizer takes a rate that has changed or was searched. One passed in brings its own.
            if self.args.auto_find_lr or self._rate_in_optimizer not in (None, rate):
                set_peak(self.optimizer, rate)
            elif self._rate_in_optimizer is None and rate not in (STOCK_LEARNING_RATE, peak_of(self.optimizer)):
                own = peak_of(self.optimizer)
                warnings.warn(
                    f"The optimizer's own rate ({own:g}) is used, not learning_rate ({rate:g}).", stacklevel=2
                )
        self._rate_in_optimizer = rate
        return super().create_optimizer(*args, **kwargs)

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if self.lr_scheduler is None:
            optimizer = self.optimizer if optimizer is None else optimizer
            self._peak = peak_of(optimizer)
            if self.args.is_cyclical:
                cycle = self._fit_cycle(num_training_steps)
                scheduler = cyclical_scheduler(cycle, optimizer, self.base_lr)
            else:
                scheduler = transformers.get_scheduler(
                    getattr(self.args.lr_scheduler_type, "value", self.args.lr_scheduler_type),
                    optimizer,
                    self._warmup_steps(num_training_steps),
                    num_training_steps,
                    self.args.lr_scheduler_kwargs,
                )
            adopt_scheduler(self, scheduler)
        return self.lr_scheduler

    def after_loading_scheduler(self) -> None:
        # The floor and the shape come from the current arguments, so the peak must too.
        if owns_scheduler(self) and cycle_of(self.lr_scheduler):
            set_peak(self.optimizer, self._peak)
            redirect(self.lr_scheduler, self.lr_scheduler.lr_lambdas[0])

    def _fit_cycle(self, total_updates: int) -> Any:
        return self.args.cycle_plan().fit(total_updates, self._updates_per_epoch, self._warmup_steps(total_updates))

    def _warmup_steps(self, total_updates: int) -> int:
        if self.args.warmup_epochs is None or self.args.lr_scheduler_type in ("triangular", "sine"):
            return self.args.get_warmup_steps(total_updates)
        return round(epochs_to_updates("warmup_epochs", self.args.warmup_epochs, self._updates_per_epoch))

    @property
    def base_lr(self) -> float | None:
        """The floor that was given or found. None stands for the default."""
        if self.args.base_lr is None and self.args.auto_find_lr and self.range_test:
            return self.range_test.base_lr
        return self.args.base_lr

    def _check_schedule_routes(self) -> None:
        if not owns_scheduler(self):
            require_scheduled(self.optimizer, self.lr_scheduler)
            if self.args.is_cyclical or self.args.auto_find_lr:
                setting = "auto_find_lr" if self.args.auto_find_lr else "lr_scheduler_type"
                raise UsageError(f"The scheduler in `optimizers` would override {setting}. Pass (optimizer, None).")
        deepspeed = self.args.hf_deepspeed_config.config if self.is_deepspeed_enabled else {}
        if self.args.is_cyclical and "scheduler" in deepspeed:
            raise UsageError("The DeepSpeed config's scheduler would override lr_scheduler_type. Remove it.")
        callbacks = self.callback_handler.callbacks
        if self.args.is_cyclical and any(isinstance(callback, CyclicalLRCallback) for callback in callbacks):
            raise UsageError("CyclicalLRCallback and lr_scheduler_type each set a cycle: keep only one.")

    def _settle_bounds(self, checkpoint: str | None) -> None:
        if checkpoint is not None:
            stored = Path(checkpoint, RANGE_TEST_FILE)
            if not stored.is_file():
                raise UsageError(f"{checkpoint} holds no range test. Give learning_rate in place of auto_find_lr.")
            self.range_test = RangeTestResult.load(stored)
        else:
            if self.args.is_cyclical:  # A cycle that does not fit the run is refused before the search, not after.
                self._fit_cycle(self.set_initial_training_values(self.args, self.get_train_dataloader())[-1])
            self.range_test = self.stored_range_test or find_learning_rate(self)
            if self.args.should_save:
                self.range_test.save(self.run_folder())
            if not self.range_test.confident:
                warnings.warn(f"Training with cautious bounds. {self.range_test.doubt}", stacklevel=2)
        self.args.learning_rate = self.range_test.max_lr
        if self.args.is_cyclical and (self.args.base_lr or 0) > self.range_test.max_lr:
            raise UsageError(
                f"base_lr ({self.args.base_lr:g}) is above the peak that the range test found "
                f"({self.range_test.max_lr:g}). Leave it out, or try {self.range_test.max_lr * DEFAULT_BASE_SHARE:.1g}."
            )
