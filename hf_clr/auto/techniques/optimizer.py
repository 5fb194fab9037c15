"""From scratch, train with Muon, a weight decay that grows with the epochs, and translation's usual constants."""

import numpy as np

from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload

# Times the batch's share of the corpus. At the usual peak, the weights then forget within about two epochs.
_DECAY_FACTOR = 80
# A run of fewer epochs gets less decay, in proportion.
_EPOCHS_FOR_FULL_DECAY = 10
_DECAY_RANGE = (0.1, 1)
_ADAM_BETA2 = 0.98
_LABEL_SMOOTHING = 0.1


def _choose(workload: Workload) -> Choices:
    decay = _DECAY_FACTOR * workload.batch / workload.facts.tokens * min(workload.epochs / _EPOCHS_FOR_FULL_DECAY, 1)
    decay = float(f"{np.clip(decay, *_DECAY_RANGE):.1g}")
    return {
        "optim": Choice("muon", "from scratch, this optimizer learns sooner than AdamW"),
        "weight_decay": Choice(decay, "it grows with the epochs over a small corpus"),
        "adam_beta2": Choice(_ADAM_BETA2, "the usual value in translation"),
    }


TECHNIQUE = Technique(
    settings=("optim", "weight_decay", "adam_beta2"),
    needs=Needs.FRESH_MODEL | Needs.ADAMW_SCALE,
    choose=_choose,
    trial="`benchmarks.optim.muon` and `benchmarks.optim.race rivals`. In fine-tuning, Muon lost to AdamW.",
)
# Fine-tuning has none, so that its validation loss can be compared with the starting model's.
LABEL_SMOOTHING = Technique(
    settings=("label_smoothing_factor",),
    needs=Needs.FRESH_MODEL | Needs.ADAMW_SCALE | Needs.STOCK_LOSS,
    choose=lambda _: {"label_smoothing_factor": Choice(_LABEL_SMOOTHING, "the usual value in translation")},
    trial="None of our own: it is the value of fairseq's recipe for IWSLT14.",
)
