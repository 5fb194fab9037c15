"""Keep a model that was trained from scratch from stopping too soon, and from looping."""

from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload


def _choose_retrying(workload: Workload) -> Choices:
    if workload.has_large_corpus:
        return {}
    return {"retry_loops": Choice(True, "a model of a small corpus loops on unfamiliar text")}


TUNING = Technique(
    settings=("tune_decoding",),
    needs=Needs.FRESH_MODEL | Needs.VALIDATION_ROWS,
    choose=lambda _: {"tune_decoding": Choice(True, "decoding is tuned on validation data at the end")},
    trial="A least length, a repetition penalty and choosing among samples each gained no more than a length penalty.",
)
RETRYING = Technique(
    settings=("retry_loops",),
    needs=Needs.FRESH_MODEL | Needs.RUN_FOLDER,
    choose=_choose_retrying,
    trial="On Asháninka, the lines that loop fall from 2.6% to 0.5%.",
)
