"""Smooth a fresh model's labels. Fine-tuning does not, so that its loss can be compared with the starting model's."""

from ..facts import Needs
from ..plan import Choice
from ..technique import Technique

_SMOOTHING = 0.1

TECHNIQUE = Technique(
    settings=("label_smoothing_factor",),
    needs=Needs.FRESH_MODEL | Needs.ADAPTIVE_OPTIMIZER | Needs.STOCK_LOSS,
    choose=lambda _: {"label_smoothing_factor": Choice(_SMOOTHING, "the usual value in translation")},
    trial="It is the value of fairseq's recipe for IWSLT14. A value of 0.4 won on one corpus, and lost on another.",
)
