"""Spend a tenth of the cycle on the rise, where the model bears so short a warm-up."""

from ...optim.table import PROFILES
from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload
from .optimizer import optimizer_of

_RISE_FRACTION = 0.1


def _choose(workload: Workload) -> Choices:
    facts = workload.facts
    if facts.meet(Needs.PRETRAINED_MODEL):
        return {"rise_fraction": Choice(_RISE_FRACTION, "a trained model needs little warm-up")}
    profile = PROFILES.get(optimizer_of(facts), PROFILES["adam"])
    needs_long_warmup = profile.needs_slow_rise and facts.given.get("initialization") == "stock"
    if facts.meet(Needs.FRESH_MODEL | Needs.ADAPTIVE_OPTIMIZER) and not needs_long_warmup:
        return {"rise_fraction": Choice(_RISE_FRACTION, "this initialization needs little warm-up")}
    return {}


TECHNIQUE = Technique(
    settings=("rise_fraction",),
    needs=Needs.RISING_CYCLE,
    choose=_choose,
    trial="From the lexical start, rises of 30 and of 180 updates in 600 end at the same validation NLL.",
)
