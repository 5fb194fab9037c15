"""Before a run that may rewind, check a given peak that is large beside the weights.

Such a peak can harm with no collapse and no spike, and nothing in the run's own curves then tells it from a good one.
"""

import logging
from collections.abc import Callable
from statistics import median
from typing import Any

from ...errors import UsageError
from ...optimizers.profiles import kind_for
from ...range_test.result import RangeTestResult
from ...schedules.scheduler import peak_of
from ...sharding import is_sharded
from ..plan import Rewind
from ..processes import largest_of_all

logger = logging.getLogger(__name__)

# An adaptive optimizer's rate is the size of its step. From scratch, the best is about a fifth of a weight's spread.
_SUSPECT_SHARE_OF_SPREAD = 0.3
_HARMFUL_MULTIPLE = 2
# A search would add too much to a shorter run.
_SHORTEST_VETTED_RUN = 300


def vet_peak(trainer: Any, search: Callable[[Any], RangeTestResult]) -> tuple[Rewind, ...]:
    """A rewind to the peak that a range test finds, if the given one is far above that. The search leaves no trace."""
    args, optimizer = trainer.args, trainer.optimizer
    peak = args.learning_rate if optimizer is None else peak_of(optimizer)
    if kind_for(trainer) == "sgd" or is_sharded(trainer):
        return ()
    if not largest_of_all(peak > _SUSPECT_SHARE_OF_SPREAD * _spread(trainer.model)):
        return ()
    if trainer.set_initial_training_values(args, trainer.get_train_dataloader())[-1] < _SHORTEST_VETTED_RUN:
        return ()
    logger.warning("A peak of %g is large beside the weights, so a range test checks it.", peak)
    try:
        found = search(trainer)
    except UsageError as error:
        logger.warning("It goes unchecked. %s", error)
        return ()
    if not found.confident or peak <= _HARMFUL_MULTIPLE * found.max_lr:
        return ()
    logger.warning("Starting with the peak that the test found, %g, in place of %g.", found.max_lr, peak)
    return (Rewind(0, 0, "had a peak of over twice what a range test finds", peak, found.max_lr),)


def _spread(model: Any) -> float:
    """Of the usual matrix that is trained. Half of an adapter starts at zero, and does not count."""
    matrices = [weight.detach() for weight in model.parameters() if weight.requires_grad and weight.ndim > 1]
    spreads = [spread for weight in matrices if (spread := float(weight.float().square().mean().sqrt()))]
    return median(spreads) if spreads else float("inf")
