"""What the range test knows of each kind of optimizer."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class OptimizerProfile:
    """The rates to sweep, the stall that gives the peak, and the peak to fall back on when a curve shows nothing."""

    start_lr: float
    end_lr: float
    stall: str
    cautious_lr: float
    share_of_stall: float = 1.0
    # A slower sweep stalls at a higher rate, while a longer run wants no higher peak.
    most_updates: int = 250
    # Whether a quick rise to the peak can shut off a fresh model's encoder.
    needs_slow_rise: bool = False


PROFILES = {
    # Adam's rate is the size of a step. So is that of RMSprop, Adafactor, Lion and most others.
    "adam": OptimizerProfile(1e-5, 1e-1, "first", 5e-5, needs_slow_rise=True),
    # SGD's multiplies the gradient, and with tight clipping it must be huge. Clipped steps stay safe on the plateau.
    "sgd": OptimizerProfile(1e-3, 1e3, "second", 1e-2),
    # Muon's loss goes on falling in a short test well past the rate that is best for a whole run.
    # It stalls at much the same rate in a quick sweep as in a slow one.
    "muon": OptimizerProfile(1e-4, 1e-1, "first", 5e-5, share_of_stall=0.45, most_updates=90),
}
# Where accelerate, Schedule-Free, SAM and Lookahead keep the optimizer that they wrap.
_WRAPPED = ("optimizer", "base", "base_optimizer", "_base_optimizer")


def kind_of(optimizer: Any) -> str:
    """The key of an optimizer's profile. It goes by name, since few variants of SGD derive from torch's."""
    for name in _WRAPPED:
        if hasattr(inner := getattr(optimizer, name, None), "param_groups"):
            return kind_of(inner)
    return _kind_named(" ".join(kind.__name__.lower() for kind in type(optimizer).__mro__))


def kind_for(trainer: Any) -> str:
    """That of the optimizer that a Trainer has, or will build."""
    if trainer.optimizer is not None:
        return kind_of(trainer.optimizer)
    given = trainer.optimizer_cls_and_kwargs
    return _kind_named(repr(given[0]).lower() if given else str(getattr(trainer.args.optim, "value", "")))


def _kind_named(names: str) -> str:
    return next((kind for kind in PROFILES if kind in names), "adam")
