"""The cyclical schedules as pure functions of the update count, and a cycle's size in updates."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Any

from ..config.declaring import SHARE
from ..errors import UsageError, require_positive, unknown_name

SHAPES = ("triangular", "sine", "full_cosine")
DEFAULT_BASE_SHARE = 0.01

# Whole cycles fitted to a run have fractional lengths, and rounding must not move a trough past its update.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Cycle:
    """A rate that swings between a base and a peak (Smith 2017; for translation, Wang et al. 2022).

    After `t` finished updates, in cycle `c = floor(t / (2 * step_size))`, the rate is `lo + (hi - lo) * height`,
    where `hi = peak * shrink**c` and `lo = base` (or `base * shrink**c` with `shrink_base`). The height goes from 0
    to 1 and back: in straight lines for `triangular`, as a squared sine for `sine`. `full_cosine` is that sine entered
    at its top, after a linear warm-up from zero, so its `c` goes up at each trough. Once `hi < lo` the rate stays at
    `lo`.
    With `hold_fraction` the top is cut flat: the height is divided by `1 - hold_fraction`, and stops at 1.

    >>> cycle = Cycle("triangular", step_size=2, shrink=0.5)
    >>> [cycle.rate(t, base=1.0, peak=9.0) for t in range(9)]
    [1.0, 5.0, 9.0, 5.0, 1.0, 2.75, 4.5, 2.75, 1.0]
    """

    shape: str
    step_size: float
    shrink: float = 1.0
    shrink_base: bool = False
    rise_fraction: float = 0.5
    warmup_steps: int = 0
    # Under a deadline, pairs of an update and its place on the formula's own scale. Places run evenly in between.
    pace: tuple[tuple[int, float], ...] = ()
    hold_fraction: float = 0.0

    def __post_init__(self) -> None:
        if self.shape not in SHAPES:
            raise unknown_name("cyclical schedule", self.shape, SHAPES)
        require_positive(step_size=self.step_size, shrink=self.shrink, rise_fraction=self.rise_fraction)
        if self.shrink > 1:
            raise UsageError(f"shrink multiplies the peak after each cycle and is at most 1, not {self.shrink}.")
        if self.rise_fraction >= 1:
            raise UsageError(f"rise_fraction is a share of the cycle and must be below 1, not {self.rise_fraction}.")
        SHARE.check("hold_fraction", self.hold_fraction)
        if self.warmup_steps < 0:
            raise UsageError(f"warmup_steps cannot be negative, but is {self.warmup_steps}.")
        if self.warmup_steps and self.shape != "full_cosine":
            raise UsageError(
                f"{self.shape} takes no warmup_steps: it warms up by rising from base_lr. "
                "Set rise_fraction to change how long that takes."
            )

    @property
    def first_rise(self) -> float:
        """The updates before the first peak."""
        rise = 2 * self.step_size * self.rise_fraction * (1 - self.hold_fraction)
        return self.warmup_steps if self.shape == "full_cosine" else rise

    def rate(self, step: int, base: float, peak: float) -> float:
        """The rate of the update that follows `step` finished ones."""
        if step < self.warmup_steps:
            return peak * step / self.warmup_steps
        index, phase = self._locate(step)
        rise = self.rise_fraction
        height = phase / rise if phase < rise else (1 - phase) / (1 - rise)
        height = min(height / (1 - self.hold_fraction), 1)
        if self.shape != "triangular":
            height = math.sin(math.pi / 2 * height) ** 2
        scale = self.shrink**index
        low = base * scale if self.shrink_base else base
        return low + max(peak * scale - low, 0.0) * height

    def is_trough(self, step: int) -> bool:
        """Return whether update number `step`, counted from 1, completes a descent."""
        return step > self.warmup_steps and self._locate(step)[0] > self._locate(step - 1)[0]

    def troughs_until(self, step: int) -> int:
        return self._locate(step)[0] if step > self.warmup_steps else 0

    def ending_at(self, total: int, step: int) -> "Cycle":
        """The same rates until `step`, with the rest stretched or squeezed to end at update `total`."""
        past = (point for point in self.pace if point[0] < step)
        return replace(self, pace=(*past, (step, self._place(step)), (total, self.pace[-1][1])))

    def _place(self, step: int) -> float:
        if not self.pace:
            return step
        index = min(bisect_right(self.pace, (step, math.inf)), len(self.pace) - 1)
        (start, first), (end, last) = self.pace[index - 1 : index + 1]
        return first + (last - first) * (step - start) / (end - start)

    def _locate(self, step: int) -> tuple[int, float]:
        """The cycle's number, and the share of it that has passed. Cycles run from trough to trough."""
        cycles = (self._place(step) - self.warmup_steps) / (2 * self.step_size)
        if self.shape == "full_cosine":
            cycles += self.rise_fraction
        index = math.floor(cycles + _ROUNDING)
        return index, max(cycles - index, 0.0)


def resolve_base(base_lr: float | None, peak: float) -> float:
    """The base that goes with `peak`: the given one, checked, or else the default."""
    require_positive(learning_rate=peak)
    if base_lr is None:
        return peak * DEFAULT_BASE_SHARE
    if not base_lr >= 0:
        raise UsageError(f"base_lr must be zero or more, not {base_lr}.")
    if base_lr > peak:
        raise UsageError(f"base_lr ({base_lr:g}) is above the peak, learning_rate ({peak:g}).")
    return base_lr


@dataclass(frozen=True)
class CycleSettings:
    """A cycle as the user describes it, checked before the run's length is known."""

    shape: str
    step_size: float | None = None
    step_size_epochs: float | None = None
    num_cycles: float | None = None
    rise_fraction: float = 0.5
    shrink: float = 1.0
    shrink_base: bool = False
    hold_fraction: float = 0.0

    def __post_init__(self) -> None:
        sizes = {"step_size": self.step_size, "step_size_epochs": self.step_size_epochs, "num_cycles": self.num_cycles}
        require_positive(**sizes)
        given = [name for name, size in sizes.items() if size is not None]
        if len(given) > 1:
            raise UsageError(f"{' and '.join(given)} each size the cycle: give only one.")
        if self.num_cycles is not None and self.num_cycles != int(self.num_cycles):
            raise UsageError(f"num_cycles counts whole cycles, not {self.num_cycles}. Use step_size for a part of one.")
        self.check_warmup(0)

    def check_warmup(self, warmup_steps: float) -> None:
        """Raise now whatever a cycle with this warm-up would raise at any size."""
        self._cycle(1, math.ceil(warmup_steps))

    def fit(self, total_updates: int | None, updates_per_epoch: int | None, warmup_steps: int = 0) -> Cycle:
        """Size the cycle for a run. With no size given, one cycle ends at the run's last update."""
        if self.step_size is not None:
            return self._cycle(self.step_size, warmup_steps)
        if self.step_size_epochs is not None:
            step_size = epochs_to_updates("step_size_epochs", self.step_size_epochs, updates_per_epoch)
            return self._cycle(step_size, warmup_steps)
        if total_updates is None:
            raise UsageError("Give step_size, or num_training_steps so that whole cycles can be fitted to the run.")
        require_positive(num_training_steps=total_updates)
        if warmup_steps >= total_updates:
            raise UsageError(f"The warm-up ({warmup_steps} updates) leaves nothing of the run ({total_updates}).")
        cycles = self.num_cycles or 1
        if self.shape == "full_cosine":
            cycles -= self.rise_fraction  # It starts at the top, so its first rise is missing.
        return self._cycle((total_updates - warmup_steps) / (2 * cycles), warmup_steps)

    def _cycle(self, step_size: float, warmup_steps: int) -> Cycle:
        form = self.shrink, self.shrink_base, self.rise_fraction, warmup_steps
        return Cycle(self.shape, step_size, *form, hold_fraction=self.hold_fraction)


def epochs_to_updates(name: str, epochs: float, updates_per_epoch: int | None) -> float:
    if updates_per_epoch is None:
        raise UsageError(f"{name} needs a training set with a length. With streamed data, count in updates instead.")
    return epochs * updates_per_epoch


def warmup_updates(args: Any, total_updates: int, updates_per_epoch: int | None) -> int:
    """The warm-up that any Trainer's arguments ask for. A cycle that rises from its base ignores `warmup_epochs`."""
    if getattr(args, "warmup_epochs", None) is None or args.lr_scheduler_type in ("triangular", "sine"):
        return args.get_warmup_steps(total_updates)
    return round(epochs_to_updates("warmup_epochs", args.warmup_epochs, updates_per_epoch))


def count_epoch_updates(loader: object, accumulation_steps: int) -> int | None:
    """The updates in one epoch of a prepared loader, or None for a stream."""
    try:
        return math.ceil(len(loader) / accumulation_steps)  # type: ignore[arg-type]
    except TypeError:
        return None
