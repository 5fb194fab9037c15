"""Join some pairs two by two (Nguyen et al. 2021), so that a model of a small corpus does not stop early."""

from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload

_FEWEST_EPOCHS = 6
# It has not been tried on a corpus of more tokens.
_MOST_TOKENS = 2e5
_SHARE_OF_BATCHES = 0.4


def _choose(workload: Workload) -> Choices:
    if workload.epochs <= _FEWEST_EPOCHS or workload.facts.tokens >= _MOST_TOKENS:
        return {}
    return {"joined_share": Choice(_SHARE_OF_BATCHES, "so that the model does not stop early on a long sentence")}


TECHNIQUE = Technique(
    settings=("joined_share",),
    needs=Needs.FRESH_MODEL | Needs.PLAIN_ROWS | Needs.JOINABLE_ROWS | Needs.STOCK_LOSS,
    choose=_choose,
    trial="It gained 2.2 chrF on validation data in one trial.",
)
