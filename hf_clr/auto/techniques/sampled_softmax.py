"""Score only a sample of the vocabulary, where the output layer would take much of an update's time."""

from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import SAMPLING_NEEDS, Workload


def _choose(workload: Workload) -> Choices:
    if not workload.sampled_softmax:
        return {}
    return {"sampled_softmax": Choice(workload.sampled_softmax, "training scores only a sample of the vocabulary")}


TECHNIQUE = Technique(
    settings=("sampled_softmax",),
    needs=SAMPLING_NEEDS,
    choose=_choose,
    trial="With 13,000 pieces, an update of `tiny` is 1.6 times as fast, and the validation NLL is no higher.",
)
