"""With no budget, train for the useful epochs, or as many as the device can make. End a needlessly long run early."""

from ..facts import Needs
from ..plan import Choice, Choices, to_two_digits
from ..technique import Technique
from ..workload import Workload


def _choose(workload: Workload) -> Choices:
    is_pretrained = workload.facts.meet(Needs.PRETRAINED_MODEL)
    if not (is_pretrained or workload.facts.meet(Needs.FRESH_MODEL)):
        return {}
    if not workload.has_budget:
        return {"max_steps": Choice(to_two_digits(workload.updates), _explain_length(workload))}
    if workload.has_deadline and is_pretrained:
        return {"max_epochs": Choice(workload.most_epochs, "more epochs would overfit a corpus of this size")}
    if workload.has_deadline and workload.affordable_epochs > workload.most_epochs:
        reason = "the run may end before its deadline, since more is unlikely to help"
        return {"max_epochs": Choice(round(workload.most_epochs / workload.real_share), reason)}
    return {}


def _explain_length(workload: Workload) -> str:
    if workload.epochs == workload.useful_epochs:
        return f"about {workload.epochs:.0f} epochs; a longer run rarely helps at this size"
    # The plan knows only a nominal speed, so it leaves the hours to the estimate from timed updates.
    multiple = workload.useful_epochs / workload.epochs
    return (
        f"about {workload.epochs:.2g} epochs, to end within a few hours; "
        f"up to {workload.useful_epochs:.0f} would help, and take {multiple:,.1f} times as long"
    )


TECHNIQUE = Technique(
    settings=("max_steps", "max_epochs"),
    needs=Needs.NOTHING,
    choose=_choose,
    trial="`benchmarks.auto.trials` and `benchmarks.auto.fine_tuning`, on up to 29,000 pairs.",
    raised=("max_epochs",),
)
