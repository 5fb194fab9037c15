"""R-Drop (Liang et al. 2021): pass each batch twice, with different dropout, and make the two predictions agree."""

from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload

# At equal time, it wins where a plain run would meet each sentence more often than this.
_BREAK_EVEN_REPEATS = 25
_WEIGHT = 1.0


def _choose(workload: Workload) -> Choices:
    has_no_dropout = workload.facts.given.get("dropout") == 0
    if workload.repeats <= _BREAK_EVEN_REPEATS or workload.has_large_corpus or has_no_dropout:
        return {}
    return {"consistency_weight": Choice(_WEIGHT, "R-Drop: each batch is passed twice, and the outputs must agree")}


TECHNIQUE = Technique(
    settings=("consistency_weight",),
    needs=Needs.FRESH_MODEL | Needs.STOCK_DROPOUT | Needs.STOCK_LOSS,
    choose=_choose,
    trial="`benchmarks.auto.trials`, at equal time.",
    cost=1.8,
    raised=("consistency_weight",),
)
