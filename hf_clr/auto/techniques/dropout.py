"""Give a fresh model no dropout in a brief run, and more than usual in a very long one."""

from ...models.marian import DROPOUT
from ..curves import ramp
from ..facts import Needs
from ..plan import Choice, Choices, Value
from ..technique import Technique
from ..workload import BRIEF_EPOCHS, Workload

_DROPOUT_BY_EPOCHS = {BRIEF_EPOCHS: 0, 4: DROPOUT}
_EXTRA_BY_REPEATS = {45.0: 0, 80.0: 0.1}


def _choose(workload: Workload) -> Choices:
    dropout = round(ramp(workload.epochs, _DROPOUT_BY_EPOCHS) + ramp(workload.repeats, _EXTRA_BY_REPEATS), 2)
    if workload.has_large_corpus:
        dropout = min(dropout, DROPOUT)
    if workload.facts.given.get("consistency_weight"):  # R-Drop's two passes differ only by their dropout.
        dropout = max(dropout, DROPOUT)
    reason = "it delays overfitting in a run of this length" if dropout else "so brief a run does not overfit"
    return {"dropout": Choice(dropout, reason)}


def _continued(dropout: Value, was_given: bool) -> Value:
    """A run that goes on is no longer brief."""
    return dropout if was_given else max(float(dropout), DROPOUT)


TECHNIQUE = Technique(
    settings=("dropout",),
    needs=Needs.FRESH_MODEL | Needs.STOCK_DROPOUT,
    choose=_choose,
    trial="In 380 updates of Multi30k, no dropout was part of a fall in validation NLL from 1.935 to 1.878.",
    continued=_continued,
    raised=("dropout",),
)
