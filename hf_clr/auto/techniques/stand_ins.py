"""Teach a fresh model to copy numbers, which stand in for placeholders and glossary terms as it translates."""

from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload

_SHARE_OF_PAIRS = 0.04


def _choose(workload: Workload) -> Choices:
    if workload.has_large_corpus:
        return {}
    return {"stand_in_share": Choice(_SHARE_OF_PAIRS, "so that the model can keep placeholders and glossary terms")}


TECHNIQUE = Technique(
    settings=("stand_in_share",),
    needs=Needs.FRESH_MODEL | Needs.PLAIN_ROWS | Needs.STORED_ROWS,
    choose=_choose,
    trial="33 of 43 lines then carry their stand-ins, against 4 to 9 without. Plain text scores the same.",
)
