"""Split pieces at random, so that a model which sees each pair many times meets its words in several forms."""

from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload

_FEWEST_EPOCHS = 6
_RATE = 0.1


def _choose(workload: Workload) -> Choices:
    if workload.epochs <= _FEWEST_EPOCHS or workload.has_large_corpus:
        return {}
    return {"subword_dropout": Choice(_RATE, "splitting words at random delays overfitting")}


TECHNIQUE = Technique(
    settings=("subword_dropout",),
    needs=Needs.FRESH_MODEL | Needs.PLAIN_ROWS,
    choose=_choose,
    trial="`benchmarks.auto.trials`. Dropping whole tokens lost.",
)
