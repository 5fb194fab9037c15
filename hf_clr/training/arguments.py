"""The stock training arguments, with schedules, token batches, the range test and averaging added."""

import json
import os
import warnings
from dataclasses import dataclass, fields
from enum import Enum

from transformers import SchedulerType, Seq2SeqTrainingArguments, TrainingArguments

from ..errors import UsageError, require_positive, unknown_name
from ..schedules.cycle import SHAPES, resolve_base
from ..schedules.sizing import CyclePlan
from ..settings import setting
from .averaging.rules import DEFAULT_PATIENCE, METHODS, check_patience, check_schedule

STOCK_LEARNING_RATE = 5e-5

# Trainer reads `.value` from this argument, and a hyperparameter search casts new values to its type.
ScheduleName = Enum(  # type: ignore[misc]
    "ScheduleName", {name.upper(): name for name in [*SHAPES, *(stock.value for stock in SchedulerType)]}, type=str
)

_CYCLE_SETTINGS = [field.name for field in fields(CyclePlan) if field.name != "shape"]
_SCHEDULE_SETTINGS = ["base_lr", *_CYCLE_SETTINGS]
_LOWER_IS_BETTER = ("nll", "perplexity")


@dataclass
class CLRTrainingArguments(TrainingArguments):
    """`TrainingArguments` for `CLRTrainer`. Each field's help text is its documentation."""

    lr_scheduler_type: str = setting("linear", "triangular, sine, full_cosine, or any stock schedule.")
    learning_rate: float | None = setting(None, "The peak rate. Unset, it is searched under auto_find_lr, else 5e-5.")
    base_lr: float | None = setting(None, "A cycle's floor. Unset, it is searched or a hundredth of the peak.")
    step_size: float | None = setting(None, "Half a cycle, in updates.")
    step_size_epochs: float | None = setting(None, "Half a cycle, in epochs.")
    num_cycles: int | None = setting(None, "Whole cycles to fit to the run. With no size given, one.")
    rise_fraction: float | None = setting(None, "The share of a cycle spent rising. Unset, 0.5.")
    shrink: float | None = setting(None, "What the peak is multiplied by after each cycle. Unset, 1.")
    shrink_base: bool | None = setting(None, "Shrink the floor with the peak.")
    warmup_epochs: float | None = setting(None, "The warm-up in epochs. Schedules with no warm-up pass over it.")
    max_tokens: int | None = setting(None, "The budget of one batch on one device: rows times the longest side.")
    auto_find_lr: bool = setting(False, "Run a range test, then train with the bounds that it finds.")
    early_stopping_patience: int | None = setting(
        None, "Stop after this many troughs (with a stock schedule, evaluations) without a better metric."
    )
    fast_path: bool = setting(True, "Compute stock Marian's loss on real tokens only, with the tuned kernels.")
    # The stock filter hides divergence, and makes every step wait for the device.
    logging_nan_inf_filter: bool = setting(False, "Log a loss that is not finite as the recent mean, and train on.")
    weight_averaging: str = setting("none", "none, nt_asgd (every update, once validation stalls) or cycle_ends.")
    averaging_patience: int | None = setting(None, "The latest evaluations that nt_asgd passes over. Unset, 5.")

    def __post_init__(self) -> None:
        schedule = self._parse_schedule_name()
        self._settle_rates()
        require_positive(max_tokens=self.max_tokens, early_stopping_patience=self.early_stopping_patience)
        if self.early_stopping_patience and self.metric_for_best_model is None:
            self.metric_for_best_model = "loss"
        if self.greater_is_better is None and (self.metric_for_best_model or "").endswith(_LOWER_IS_BETTER):
            self.greater_is_better = False
        # Our trainers always save on SIGTERM, and at a point that resumes exactly.
        self.enable_jit_checkpoint = False
        default_loading = self.accelerator_config is None

        self.lr_scheduler_type = "constant" if schedule in SHAPES else schedule
        super().__post_init__()
        self.lr_scheduler_type = ScheduleName(schedule)  # type: ignore[assignment]

        if default_loading and self.device.type == "cuda" and self.dataloader_pin_memory:
            self.accelerator_config.non_blocking = True
        self._settle_schedule()
        self._check_combinations()
        self._check_averaging()

    @property
    def is_cyclical(self) -> bool:
        return self.lr_scheduler_type in SHAPES

    @property
    def trigger_patience(self) -> int:
        return DEFAULT_PATIENCE if self.averaging_patience is None else self.averaging_patience

    def cycle_plan(self) -> CyclePlan:
        given = {name: getattr(self, name) for name in _CYCLE_SETTINGS if getattr(self, name) is not None}
        return CyclePlan(ScheduleName(self.lr_scheduler_type).value, **given)

    def _parse_schedule_name(self) -> str:
        name = getattr(self.lr_scheduler_type, "value", self.lr_scheduler_type)
        known = [member.value for member in ScheduleName]
        if name not in known:
            raise unknown_name("lr_scheduler_type", name, known)
        return name

    def _settle_rates(self) -> None:
        if self.auto_find_lr and self.learning_rate is not None:
            raise UsageError("auto_find_lr searches for learning_rate: give one or the other.")
        if self.learning_rate is None and not self.auto_find_lr:
            self.learning_rate = STOCK_LEARNING_RATE
        if self.learning_rate != 0:  # Stock schedules accept a rate of zero.
            require_positive(learning_rate=self.learning_rate)

    def _settle_schedule(self) -> None:
        if not self.is_cyclical:
            if unused := [name for name in _SCHEDULE_SETTINGS if getattr(self, name) is not None]:
                schedule = ScheduleName(self.lr_scheduler_type).value
                warnings.warn(f"{schedule} is not cyclical, so it does not use {', '.join(unused)}.", stacklevel=4)
            return
        nested = self.lr_scheduler_kwargs or {}
        for name, value in (json.loads(nested) if isinstance(nested, str) else nested).items():
            if name not in _SCHEDULE_SETTINGS:
                raise unknown_name("key in lr_scheduler_kwargs", name, _SCHEDULE_SETTINGS)
            if getattr(self, name) not in (None, value):
                raise UsageError(f"{name} is {getattr(self, name)}, but {value} in lr_scheduler_kwargs.")
            setattr(self, name, value)
        self.cycle_plan().check_warmup(self.warmup_steps)
        if self.learning_rate is not None:
            resolve_base(self.base_lr, self.learning_rate)
        # A hyperparameter search casts each new value to the type of the old one, and would make 4.5 a 4.
        for name in ("base_lr", "step_size", "step_size_epochs", "shrink"):
            if getattr(self, name) is not None:
                setattr(self, name, float(getattr(self, name)))

    def _check_combinations(self) -> None:
        if self.warmup_epochs is not None:
            if self.warmup_steps:
                raise UsageError("warmup_steps and warmup_epochs each size the warm-up: give only one.")
            if self.warmup_epochs < 0:
                raise UsageError(f"warmup_epochs cannot be negative, but is {self.warmup_epochs}.")
            self.warmup_epochs = float(self.warmup_epochs)
        if self.early_stopping_patience and self.eval_strategy == "no":
            raise UsageError("early_stopping_patience needs evaluations: set eval_strategy to epoch or steps.")
        if self.max_tokens is not None:
            self._check_token_batches()
        launched = int(os.environ.get("WORLD_SIZE", 1))
        if launched != self.world_size:
            raise UsageError(
                f"The launcher started {launched} processes (WORLD_SIZE), but this one sees {self.world_size}. "
                "Without GPUs, set use_cpu."
            )

    def _check_averaging(self) -> None:
        method = self.weight_averaging = self.weight_averaging or "none"
        if method not in ("none", *METHODS):
            raise unknown_name("weight_averaging", method, ("none", *METHODS))
        check_schedule(method, self.is_cyclical)
        if method == "nt_asgd" and self.eval_strategy == "no":
            raise UsageError("nt_asgd needs a validation set, and an eval_strategy of epoch or steps.")
        if self.averaging_patience is not None:
            check_patience("averaging_patience", self.averaging_patience)
            if method != "nt_asgd":
                warnings.warn(f"averaging_patience is for nt_asgd, and weight_averaging is {method}.", stacklevel=4)

    def _check_token_batches(self) -> None:
        loading = self.accelerator_config
        clashes = {
            "train_sampling_strategy": self.train_sampling_strategy not in ("random", "group_by_length"),
            "dataloader_drop_last": self.dataloader_drop_last,
            "split_batches": loading.split_batches,
            "dispatch_batches": loading.dispatch_batches,
            "eval_do_concat_batches": not self.eval_do_concat_batches,
            "eval_use_gather_object": self.eval_use_gather_object,
        }
        if clashing := [name for name, clashes in clashes.items() if clashes]:
            raise UsageError(f"max_tokens makes the batches itself: leave {', '.join(clashing)} at the default.")
        sizes = ("per_device_train_batch_size", "per_device_eval_batch_size")
        if unused := [name for name in sizes if getattr(self, name) != getattr(TrainingArguments, name)]:
            warnings.warn(f"max_tokens sizes the batches, in place of {' and '.join(unused)}.", stacklevel=5)


@dataclass
class CLRSeq2SeqTrainingArguments(CLRTrainingArguments, Seq2SeqTrainingArguments):
    """`Seq2SeqTrainingArguments` for `CLRSeq2SeqTrainer`, with the fields of `CLRTrainingArguments`."""
