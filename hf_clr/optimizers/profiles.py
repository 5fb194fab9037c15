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


PROFILES = {
    # Adam's rate is the size of a step. So is that of RMSprop, Adafactor, Lion and most others.
    "adam": OptimizerProfile(1e-5, 1e-1, "first", 5e-5),
    # SGD's multiplies the gradient, and with tight clipping it must be huge. Clipped steps stay safe on the plateau.
    "sgd": OptimizerProfile(1e-3, 1e3, "second", 1e-2),
    # Muon's loss goes on falling in a short test well past the rate that is best for a whole run.
    "muon": OptimizerProfile(1e-5, 1e-1, "first", 5e-5, share_of_stall=0.4),
}
# Where accelerate, Schedule-Free, SAM and Lookahead keep the optimizer that they wrap.
_WRAPPED = ("optimizer", "base", "base_optimizer", "_base_optimizer")


def kind_of(optimizer: Any) -> str:
    """The key of an optimizer's profile. It goes by name, since few variants of SGD derive from torch's."""
    for name in _WRAPPED:
        if hasattr(inner := getattr(optimizer, name, None), "param_groups"):
            return kind_of(inner)
    names = " ".join(kind.__name__.lower() for kind in type(optimizer).__mro__)
    return next((kind for kind in PROFILES if kind in names), "adam")
