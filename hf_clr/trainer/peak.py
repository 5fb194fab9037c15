"""Find the peak rate, with a range test if the run can afford one, or check a given peak."""

import logging
import warnings
from pathlib import Path
from typing import Any

from .._upstream import replaced_arguments
from ..errors import UsageError
from ..models.weights import usual_weight
from ..optim.cycle import DEFAULT_BASE_SHARE
from ..optim.scheduler import peak_of
from ..optim.table import PROFILES, has_adamw_scale, kind_for
from ..range_test.estimate import brief_muon_peak, estimate_peak
from ..range_test.result import RangeTestResult
from ..range_test.search import find_learning_rate, require_restorable, search_updates
from ..runtime.processes import largest_of_all
from ..runtime.sharding import is_sharded_otherwise, whole
from ..storage.files import read_json
from ..storage.manifest import PLAN_FILE, RANGE_TEST_FILE
from .announcing import announce
from .deadline import Deadline
from .host import Host, restore
from .schedule_plan import Rewind, SchedulePlan

logger = logging.getLogger(__name__)

# An adaptive optimizer's rate is the size of its step. From scratch, the best is about a fifth of a usual weight.
_SUSPECT_SHARE_OF_WEIGHT = 0.3
_HARMFUL_MULTIPLE = 2
# A search would add too much to a shorter run.
_SHORTEST_CHECKED_RUN = 300
# A given peak is far off at this many times the estimate, or this many times less.
_FAR = 10


class PeakSearch:
    """`result` is the run's range test, if it had one. Each checkpoint holds it, so a resume does not search."""

    state_file = RANGE_TEST_FILE

    def __init__(self, deadline: Deadline | None = None) -> None:
        self.result: RangeTestResult | None = None
        self._deadline = deadline

    def find(self, trainer: Host, checkpoint: Path | None, earlier: RangeTestResult | None) -> float:
        """The peak. There is no search if the checkpoint has a peak, or there is an `earlier` result."""
        args = trainer.args
        if args.learning_rate is not None:  # Set since the arguments were checked, as by a hyperparameter search.
            raise UsageError("auto_find_lr searches for learning_rate: give one or the other.")
        peak = self._resume(checkpoint) if checkpoint else self._find_afresh(trainer, earlier)
        if args.is_cyclical and (args.base_lr or 0) > peak:
            raise UsageError(
                f"base_lr ({args.base_lr:g}) is above the peak that was found ({peak:g}). "
                f"Leave it out, or try {peak * DEFAULT_BASE_SHARE:.1g}."
            )
        return peak

    def _resume(self, checkpoint: Path) -> float:
        if restore(self, checkpoint) and self.result:
            return self.result.max_lr
        if not (checkpoint / PLAN_FILE).is_file():
            raise UsageError(f"{checkpoint} holds no range test. Give learning_rate in place of auto_find_lr.")
        plan = SchedulePlan.from_dict(read_json(checkpoint / PLAN_FILE))
        return plan.rewinds[0].old_max_lr if plan.rewinds else plan.max_lr

    def _find_afresh(self, trainer: Host, earlier: RangeTestResult | None) -> float:
        self.result = earlier
        if self.result is None:
            require_restorable(trainer)
            updates = self._affordable_updates(trainer)
            # Under a deadline, a search takes its time from training.
            if updates and (peak := brief_muon_peak(trainer, updates)):
                return _announce_estimate(trainer, peak)
            self.result = self._search(trainer, updates)
        if self.result is None:
            return _estimate(trainer)
        if trainer.args.should_save:
            self.result.save(trainer.run_folder())
        if not self.result.confident:
            warnings.warn(f"Training with cautious bounds. {self.result.advice}", stacklevel=3)
        return self.result.max_lr

    def check_given(self, trainer: Host) -> tuple[Rewind, ...]:
        """A rewind to the peak that a range test finds, if the given one is far above that.

        Such a peak can harm with no collapse and no spike, so that the guard would never see it.
        """
        peak = trainer.args.learning_rate if trainer.optimizer is None else peak_of(trainer.optimizer)
        if kind_for(trainer) == "sgd" or is_sharded_otherwise(trainer):
            return ()
        usual = usual_weight(whole(weight) for weight in trainer.model.parameters() if weight.requires_grad)
        is_large = largest_of_all(usual is not None and peak > _SUSPECT_SHARE_OF_WEIGHT * usual)
        if not is_large or trainer.planned_updates() < _SHORTEST_CHECKED_RUN:
            return ()
        logger.warning("The peak learning rate, %g, is high for these weights, so a range test will check it.", peak)
        try:
            require_restorable(trainer)
            found = self._search(trainer, self._affordable_updates(trainer))
        except UsageError as error:
            logger.warning("The learning rate cannot be checked. %s", error)
            return ()
        if found is None:
            logger.warning("The learning rate is not checked, since this run is too short to be worth a range test.")
            return ()
        if not found.confident or peak <= _HARMFUL_MULTIPLE * found.max_lr:
            logger.warning("Keeping your peak learning rate of %g.", peak)
            return ()
        logger.warning(
            "Training with the peak learning rate that the test found, %g, in place of %g.", found.max_lr, peak
        )
        return (Rewind(0, 0, "had a peak of over twice what a range test finds", peak, found.max_lr),)

    def state_dict(self) -> dict[str, Any] | None:
        return self.result.to_dict() if self.result else None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.result = RangeTestResult.from_dict(state)

    def _affordable_updates(self, trainer: Host) -> int | None:
        """Time the run, and return how many updates its deadline allows. With no deadline, return None."""
        return self._deadline.affordable_updates(trainer) if self._deadline else None

    def _search(self, trainer: Host, affordable_updates: int | None) -> RangeTestResult | None:
        """Run a range test, or return None if the run is too short."""
        length = {"max_steps": affordable_updates} if affordable_updates else {}
        with replaced_arguments(trainer, **length):
            updates = search_updates(trainer, trainer.planned_updates())
            return find_learning_rate(trainer, num_updates=updates) if updates else None


def remark_on_given_peak(trainer: Host) -> None:
    """Say so if `learning_rate` is far from what the weights suggest. An optimizer that was passed in has its own."""
    given = trainer.args.learning_rate
    if not given or trainer.optimizer is not None or trainer.optimizer_cls_and_kwargs or is_sharded_otherwise(trainer):
        return
    optim = trainer.args.optimizer_name
    usual = estimate_peak(trainer) if has_adamw_scale(optim) else None
    if usual is None or 1 / _FAR < given / usual < _FAR:
        return
    side, effect = ("above", "harm the model") if given > usual else ("below", "teach it little")
    announce(
        trainer,
        f"learning_rate ({given:g}) is far {side} the {usual:g} that this model's weights suggest, and may {effect}. "
        "To have a rate chosen, give auto_find_lr in its place.",
    )


def _announce_estimate(trainer: Host, peak: float) -> float:
    announce(
        trainer, f"This run is too short to be worth a learning-rate search, so its peak is an estimate: {peak:g}."
    )
    return peak


def _estimate(trainer: Host) -> float:
    if peak := estimate_peak(trainer, is_short=True):
        return _announce_estimate(trainer, peak)
    peak = PROFILES[kind_for(trainer)].cautious_lr
    warnings.warn(
        "This run is too short to be worth a learning-rate search, so it uses a cautious peak learning rate of "
        f"{peak:g}, and may learn little. Give learning_rate. To find one, use find_learning_rate or "
        "`hf-clr range-test`.",
        stacklevel=2,
    )
    return peak
