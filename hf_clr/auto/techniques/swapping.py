"""Swap phrases between pairs, so that a run of many epochs keeps meeting new sentences."""

from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import SWAPPING_NEEDS, Workload


def _choose(workload: Workload) -> Choices:
    if not workload.swapped_share:
        return {}
    return {"swapped_share": Choice(workload.swapped_share, "swapping phrases between pairs makes new sentences")}


TECHNIQUE = Technique(
    settings=("swapped_share",),
    needs=SWAPPING_NEEDS,
    choose=_choose,
    trial="On 2,000 Multi30k pairs at equal time, the validation NLL falls from 2.410 to 2.318.",
    raised=("swapped_share",),
)
