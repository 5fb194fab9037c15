"""Join some pairs two by two (Nguyen et al. 2021), so that a model of a small corpus does not stop early."""

from ..curves import ramp
from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload

_SHARE_BY_EPOCHS = {4.0: 0, 8.0: 0.4}
# It has not been tried on a larger corpus, so it fades out.
_FADE_BY_TOKENS = {1.5e5: 1, 3e5: 0}


def _choose(workload: Workload) -> Choices:
    share = round(ramp(workload.epochs, _SHARE_BY_EPOCHS) * ramp(workload.facts.tokens, _FADE_BY_TOKENS), 2)
    return {"joined_share": Choice(share, "so that the model does not stop early on a long sentence")} if share else {}


TECHNIQUE = Technique(
    settings=("joined_share",),
    needs=Needs.FRESH_MODEL | Needs.PLAIN_ROWS | Needs.JOINABLE_ROWS | Needs.STOCK_LOSS,
    choose=_choose,
    trial="It gained 2.2 chrF on validation data in one trial.",
    raised=("joined_share",),
)
