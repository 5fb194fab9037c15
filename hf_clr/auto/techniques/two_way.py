"""Learn both directions in the first half of a long run (Ding et al. 2021)."""

from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique, never_kept
from ..workload import Workload

_FEWEST_EPOCHS = 20
_SHARE_OF_THE_RUN = 0.5


def _choose(workload: Workload) -> Choices:
    # A deadline that has no time for R-Drop has none for a second direction either.
    has_time = workload.slowdown > 1 or not workload.has_deadline
    if workload.epochs <= _FEWEST_EPOCHS or workload.has_large_corpus or not has_time:
        return {}
    return {"two_way_share": Choice(_SHARE_OF_THE_RUN, "the first half of the run also learns the reverse direction")}


TECHNIQUE = Technique(
    settings=("two_way_share",),
    needs=Needs.FRESH_MODEL | Needs.PLAIN_ROWS | Needs.REVERSIBLE_ROWS | Needs.STOCK_LOSS,
    choose=_choose,
    trial="On 2,000 pairs, the validation NLL falls from 2.716 to 2.626.",
    continued=never_kept,  # It is for a run's beginning.
)
