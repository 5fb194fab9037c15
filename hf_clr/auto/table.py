"""The table of techniques, and the making of a plan from it."""

from collections.abc import Collection, Mapping
from typing import Any

from .facts import Facts
from .plan import Choices, RecipePlan
from .technique import Technique
from .techniques import (
    batch_size,
    brief_run,
    decoding,
    dropout,
    evaluations,
    fine_tuning_rate,
    joining,
    length,
    lexical_start,
    optimizer,
    position_channel,
    precision,
    r_drop,
    rise,
    stand_ins,
    subword_dropout,
    two_way,
)
from .workload import Workload

TECHNIQUES = (
    batch_size.TECHNIQUE,
    precision.TECHNIQUE,
    length.TECHNIQUE,
    optimizer.TECHNIQUE,
    optimizer.LABEL_SMOOTHING,
    lexical_start.TECHNIQUE,
    position_channel.TECHNIQUE,
    rise.TECHNIQUE,
    brief_run.TECHNIQUE,
    fine_tuning_rate.TECHNIQUE,
    dropout.TECHNIQUE,
    subword_dropout.TECHNIQUE,
    joining.TECHNIQUE,
    r_drop.TECHNIQUE,
    two_way.TECHNIQUE,
    stand_ins.TECHNIQUE,
    decoding.TUNING,
    decoding.RETRYING,
    evaluations.TECHNIQUE,
)


def make_plan(facts: Facts) -> RecipePlan:
    """Choose the training settings that the user has left open.

    The techniques that cost time are settled first. Under a deadline they leave fewer epochs, and all the others are
    chosen for those.
    """
    costly: dict[Technique, Choices] = {}
    slowdown = 1.0
    for technique in TECHNIQUES:
        if technique.cost != 1:
            costly[technique] = _ask(technique, Workload(facts))
            if costly[technique] or facts.given.get(technique.settings[0]):
                slowdown *= technique.cost

    choices: Choices = {}
    for technique in TECHNIQUES:
        choices |= costly[technique] if technique in costly else _ask(technique, Workload(facts, slowdown))
    return RecipePlan(choices)


def _ask(technique: Technique, workload: Workload) -> Choices:
    facts = workload.facts
    if not facts.meet(technique.needs):
        return {}
    return {name: choice for name, choice in technique.choose(workload).items() if name not in facts.given}


def for_continuation(settings: Mapping[str, Any], given: Collection[str]) -> dict[str, Any]:
    """Return a finished run's settings as its continuation inherits them. `given` names those that the user gave."""
    inherited = dict(settings)
    for technique in TECHNIQUES:
        for name in inherited.keys() & technique.settings:
            value = technique.continued(inherited.pop(name), name in given)
            if value is not None:
                inherited[name] = value
    return inherited


def for_sweep(plan: RecipePlan) -> RecipePlan:
    """Return the part of one trial's plan that suits all the trials of its sweep."""
    own = {name for technique in TECHNIQUES if not technique.is_shared_in_sweep for name in technique.settings}
    return RecipePlan({name: choice for name, choice in plan.choices.items() if name not in own})
