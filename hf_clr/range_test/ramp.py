"""How a range test raises the rate, and for how long."""

import math
from dataclasses import dataclass, replace

from ..config.declaring import COUNT, POSITIVE, check_settings, setting
from ..errors import UsageError
from ..optim.cycle import epochs_to_updates
from ..optim.spec import OptimizerProfile
from ..optim.table import PROFILES

RUN_SHARE = 0.15
MIN_UPDATES = 100
SHORT_RUN = 900
# A validation curve needs no more points than this, and each costs an evaluation.
VALIDATION_POINTS = 30

_PRETRAINED_START_SHARE = 0.1


@dataclass(frozen=True)
class RangeTestSettings:
    """How the range test raises the rate."""

    start_lr: float | None = setting(
        None, "The learning rate at which the test starts. The default depends on the optimizer.", POSITIVE
    )
    end_lr: float | None = setting(
        None,
        "The learning rate at which the test ends, unless the loss diverges sooner. The default depends on the "
        "optimizer.",
        POSITIVE,
    )
    num_updates: int | None = setting(
        None,
        "The length of the test, in updates. The default is 15% of the training run, but at least 100 and at most "
        "250. With Muon, the default is 90, or 60 for a run of up to 900 updates.",
        COUNT,
    )
    mode: str | None = setting(
        None,
        "How the learning rate rises: exponential or linear. The default is exponential, or linear with num_epochs.",
        ("exponential", "linear"),
    )
    loss: str | None = setting(
        None,
        "Which loss the test reads: train, validation or sample. With sample, it is the loss on a fixed sample of the "
        "training rows. The default is sample for an untrained translation model, validation for any other model, and "
        "train if there is no validation set. With num_epochs, the default is validation.",
        ("train", "validation", "sample"),
    )
    num_epochs: int | None = setting(
        None,
        "Run the test for this many epochs, as the paper does. The learning rate rises by an equal step after each "
        "epoch, and the validation loss is read.",
        COUNT,
    )

    def __post_init__(self) -> None:
        check_settings(self)
        if self.start_lr and self.end_lr and self.start_lr >= self.end_lr:
            raise UsageError(f"start_lr ({self.start_lr:g}) must be below end_lr ({self.end_lr:g}).")
        if self.num_epochs and self.num_updates:
            raise UsageError("num_updates and num_epochs each size the range test: give only one.")

    @property
    def reads_validation(self) -> bool:
        return self.loss in ("validation", "sample") or (self.loss is None and self.num_epochs is not None)

    def length(
        self, run_updates: int, updates_per_epoch: int | None, profile: OptimizerProfile = PROFILES["adam"]
    ) -> int:
        """The most updates that the sweep takes, before a run of this length."""
        if self.num_epochs:
            return int(epochs_to_updates("A range test in epochs", self.num_epochs, updates_per_epoch))
        most = profile.most_before_a_short_run if run_updates <= SHORT_RUN else profile.most_updates
        return int(self.num_updates or min(max(RUN_SHARE * run_updates, MIN_UPDATES), most))

    def interval(self, updates: int) -> int:
        """The updates from one reading of the loss to the next."""
        if self.num_epochs:
            return updates // self.num_epochs
        return max(updates // VALIDATION_POINTS, 1) if self.reads_validation else 1

    def fit(self, updates: int, profile: OptimizerProfile, pretrained: bool) -> "Ramp":
        """Spread the rates over this many updates."""
        start = profile.start_lr * (_PRETRAINED_START_SHARE if pretrained else 1)
        end = profile.end_lr
        bounds = replace(self, start_lr=self.start_lr or start, end_lr=self.end_lr or end)
        assert bounds.start_lr and bounds.end_lr
        loss = self.loss or ("validation" if self.reads_validation else "train")
        mode = self.mode or ("linear" if self.num_epochs else "exponential")
        interval = self.interval(updates)
        return Ramp(bounds.start_lr, bounds.end_lr, updates // interval, interval, mode, loss, bool(self.num_epochs))


@dataclass(frozen=True)
class Ramp:
    """A rising rate, whose loss is read `points` times, every `interval` updates. A staircase rises only in between."""

    start_lr: float
    end_lr: float
    points: int
    interval: int
    mode: str
    loss: str
    is_staircase: bool

    @property
    def updates(self) -> int:
        return self.points * self.interval

    def rate(self, update: int) -> float:
        tread = self.interval if self.is_staircase else 1
        share = min(update // tread / max(self.updates // tread - 1, 1), 1.0)
        if self.mode == "linear":
            return self.start_lr + (self.end_lr - self.start_lr) * share
        return self.start_lr * math.pow(self.end_lr / self.start_lr, share)
