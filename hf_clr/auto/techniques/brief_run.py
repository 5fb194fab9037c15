"""Make Muon learn sooner in a run that is too brief to overfit."""

from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique, kept_if_given
from ..workload import BRIEF_EPOCHS, BRIEF_UPDATES, Workload
from .optimizer import optimizer_of

_MOMENTUM = 0.9
_HOLD_FRACTION = 0.35
# Up to this width, three Newton-Schulz steps do as well as five, in less time.
_WIDEST_FOR_THREE_STEPS = 128
_SETTINGS_THAT_SHAPE_THE_CYCLE = ("rise_fraction", "step_size", "step_size_epochs", "num_cycles", "lr_scheduler_kwargs")


def _choose(workload: Workload) -> Choices:
    facts = workload.facts
    if optimizer_of(facts) != "muon" or workload.epochs > BRIEF_EPOCHS or workload.updates > BRIEF_UPDATES:
        return {}
    optim_args = f"momentum={_MOMENTUM}"
    if facts.network.width <= _WIDEST_FOR_THREE_STEPS:
        optim_args += ",ns_steps=3"
    choices = {"optim_args": Choice(optim_args, "Muon then learns sooner in a brief run")}
    if facts.meet(Needs.RISING_CYCLE) and not any(facts.given.get(name) for name in _SETTINGS_THAT_SHAPE_THE_CYCLE):
        choices["hold_fraction"] = Choice(_HOLD_FRACTION, "a brief run gains from more time at the peak rate")
    return choices


# Both settings suit no longer run, and no other optimizer or schedule.
TECHNIQUE = Technique(
    settings=("optim_args", "hold_fraction"),
    needs=Needs.FRESH_MODEL | Needs.ADAPTIVE_OPTIMIZER,
    choose=_choose,
    trial="In 1.3 epochs of Multi30k, the validation NLL falls from 1.842 to 1.808, in 9% less time.",
    continued=kept_if_given,
    is_shared_in_sweep=False,
)
