"""How a range test raises the rate, and for how long."""

import math
from dataclasses import dataclass, replace

from ..errors import UsageError, require_positive, unknown_name
from ..schedules.sizing import epochs_to_updates

MODES = ("exponential", "linear")
LOSSES = ("train", "validation")

RUN_SHARE = 0.15
MIN_UPDATES = 100
# A slower sweep stalls at a higher rate, while a longer run wants no higher peak.
MAX_UPDATES = 250
# A validation curve needs no more points than this, and each costs an evaluation.
VALIDATION_POINTS = 30

# Adam's rate is the size of a step. SGD's multiplies the gradient, and with tight clipping it must be huge.
_ADAPTIVE_RANGE, _SGD_RANGE = (1e-5, 1e-1), (1e-3, 1e3)
_PRETRAINED_START_SHARE = 0.1


@dataclass(frozen=True)
class Sweep:
    """The settings of a range test. Those left as None are filled in from the run, by `fit`.

    Args:
        start_lr: The first rate. By default 1e-5, or 1e-3 for SGD; for a pretrained model, a tenth of that.
        end_lr: The last rate, unless the loss diverges first. By default 0.1, or 1,000 for SGD.
        num_updates: The sweep's length. By default 15% of the run, from 100 to 250 updates.
        mode: `exponential` or `linear`.
        loss: `train`, or `validation` to evaluate as the rate rises.
        num_epochs: The paper's protocol, in place of the three above: the rate rises linearly, once an epoch for this
            many epochs, and each epoch ends with the validation loss.
    """

    start_lr: float | None = None
    end_lr: float | None = None
    num_updates: int | None = None
    mode: str | None = None
    loss: str | None = None
    num_epochs: int | None = None

    def __post_init__(self) -> None:
        require_positive(
            start_lr=self.start_lr, end_lr=self.end_lr, num_updates=self.num_updates, num_epochs=self.num_epochs
        )
        for kind, value, known in (("range test mode", self.mode, MODES), ("range test loss", self.loss, LOSSES)):
            if value not in (None, *known):
                raise unknown_name(kind, value, known)
        if self.start_lr and self.end_lr and self.start_lr >= self.end_lr:
            raise UsageError(f"start_lr ({self.start_lr:g}) must be below end_lr ({self.end_lr:g}).")
        if self.num_epochs and self.num_updates:
            raise UsageError("num_updates and num_epochs each size the range test: give only one.")

    @property
    def reads_validation(self) -> bool:
        return self.loss == "validation" or (self.loss is None and self.num_epochs is not None)

    def length(self, run_updates: int, updates_per_epoch: int | None) -> int:
        """The most updates that the sweep takes, before a run of this length."""
        if self.num_epochs:
            return int(epochs_to_updates("A range test in epochs", self.num_epochs, updates_per_epoch))
        return int(self.num_updates or min(max(RUN_SHARE * run_updates, MIN_UPDATES), MAX_UPDATES))

    def hold(self, updates: int) -> int:
        """The updates from one reading of the loss to the next."""
        if self.num_epochs:
            return updates // self.num_epochs
        return max(updates // VALIDATION_POINTS, 1) if self.reads_validation else 1

    def fit(self, updates: int, adaptive: bool, pretrained: bool) -> "Ramp":
        """Spread the rates over this many updates, for an optimizer that is adaptive (as Adam is) or not."""
        start, end = _ADAPTIVE_RANGE if adaptive else _SGD_RANGE
        start *= _PRETRAINED_START_SHARE if pretrained else 1
        bounds = replace(self, start_lr=self.start_lr or start, end_lr=self.end_lr or end)
        assert bounds.start_lr and bounds.end_lr
        loss = "validation" if self.reads_validation else "train"
        mode, hold = self.mode or ("linear" if self.num_epochs else "exponential"), self.hold(updates)
        return Ramp(bounds.start_lr, bounds.end_lr, updates // hold, hold, mode, loss, bool(self.num_epochs))


@dataclass(frozen=True)
class Ramp:
    """A rising rate, whose loss is read `points` times, every `hold` updates. A staircase rises only in between."""

    start_lr: float
    end_lr: float
    points: int
    hold: int
    mode: str
    loss: str
    is_staircase: bool

    @property
    def updates(self) -> int:
        return self.points * self.hold

    def rate(self, update: int) -> float:
        tread = self.hold if self.is_staircase else 1
        share = min(update // tread / max(self.updates // tread - 1, 1), 1.0)
        if self.mode == "linear":
            return self.start_lr + (self.end_lr - self.start_lr) * share
        return self.start_lr * math.pow(self.end_lr / self.start_lr, share)
