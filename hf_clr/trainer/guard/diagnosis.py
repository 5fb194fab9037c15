"""Tell from a run's health checks whether it is in trouble. Nothing here trains."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

_CHECKS_IN_A_RUN = 25
_SHORTEST_INTERVAL = 12
_LONGEST_INTERVAL = 200
# One bad check may be a hard batch, or a spike that the model recovers from.
_CONFIRMING_CHECKS = 2
# A spike gives back this share of the loss's fall, and is large beside the first loss and beside the noise.
_SPIKE_SHARE_OF_FALL = 0.5
_SPIKE_SHARE_OF_START = 0.25
_SPIKE_STANDARD_ERRORS = 6
# In nats per token. Above the first a model has learned to use its source, and within the second it ignores it.
_LEARNED_GAIN = 0.3
_NO_GAIN = 0.003
_KEPT_SHARE_OF_GAIN = 0.25
# A young model ignores its source too, but its tiny gain grows, where a dying encoder's dwindles to this share.
_DWINDLED_SHARE = 0.01
# Until this update a model learns word frequencies, and the gain that its random weights gave it dwindles too.
_EARLIEST_DWINDLING = 100
# Never taking up the source is reported at the end of a run of this length, and is a collapse by this update.
_SHORTEST_JUDGED_RUN = 200
_LATEST_START = 5000
# A run that ends below this gain is sound, but cannot translate yet.
USEFUL_GAIN = 0.1
_LEAST_SHARE_OF_PEAK = 0.2
_SHARE_OF_HARMFUL_RATE = 0.5
_LONGEST_RISE = 0.5


@dataclass(frozen=True)
class Check:
    """A run's health over the updates since its previous check.

    Attributes:
        step: The updates that are done.
        rate: The highest learning rate among them.
        loss: Their mean training loss.
        noise: Its standard error.
        source_gain: How much the NLL of a few rows rises when their sources are shuffled. None if there is no source.
    """

    step: int
    rate: float
    loss: float
    noise: float
    source_gain: float | None = None


@dataclass(frozen=True)
class Trouble:
    """`cause` completes "the model ...". `rate` is the highest that the run had reached when the trouble began."""

    cause: str
    step: int
    rate: float
    blames_rate: bool = True  # If not, a rewind to a lower peak is as likely to do harm.
    never_learned: bool = False  # It collapsed before it had learned to use its source.


def check_interval(total_updates: int) -> int:
    return min(max(total_updates // _CHECKS_IN_A_RUN, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)


def diagnose(checks: Sequence[Check], total_updates: int) -> Trouble | None:
    """The trouble that the run is in at its last check, if any."""
    if len(checks) <= _CONFIRMING_CHECKS:
        return None
    earlier = checks[:-_CONFIRMING_CHECKS]
    latest = checks[-_CONFIRMING_CHECKS:]
    rate = max(check.rate for check in [*earlier, latest[0]])
    if all(_has_spiked(earlier, check) for check in latest):
        lowest = min(check.loss for check in earlier)
        return Trouble(f"has diverged: its loss rose from {lowest:.3g} to {latest[-1].loss:.3g}", latest[-1].step, rate)
    step = latest[-1].step
    is_deaf = _ignores_source(checks)
    if _has_lost_source(checks) or _has_dwindled(checks) or (is_deaf and step >= _LATEST_START):
        return Trouble("has collapsed: it ignores its source", step, rate, never_learned=never_used_source(checks))
    if is_deaf and _is_judged(step, total_updates):
        return Trouble("still ignores its source: it has collapsed, or needs a longer run", step, rate, False)
    return None


def first_trouble(checks: Sequence[Check], total_updates: int) -> Trouble | None:
    """The first that the run was in, even if it has passed since."""
    return next(filter(None, (diagnose(checks[:end], total_updates) for end in range(1, len(checks) + 1))), None)


def is_healthy(checks: Sequence[Check]) -> bool:
    """Return whether the run is worth going back to. A model that has yet to use its source may already be lost."""
    *earlier, last = checks
    gains = _gains(checks)
    uses_source = not gains or gains[-1] >= max(_LEARNED_GAIN, _best_gain(gains[:-1]) / 2)
    return uses_source and not (earlier and _has_spiked(earlier, last))


def never_used_source(checks: Sequence[Check]) -> bool:
    return _best_gain(_gains(checks)) < _LEARNED_GAIN


def has_fallen(earlier: Sequence[Check], gain: float) -> bool:
    """Return whether this gain would count towards a collapse of a model that had learned to use its source."""
    return _is_fall(_gains(earlier), gain)


def lowered_peak(peak: float, trouble: Trouble) -> float:
    """Half of the rate that did the harm, which in a rise lies below the peak. To two digits, as a found peak is."""
    return float(f"{max(_SHARE_OF_HARMFUL_RATE * min(trouble.rate, peak), _LEAST_SHARE_OF_PEAK * peak):.2g}")


def longer_rise(rise_fraction: float, trouble: Trouble) -> float | None:
    """An encoder that was shut off before it started needs time, and not a lower peak, if its rise can be doubled."""
    return _LONGEST_RISE if trouble.never_learned and 2 * rise_fraction <= _LONGEST_RISE else None


def ends_too_early(checks: Sequence[Check], total_updates: int) -> bool:
    """Return whether the last check is the run's last, and the model has only begun to use its source."""
    return _is_judged(checks[-1].step, total_updates) and _ignores_source(checks, USEFUL_GAIN)


def _is_judged(step: int, total_updates: int) -> bool:
    return total_updates >= _SHORTEST_JUDGED_RUN and step + check_interval(total_updates) > total_updates


def _has_spiked(earlier: Sequence[Check], check: Check) -> bool:
    start = earlier[0].loss
    lowest = min(each.loss for each in earlier)
    noise = median(each.noise for each in earlier)
    margins = (
        _SPIKE_SHARE_OF_FALL * (start - lowest),
        _SPIKE_SHARE_OF_START * abs(start),
        _SPIKE_STANDARD_ERRORS * noise,
    )
    return check.loss > lowest + max(margins)


def _gains(checks: Sequence[Check]) -> list[float]:
    """A check on a batch of one row has no gain, and must not hide what the others show."""
    return [check.source_gain for check in checks if check.source_gain is not None]


def _best_gain(gains: Sequence[float]) -> float:
    """Return the best mean gain of two checks in a row, so that one easy batch does not set it."""
    return max(map(fmean, pairwise(gains)), default=0.0)


def _has_lost_source(checks: Sequence[Check]) -> bool:
    gains = _gains(checks)
    return _is_fall(gains[:-_CONFIRMING_CHECKS], max(gains[-_CONFIRMING_CHECKS:], default=0.0))


def _is_fall(earlier: Sequence[float], gain: float) -> bool:
    best = _best_gain(earlier)
    return best >= _LEARNED_GAIN and gain < _KEPT_SHARE_OF_GAIN * best


def _has_dwindled(checks: Sequence[Check]) -> bool:
    largest = max(map(abs, _gains(checks)[: -_CONFIRMING_CHECKS - 1]), default=0)
    late = [check for check in checks if check.step >= _EARLIEST_DWINDLING]
    return _ignores_source(late, min(_NO_GAIN, _DWINDLED_SHARE * largest))


def _ignores_source(checks: Sequence[Check], limit: float = _NO_GAIN) -> bool:
    latest = _gains(checks)[-_CONFIRMING_CHECKS - 1 :]
    return len(latest) > _CONFIRMING_CHECKS and max(map(abs, latest)) < limit
