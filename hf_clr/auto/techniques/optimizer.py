"""From scratch, train with Muon, a weight decay that grows with the epochs, and translation's usual constants."""

import numpy as np

from ..facts import Facts, Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload

# Times the batch's share of the corpus. At the usual peak, the weights then forget within about two epochs.
_DECAY_FACTOR = 80
# A run of fewer epochs gets less decay, in proportion.
_EPOCHS_FOR_FULL_DECAY = 10
# A small corpus has other regularisers too. Beside them, more decay than this keeps the model from learning.
_DECAY_RANGE = (0.1, 0.4)
_ADAM_BETA2 = 0.98


def optimizer_of(facts: Facts) -> str:
    """Return the optimizer that a fresh model will train with."""
    return facts.given.get("optim", "muon")


def _choose(workload: Workload) -> Choices:
    share_of_text = workload.batch / workload.distinct_tokens
    decay = _DECAY_FACTOR * share_of_text * min(workload.epochs / _EPOCHS_FOR_FULL_DECAY, 1)
    decay = float(f"{np.clip(decay, *_DECAY_RANGE):.2f}")
    return {
        "optim": Choice("muon", "from scratch, this optimizer learns sooner than AdamW"),
        "weight_decay": Choice(decay, "more epochs over a smaller corpus need more decay"),
        "adam_beta2": Choice(_ADAM_BETA2, "the usual value in translation"),
    }


TECHNIQUE = Technique(
    settings=("optim", "weight_decay", "adam_beta2"),
    needs=Needs.FRESH_MODEL | Needs.ADAPTIVE_OPTIMIZER,
    choose=_choose,
    trial="`benchmarks.optim.race` and `benchmarks.auto.trials`. In fine-tuning, Muon lost to AdamW.",
    raised=("weight_decay",),
)
