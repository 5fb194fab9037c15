"""Choose how much of a run goes to its monolingual text."""

from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload


def _choose(workload: Workload) -> Choices:
    facts = workload.facts
    if not facts.monolingual_lines:
        return {}
    reason = f"for {facts.monolingual_lines:,} lines to back-translate, beside {facts.pairs:,} real pairs"
    return {"monolingual_share": Choice(workload.monolingual_share, reason)}


TECHNIQUE = Technique(
    settings=("monolingual_share",),
    needs=Needs.NOTHING,
    choose=_choose,
    trial="`benchmarks.auto.published`. On 2,000 Multi30k pairs, a share of 0.6 gains over 3 BLEU at equal time.",
)
