"""With no budget, train for the useful epochs. Keep a deadline from making a pretrained model overfit."""

from ..facts import Needs
from ..plan import Choice, Choices, to_two_digits
from ..technique import Technique
from ..workload import Workload


def _choose(workload: Workload) -> Choices:
    is_pretrained = workload.facts.meet(Needs.PRETRAINED_MODEL)
    if not workload.has_budget and (is_pretrained or workload.facts.meet(Needs.FRESH_MODEL)):
        reason = f"about {workload.useful_epochs:.0f} epochs; more rarely helps at this size"
        return {"max_steps": Choice(to_two_digits(workload.updates), reason)}
    if workload.has_deadline and is_pretrained:
        return {"max_epochs": Choice(workload.useful_epochs, "more would overfit a corpus of this size")}
    return {}


TECHNIQUE = Technique(
    settings=("max_steps", "max_epochs"),
    needs=Needs.NOTHING,
    choose=_choose,
    trial="`benchmarks.auto.trials` and `benchmarks.auto.fine_tuning`, on up to 29,000 pairs.",
)
