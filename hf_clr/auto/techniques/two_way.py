"""Learn both directions in the first part of a long run (Ding et al. 2021)."""

from ..curves import ramp
from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique, never_kept
from ..workload import Workload

_SHARE_BY_REPEATS = {20.0: 0, 25.0: 0.5}


def _choose(workload: Workload) -> Choices:
    share = ramp(workload.repeats, _SHARE_BY_REPEATS)
    # Back-translated sources are no text to learn to write.
    if not share or workload.has_large_corpus or workload.facts.monolingual_lines:
        return {}
    return {"two_way_share": Choice(share, "this first part of the run also learns the reverse direction")}


TECHNIQUE = Technique(
    settings=("two_way_share",),
    needs=Needs.FRESH_MODEL | Needs.PLAIN_ROWS | Needs.REVERSIBLE_ROWS | Needs.STOCK_LOSS,
    choose=_choose,
    trial="On 2,000 pairs, the validation NLL falls from 2.716 to 2.626.",
    continued=never_kept,  # It is for a run's beginning.
)
