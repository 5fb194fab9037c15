"""Evaluate and save about ten times in a run of many epochs, where once an epoch would take much time and disk."""

from ..facts import Needs
from ..plan import Choice, Choices, to_two_digits
from ..technique import Technique
from ..workload import Workload

_EVALUATIONS = 10
# Each of these makes the interval the user's to decide.
_RELATED_SETTINGS = {
    "eval_strategy",
    "save_strategy",
    "eval_steps",
    "save_steps",
    "early_stopping_patience",
    "weight_averaging",
}


def _choose(workload: Workload) -> Choices:
    if workload.epochs <= _EVALUATIONS or workload.facts.given.keys() & _RELATED_SETTINGS:
        return {}
    interval = Choice(
        to_two_digits(workload.updates / _EVALUATIONS), f"to evaluate and save about {_EVALUATIONS} times"
    )
    return {"eval_steps": interval, "save_steps": interval}


TECHNIQUE = Technique(
    settings=("eval_steps", "save_steps"),
    needs=Needs.RUN_FOLDER,
    choose=_choose,
    trial="None is needed, since it changes no update.",
    rechosen=("eval_steps", "save_steps"),
)
