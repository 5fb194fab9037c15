"""Give a short fine-tuning run a rate from the size of its weights, in place of a learning-rate search."""

import numpy as np

from ...range_test.estimate import fine_tuning_peak
from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload

_RATE_SETTINGS = {"learning_rate", "base_lr", "auto_find_lr"}
# A search of 100 updates with its readings is then at most a fifth of the run, even on a slow device.
_FEWEST_UPDATES_FOR_A_SEARCH = 1500
# A smaller corpus would be memorised at the full rate. Its share of the rate is the cube root of its share of this.
_TOKENS_FOR_THE_FULL_RATE = 3e6
_SMALLEST_SHARE_OF_THE_RATE = 0.25


def _choose(workload: Workload) -> Choices:
    facts = workload.facts
    network = facts.network
    if facts.given.keys() & _RATE_SETTINGS or workload.updates >= _FEWEST_UPDATES_FOR_A_SEARCH:
        return {}
    assert network.usual_weight
    rate = fine_tuning_peak(network.usual_weight, network.width, network.trained / network.weights)
    if not facts.has_new_language:
        rate *= np.clip(np.cbrt(facts.tokens / _TOKENS_FOR_THE_FULL_RATE), _SMALLEST_SHARE_OF_THE_RATE, 1)
    reason = "estimated from the size of the weights, since the run is too short to be worth a learning-rate search"
    return {"learning_rate": Choice(float(f"{rate:.2g}"), reason)}


TECHNIQUE = Technique(
    settings=("learning_rate",),
    needs=Needs.PRETRAINED_MODEL | Needs.ADAPTIVE_OPTIMIZER,
    choose=_choose,
    trial="`benchmarks.auto.fine_tuning`: t5-small on 200 and 2,000 pairs of support chats.",
)
