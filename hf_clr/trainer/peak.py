"""Find the peak rate with a range test, or check a given one with it."""

import logging
import warnings
from pathlib import Path
from typing import Any

from .._upstream import replaced_arguments
from ..errors import UsageError
from ..models.weights import usual_weight
from ..optim.cycle import DEFAULT_BASE_SHARE
from ..optim.scheduler import peak_of
from ..optim.table import kind_for
from ..range_test.result import RangeTestResult
from ..range_test.search import find_learning_rate
from ..runtime.processes import largest_of_all
from ..runtime.sharding import is_sharded
from ..storage.manifest import RANGE_TEST_FILE
from .deadline import Deadline
from .host import Host, restore
from .plan import Rewind

logger = logging.getLogger(__name__)

# An adaptive optimizer's rate is the size of its step. From scratch, the best is about a fifth of a usual weight.
_SUSPECT_SHARE_OF_WEIGHT = 0.3
_HARMFUL_MULTIPLE = 2
# A search would add too much to a shorter run.
_SHORTEST_CHECKED_RUN = 300


class PeakSearch:
    """`result` is what `auto_find_lr` found. Each checkpoint holds it, so that a resumed run does not search again."""

    state_file = RANGE_TEST_FILE

    def __init__(self, deadline: Deadline | None = None) -> None:
        self.result: RangeTestResult | None = None
        self._deadline = deadline

    def find(self, trainer: Host, checkpoint: Path | None, earlier: RangeTestResult | None) -> RangeTestResult:
        """Search, unless the checkpoint has a result or there is an `earlier` one."""
        args = trainer.args
        if args.learning_rate is not None:  # Set since the arguments were checked, as by a hyperparameter search.
            raise UsageError("auto_find_lr searches for learning_rate: give one or the other.")
        if checkpoint is None:
            self.result = earlier or self._search(trainer)
            if args.should_save:
                self.result.save(trainer.run_folder())
            if not self.result.confident:
                warnings.warn(f"Training with cautious bounds. {self.result.advice}", stacklevel=2)
        elif not restore(self, checkpoint):
            raise UsageError(f"{checkpoint} holds no range test. Give learning_rate in place of auto_find_lr.")
        assert self.result
        if args.is_cyclical and (args.base_lr or 0) > (peak := self.result.max_lr):
            raise UsageError(
                f"base_lr ({args.base_lr:g}) is above the peak that the range test found ({peak:g}). "
                f"Leave it out, or try {peak * DEFAULT_BASE_SHARE:.1g}."
            )
        return self.result

    def check_given(self, trainer: Host) -> tuple[Rewind, ...]:
        """A rewind to the peak that a range test finds, if the given one is far above that.

        Such a peak can harm with no collapse and no spike, so that the guard would never see it.
        """
        peak = trainer.args.learning_rate if trainer.optimizer is None else peak_of(trainer.optimizer)
        if kind_for(trainer) == "sgd" or is_sharded(trainer):
            return ()
        usual = usual_weight(weight for weight in trainer.model.parameters() if weight.requires_grad)
        is_large = largest_of_all(usual is not None and peak > _SUSPECT_SHARE_OF_WEIGHT * usual)
        if not is_large or trainer.planned_updates() < _SHORTEST_CHECKED_RUN:
            return ()
        logger.warning("A peak of %g is large beside the weights, so a range test checks it.", peak)
        try:
            found = self._search(trainer)
        except UsageError as error:
            logger.warning("It goes unchecked. %s", error)
            return ()
        if not found.confident or peak <= _HARMFUL_MULTIPLE * found.max_lr:
            return ()
        logger.warning("Starting with the peak that the test found, %g, in place of %g.", found.max_lr, peak)
        return (Rewind(0, 0, "had a peak of over twice what a range test finds", peak, found.max_lr),)

    def state_dict(self) -> dict[str, Any] | None:
        return self.result.to_dict() if self.result else None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.result = RangeTestResult.from_dict(state)

    def _search(self, trainer: Host) -> RangeTestResult:
        """For a run of the planned length, which under a deadline is timed first."""
        length = {"max_steps": self._deadline.affordable_updates(trainer)} if self._deadline else {}
        with replaced_arguments(trainer, **length):
            return find_learning_rate(trainer)
