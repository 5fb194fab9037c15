"""Read the bounds of the learning rate from a range test's curve. Nothing here trains or draws."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ..optim.cycle import DEFAULT_BASE_SHARE
from ..optim.table import PROFILES
from .ramp import SHORT_RUN

_MIN_POINTS = 5
# The width of the smoothing, in decades of rate. One batch's loss is far noisier than a fixed slice's.
_SMOOTHING = {"train": 0.1, "validation": 0.06, "sample": 0.06}
# The loss first stalls with this share of its fall still to come. A pretrained model has more to lose by overshooting.
_FIRST_STALL = {False: 0.01, True: 0.03}
# The plateau ends, at the second stall, when the loss has given back this share of its fall.
_SECOND_STALL = 0.15
# From scratch, a floor that stays level for longer than this ratio of rates is flat: the sweep is too short to get
# below it, and its left edge is too low a peak. Level means within this share of the fall.
_FLAT_FLOOR_WIDTH = 3
_LEVEL = 0.02
# A collapsed model has that same loss, so the floor's far part may be unsafe, and the peak moves only this far into it.
_DEEPEST_INTO_FLOOR = 1.5
# One lucky point must not set the floor, so it is the mean of this share of the points, the lowest ones.
_FLOOR_POINTS = 0.1
# A fall counts if it is this many times the noise that is left after smoothing.
_SIGNAL_TO_NOISE = 6
_MIN_FALL = 1e-3
# The loss has diverged when it is above its start by this share of its start.
_DIVERGED = 0.5
# A run over this many times as long as its sweep gets a lower peak, by the fifth root of the excess.
_LONG_RUN = 10
_LONG_RUN_POWER = 0.2
# From our start the best peak falls sooner, so a sweep counts as no longer than this.
_SCALED_SWEEP = 90
# A cold encoder bears the stall's rate after a rise of this many sweeps, and less by the square root of a shorter one.
_SLOW_RISE = 2
_LEAST_RISE_SHARE = 0.25
# That of a sweep of 100 updates over Adam's range, which is a decade wider for a pretrained model.
_USUAL_UPDATES_PER_DECADE = {False: 25, True: 20}
# With no fall to go by, the peak stays this far below a rate that does harm.
_CAUTIOUS_SHARE = 0.05


@dataclass(frozen=True)
class Curve:
    """The loss at each rate, and what the rule may know of the run.

    Attributes:
        loss: `train`, `validation` or `sample`.
        optimizer: The key of the optimizer's profile: `adam`, `sgd` or `muon`.
        updates: What the sweep cost.
        pretrained: Whether the model was loaded, not newly built.
        scaled_start: Whether it has our `scaled` or `lexical` initialisation.
    """

    rates: Sequence[float]
    losses: Sequence[float]
    loss: str = "train"
    optimizer: str = "adam"
    updates: int = 0
    pretrained: bool = False
    scaled_start: bool = False

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Curve":
        return replace(cls(**stored), losses=[math.nan if loss is None else loss for loss in stored["losses"]])

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"losses": [loss if math.isfinite(loss) else None for loss in self.losses]}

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
    """`advice` says why the bounds are only cautious ones, and which range to try."""

    base_lr: float
    max_lr: float
    first_stall: float | None = None
    second_stall: float | None = None
    advice: str | None = None


@dataclass(frozen=True)
class Limits:
    """What is known of the peak before any sweep."""

    lowest: float = 0
    highest: float = math.inf

    def apply(self, reading: Reading) -> Reading:
        base, peak = _bounds(min(max(reading.max_lr, self.lowest), self.highest))
        return replace(reading, base_lr=base, max_lr=peak)


def has_diverged(losses: Sequence[float], loss: str) -> bool:
    """Return whether a sweep can stop. A single bad batch, or a spike that the model recovers from, does not count."""
    if not math.isfinite(losses[-1]):
        return True
    window = 5 if loss == "train" else 2
    if len(losses) < 2 * window:
        return False
    start = _start(losses[:-window])
    return min(losses[-window:]) > start + _DIVERGED * abs(start)


def read_curve(curve: Curve, run_updates: int, rise_updates: float | None = None) -> Reading:
    """The peak is the stall that the optimizer's profile names. `rise_updates` is for a model with a cold encoder."""
    rates, losses = curve.finite()
    has_blown_up = len(rates) < len(curve.rates)
    if len(rates) < _MIN_POINTS:
        if has_blown_up:
            return _too_high(curve.rates[0])
        advice = f"The sweep has {len(rates)} points, and needs {_MIN_POINTS}. Try a larger num_updates."
        return _unsure(PROFILES[curve.optimizer].cautious_lr, advice)

    smooth = curve.smoothed()
    lowest = int(smooth.argmin())
    start = _start(losses) if curve.loss == "train" else smooth[0]
    floor = np.sort(smooth)[: math.ceil(_FLOOR_POINTS * len(smooth))].mean()
    fall = start - floor
    least = max(_SIGNAL_TO_NOISE * _noise(curve), _MIN_FALL * abs(start))
    if fall <= least:
        return _read_without_fall(curve, smooth > start + least, has_blown_up)

    level = floor + _FIRST_STALL[curve.pretrained] * fall
    edge = int(np.argmax(smooth <= level))
    first = _crossing(rates, smooth, edge, level)
    level = floor + _SECOND_STALL * fall
    # Unsmoothed, since a blow-up would pull the end of the plateau towards itself.
    last = int(np.flatnonzero((smooth <= level) | (losses <= level) & (curve.loss != "train"))[-1])
    second = math.sqrt(rates[last] * curve.rates[last + 1]) if last + 1 < len(curve.rates) else None
    profile = PROFILES[curve.optimizer]
    stall = second if second and profile.stall == "second" else first
    if not curve.pretrained:
        end = _end_of_floor(rates[edge:], smooth[edge:], floor + _LEVEL * fall)
        stall = max(stall, min(end / _FLAT_FLOOR_WIDTH, first * _DEEPEST_INTO_FLOOR))
    peak = stall * profile.share_of_stall
    sweep_updates: float = curve.updates
    # With fewer updates for each decade, Adam stalls at a higher rate. That harms a pretrained model or a translator.
    if curve.optimizer == "adam":
        share = _share_of_usual_updates(curve)
        sweep_updates /= share
        if curve.pretrained:
            peak *= math.sqrt(share)
        elif rise_updates is not None or curve.scaled_start:
            peak *= share
    peak *= _long_run_share(curve, sweep_updates, run_updates)
    if profile.needs_slow_rise and rise_updates is not None:
        peak *= _quick_rise_share(sweep_updates, rise_updates)
    if second is None and rates[lowest] > rates[-1] / 2:
        advice = f"The loss was still falling at {rates[-1]:.2g}. {_try(rates[-1] / 100, rates[-1] * 100)}"
        return _unsure(peak, advice)
    return Reading(*_bounds(peak), first, second)


def _read_without_fall(curve: Curve, is_harmed: np.ndarray, has_blown_up: bool) -> Reading:
    rates = curve.rates
    if not (is_harmed[-1] or has_blown_up):
        advice = (
            f"The loss did not move beyond its noise up to {rates[-1]:.2g}. {_try(rates[-1] / 100, rates[-1] * 100)}"
        )
        return _unsure(min(PROFILES[curve.optimizer].cautious_lr, rates[-1]), advice)
    harmful = rates[min(max(np.flatnonzero(~is_harmed).tolist(), default=-1) + 1, len(rates) - 1)]
    if harmful < 10 * rates[0]:
        return _too_high(rates[0])
    remedy = " with loss='validation'" if curve.loss == "train" else " with a larger num_updates"
    advice = (
        f"The loss did not fall beyond its noise, and rose from {harmful:.2g}. {_try(harmful / 1000, harmful, remedy)}"
    )
    return _unsure(harmful * _CAUTIOUS_SHARE, advice)


def _too_high(first_rate: float) -> Reading:
    advice = f"The loss rose from the first rate on. {_try(first_rate / 10_000, first_rate)}"
    return _unsure(first_rate * _CAUTIOUS_SHARE, advice)


def _try(start: float, end: float, remedy: str = "") -> str:
    return f"Try start_lr={start:.2g} and end_lr={end:.2g}{remedy}."


def _unsure(peak: float, advice: str) -> Reading:
    return Reading(*_bounds(peak), advice=advice)


def _bounds(peak: float) -> tuple[float, float]:
    """To two digits, which is all that a curve can tell, so that the printed rates repeat the run."""
    peak = float(f"{peak:.2g}")
    return float(f"{peak * DEFAULT_BASE_SHARE:.2g}"), peak


def _share_of_usual_updates(curve: Curve) -> float:
    """The sweep's updates for each decade of rates, as a share of the usual number. It is at most 1."""
    decades = math.log10(curve.rates[-1] / curve.rates[0])
    if not (curve.updates and decades):
        return 1
    return min(curve.updates / decades / _USUAL_UPDATES_PER_DECADE[curve.pretrained], 1)


def _long_run_share(curve: Curve, sweep_updates: float, run_updates: int) -> float:
    profile = PROFILES[curve.optimizer]
    if run_updates <= SHORT_RUN and profile.most_before_a_short_run < profile.most_updates:
        return 1  # Such an optimizer's shorter sweep stalls at the same rate.
    if curve.scaled_start:
        sweep_updates = min(sweep_updates, _SCALED_SWEEP)
    return min(_LONG_RUN * sweep_updates / run_updates, 1) ** _LONG_RUN_POWER if sweep_updates else 1


def _quick_rise_share(sweep_updates: float, rise_updates: float) -> float:
    return float(np.clip(math.sqrt(rise_updates / (_SLOW_RISE * max(sweep_updates, 1))), _LEAST_RISE_SHARE, 1))


def _crossing(rates: np.ndarray, smooth: np.ndarray, index: int, level: float) -> float:
    """The rate at which the curve comes down to `level`, on its way to the point at `index`."""
    if index == 0:
        return float(rates[0])
    share = (smooth[index - 1] - level) / (smooth[index - 1] - smooth[index])
    return float(rates[index - 1] * (rates[index] / rates[index - 1]) ** share)


def _end_of_floor(rates: np.ndarray, smooth: np.ndarray, level: float) -> float:
    """The last rate before the curve first comes back above `level`."""
    return float(rates[np.logical_and.accumulate(smooth <= level)][-1])


def _noise(curve: Curve) -> float:
    """The spread of the smoothed loss, from the median second difference, which a trend or a blow-up hardly moves."""
    rates, losses = curve.finite()
    spread = np.median(np.abs(np.diff(losses, 2))) / (0.6745 * math.sqrt(6))
    points_per_decade = len(rates) / max(math.log10(rates[-1] / rates[0]), _SMOOTHING[curve.loss])
    return float(spread / math.sqrt(max(2 * _SMOOTHING[curve.loss] * points_per_decade, 1)))


def _start(losses: Sequence[float] | np.ndarray) -> float:
    return float(np.median(losses[: max(len(losses) // 10, 1)]))
