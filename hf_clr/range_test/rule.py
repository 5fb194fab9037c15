"""Read the bounds of the learning rate from a range test's curve. Nothing here trains or draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..schedules.cycle import DEFAULT_BASE_SHARE

_MIN_POINTS = 5
# The width of the smoothing, in decades of rate. One batch's loss is far noisier than a fixed slice's.
_SMOOTHING = {"train": 0.15, "validation": 0.06}
# The loss has first stalled once it falls at under this share of its steepest slope.
_STALL_SLOPE = 0.4
_PEAK_SHARE = 0.5
# The loss has diverged when it is above its start by this share of its start.
_DIVERGED = 0.5
# With no lowest point to go by: Trainer's default for Adam, and the same caution for SGD.
_CAUTIOUS_PEAK = {True: 5e-5, False: 1e-2}


@dataclass(frozen=True)
class Curve:
    """`loss` is train or validation, `adaptive` is False for SGD, and `updates` is what the sweep cost."""

    rates: Sequence[float]
    losses: Sequence[float]
    loss: str = "train"
    adaptive: bool = True
    updates: int = 0
    pretrained: bool = False

    def finite(self) -> tuple[np.ndarray, np.ndarray]:
        """The rates and losses before the first loss that is not finite."""
        end = next((index for index, loss in enumerate(self.losses) if not math.isfinite(loss)), len(self.losses))
        return np.array(self.rates[:end], float), np.array(self.losses[:end], float)

    def smoothed(self) -> np.ndarray:
        """A kernel mean that is centred, so that it does not lag, and capped, so that a blow-up does not leak back."""
        rates, losses = self.finite()
        if len(rates) < _MIN_POINTS:
            return losses
        ceiling = _start(losses) + _DIVERGED * abs(_start(losses))
        decades = np.log10(rates)
        weights = np.exp(-0.5 * ((decades[:, None] - decades) / _SMOOTHING[self.loss]) ** 2)
        return weights @ np.minimum(losses, ceiling) / weights.sum(1)


@dataclass(frozen=True)
class Reading:
    """`doubt` says why the bounds are only cautious ones, and which range to try."""

    base_lr: float
    max_lr: float
    first_stall: float | None = None
    second_stall: float | None = None
    doubt: str | None = None


def has_diverged(losses: Sequence[float], loss: str) -> bool:
    """Whether a sweep can stop. A single bad batch, or a spike that the model recovers from, does not count."""
    if not math.isfinite(losses[-1]):
        return True
    window = 5 if loss == "train" else 2
    if len(losses) < 2 * window:
        return False
    start = _start(losses[:-window])
    return min(losses[-window:]) > start + _DIVERGED * abs(start)


def read_curve(curve: Curve, run_updates: int) -> Reading:
    rates, losses = curve.finite()
    smooth = curve.smoothed()
    lowest = int(smooth.argmin())
    peak = float(rates[lowest]) * _PEAK_SHARE
    return Reading(peak * DEFAULT_BASE_SHARE, peak)


def _start(losses: Sequence[float] | np.ndarray) -> float:
    return float(np.median(losses[: max(len(losses) // 10, 1)]))
