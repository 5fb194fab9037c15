"""Give a fresh model no dropout in a brief run, and more than usual in a very long one."""

from ...models.marian import DROPOUT
from ..facts import Needs
from ..plan import Choice, Choices, Value
from ..technique import Technique
from ..workload import BRIEF_EPOCHS, Workload

_MANY_EPOCHS = 60
_HEAVY_DROPOUT = 0.2


def _choose(workload: Workload) -> Choices:
    epochs = workload.epochs
    # R-Drop compares two passes, which differ only by their dropout.
    if epochs <= BRIEF_EPOCHS and not workload.facts.given.get("consistency_weight"):
        dropout = 0.0
    elif epochs <= _MANY_EPOCHS or workload.has_large_corpus:
        dropout = DROPOUT
    else:
        dropout = _HEAVY_DROPOUT
    count = f"{epochs:.1f}" if epochs < 10 else f"{epochs:,.0f}"
    return {"dropout": Choice(dropout, f"for about {count} epochs")}


def _continued(dropout: Value, was_given: bool) -> Value:
    """A run that goes on is no longer brief."""
    return dropout if was_given else dropout or DROPOUT


TECHNIQUE = Technique(
    settings=("dropout",),
    needs=Needs.FRESH_MODEL | Needs.STOCK_DROPOUT,
    choose=_choose,
    trial="In 380 updates of Multi30k, no dropout was part of a fall in validation NLL from 1.935 to 1.878.",
    continued=_continued,
)
