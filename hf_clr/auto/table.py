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
    label_smoothing,
    length,
    lexical_start,
    monolingual,
    next_word_attention,
    optimizer,
    position_channel,
    precision,
    r_drop,
    rise,
    sampled_softmax,
    stand_ins,
    subword_dropout,
    swapping,
    two_way,
)
from .workload import Workload

TECHNIQUES = (
    batch_size.TECHNIQUE,
    precision.TECHNIQUE,
    length.TECHNIQUE,
    optimizer.TECHNIQUE,
    label_smoothing.TECHNIQUE,
    lexical_start.TECHNIQUE,
    position_channel.TECHNIQUE,
    next_word_attention.TECHNIQUE,
    sampled_softmax.TECHNIQUE,
    rise.TECHNIQUE,
    brief_run.TECHNIQUE,
    fine_tuning_rate.TECHNIQUE,
    dropout.TECHNIQUE,
    subword_dropout.TECHNIQUE,
    joining.TECHNIQUE,
    swapping.TECHNIQUE,
    r_drop.TECHNIQUE,
    two_way.TECHNIQUE,
    monolingual.TECHNIQUE,
    stand_ins.TECHNIQUE,
    decoding.TUNING,
    decoding.RETRYING,
    evaluations.TECHNIQUE,
)


def make_plan(facts: Facts) -> RecipePlan:
    """Choose the training settings that the user has left open.

    For example, 10,000 pairs of 25 tokens are worth 31 plain epochs. Phrases are swapped in a tenth of the pairs, so
    the model would meet a sentence about 28 times. That is enough for R-Drop to pay, and R-Drop makes 17 epochs in the
    same time. The batch size is the square root of their 4.3 million tokens, divided by the 1.8 that R-Drop costs.
    The other regularisers suit 17 epochs.

    >>> from .facts import Device, Network
    >>> plan = make_plan(Facts(10_000, 250_000, Network.of_shape("3x192x768", 4600), Device(False), {})).values
    >>> [plan[name] for name in ("swapped_share", "consistency_weight", "max_tokens", "dropout", "subword_dropout")]
    [0.11, 1.0, 1152, 0.1, 0.1]
    """
    costly = _choose_costly(facts)
    workload = _slowed_by(costly, facts)
    choices: Choices = {}
    for technique in TECHNIQUES:
        choices |= costly[technique] if technique in costly else _ask(technique, workload)
    return RecipePlan(choices)


def workload_of(facts: Facts) -> Workload:
    """Return the run's workload, once the techniques that cost time have left it fewer epochs."""
    return _slowed_by(_choose_costly(facts), facts)


def _slowed_by(costly: Mapping[Technique, Choices], facts: Facts) -> Workload:
    slowdown = 1.0
    for technique, choices in costly.items():
        if choices or any(facts.given.get(name) for name in technique.settings):
            slowdown *= technique.cost
    return Workload(facts, slowdown)


def _choose_costly(facts: Facts) -> dict[Technique, Choices]:
    """These are settled first, on the epochs that a plain run would make."""
    return {technique: _ask(technique, Workload(facts)) for technique in TECHNIQUES if technique.cost != 1}


def _ask(technique: Technique, workload: Workload) -> Choices:
    facts = workload.facts
    if not facts.meet(technique.needs):
        return {}
    choices = technique.choose(workload)
    assert choices.keys() <= set(technique.settings), "A continuation and a sweep go by the declared settings."
    return {name: choice for name, choice in choices.items() if name not in facts.given}


def for_continuation(settings: Mapping[str, Any], given: Collection[str]) -> dict[str, Any]:
    """Return a finished run's settings as its continuation inherits them. `given` names those that the user gave."""
    inherited = dict(settings)
    for technique in TECHNIQUES:
        for name in inherited.keys() & technique.settings:
            value = technique.continued(inherited.pop(name), name in given)
            if value is not None:
                inherited[name] = value
    return inherited


def chosen_for_continuation(plan: RecipePlan, inherited: Mapping[str, Any]) -> RecipePlan:
    """Return the part of a new run's plan that a continuation with the same budget takes.

    It never lowers a regulariser, since the model that it starts from has already met the corpus.
    """
    raised = {name for technique in TECHNIQUES for name in technique.raised}
    rechosen = {name for technique in TECHNIQUES for name in technique.rechosen}
    choices: Choices = {}
    for name, choice in plan.choices.items():
        if name in rechosen or (name in raised and float(choice.value) > (inherited.get(name) or 0)):
            choices[name] = choice
    return RecipePlan(choices)


def for_sweep(plan: RecipePlan) -> RecipePlan:
    """Return the part of one trial's plan that suits all the trials of its sweep."""
    own = {name for technique in TECHNIQUES if not technique.is_shared_in_sweep for name in technique.settings}
    return RecipePlan({name: choice for name, choice in plan.choices.items() if name not in own})
