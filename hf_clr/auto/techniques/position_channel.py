"""Let a fresh Marian know from its first update which token is next to which. See `models/position_channel.py`."""

from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload


def _choose(workload: Workload) -> Choices:
    if workload.facts.given.get("initialization", "lexical") != "lexical":
        return {}
    return {"position_channel": Choice(True, "each attention head starts on a neighbouring token")}


TECHNIQUE = Technique(
    settings=("position_channel",),
    needs=Needs.FRESH_MODEL | Needs.ADAPTIVE_OPTIMIZER | Needs.SINUSOIDS,
    choose=_choose,
    trial="`benchmarks.auto.trials`. In 600 updates of Multi30k, the validation NLL falls from 1.969 to 1.878.",
)
