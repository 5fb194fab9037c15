"""Split pieces at random, so that a model which sees each pair many times meets its words in several forms."""

from ..curves import ramp
from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload

_RATE_BY_EPOCHS = {4.0: 0, 8.0: 0.1}


def _choose(workload: Workload) -> Choices:
    rate = ramp(workload.epochs, _RATE_BY_EPOCHS)
    if not rate or workload.has_large_corpus:
        return {}
    return {"subword_dropout": Choice(rate, "splitting words at random delays overfitting")}


TECHNIQUE = Technique(
    settings=("subword_dropout",),
    needs=Needs.FRESH_MODEL | Needs.PLAIN_ROWS,
    choose=_choose,
    trial="On 3,000 Multi30k pairs, the validation BLEU rises from 24.7 to 26.1. Dropping whole tokens lost.",
    raised=("subword_dropout",),
)
