"""Keep a healthy state of a run, and go back to it. It is a checkpoint, so that it outlives a kill."""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..._upstream import load_weights, replaced_arguments
from ...runtime.sharding import uses_fsdp2
from ...storage.files import copy_folder, discard, read_json, write_json
from ...storage.manifest import PLAN_FILE, REWIND_FOLDER, list_checkpoints
from ..checkpoints import Checkpoints
from ..host import Host
from ..schedule_plan import SchedulePlan

logger = logging.getLogger(__name__)

_STATES_IN_A_RUN = 10
_SHORTEST_INTERVAL = 250


class RewindRequest(BaseException):
    """Leaves the training loop. It is no `Exception`, so that no subclass's handler takes it for an error."""

    def __init__(self, plan: SchedulePlan) -> None:
        self.plan = plan  # Its last rewind is the one to make.


class HealthyStates:
    """`steps` holds the update to go back to, and then any later one that has yet to prove healthy."""

    def __init__(self, checkpoint: Path | None) -> None:
        self.steps: list[int] = []
        self._checkpoint = checkpoint
        self._has_begun = False

    def begin(self, trainer: Host) -> None:
        """Keep the state that training starts from, unless the checkpoint's healthy states are still at hand."""
        if self._has_begun:
            return
        self.steps = [step for step in self.steps if _state(trainer, step).is_dir()]
        self._has_begun = True
        trainer.accelerator.wait_for_everyone()
        if self.steps:
            return
        self.steps = [trainer.state.global_step]
        if self._checkpoint is None:
            self._write(trainer)
        elif self._checkpoint != _state(trainer, self.steps[0]):
            if trainer.args.should_save:
                copy_folder(self._checkpoint, _state(trainer, self.steps[0]))
            trainer.accelerator.wait_for_everyone()

    def is_due(self, step: int, total: int) -> bool:
        return step - self.steps[-1] >= max(total // _STATES_IN_A_RUN, _SHORTEST_INTERVAL) and step < total

    def keep(self, trainer: Host) -> None:
        """The state before this one has now proved healthy."""
        self.steps = [self.steps[-1], trainer.state.global_step]
        self._write(trainer)

    def distrust_latest(self) -> None:
        del self.steps[1:]

    def _write(self, trainer: Host) -> None:
        best = trainer.state.best_model_checkpoint
        with replaced_arguments(trainer, save_only_model=False):
            trainer.write_checkpoint(trainer.run_folder() / REWIND_FOLDER)
        trainer.state.best_model_checkpoint = best
        _forget_states(trainer, kept=self.steps)


def with_rewinds(
    trainer: Host, checkpoints: Checkpoints, attempt: Callable[[Path | None], Any], start: Path | None
) -> Any:
    """Train from a checkpoint, and again after each rewind. The healthy states stay only if the run can resume."""
    is_over = False
    try:
        while True:
            try:
                output = attempt(start)
                is_over = True
                return output
            except RewindRequest as request:
                start = _go_back(trainer, checkpoints, request.plan)
    finally:
        if is_over or not checkpoints.can_resume():
            _forget_states(trainer)


def _go_back(trainer: Host, checkpoints: Checkpoints, plan: SchedulePlan) -> Path:
    """Put the rewind in the healthy state's plan, and undo what came after. Training then resumes from that state."""
    rewind = plan.rewinds[-1]
    state = _state(trainer, rewind.back_to)
    message = "At update %d the model %s. Going back to update %d, with %s."
    logger.warning(message, rewind.step, rewind.cause, rewind.back_to, rewind.remedy)
    if trainer.args.should_save:
        own = read_json(state / PLAN_FILE) if (state / PLAN_FILE).is_file() else asdict(plan)
        write_json(state / PLAN_FILE, own | {"rewinds": [*map(asdict, plan.rewinds)]})
    checkpoints.go_back(trainer, state)
    if not uses_fsdp2(trainer):  # There the loop loads them.
        load_weights(trainer, state)
    return state


def _forget_states(trainer: Host, kept: Collection[int] = ()) -> None:
    folder = trainer.run_folder() / REWIND_FOLDER
    if trainer.args.should_save:
        for state in {*list_checkpoints(folder)} - {_state(trainer, step) for step in kept}:
            discard(state)
        with suppress(OSError):
            folder.rmdir()


def _state(trainer: Host, step: int) -> Path:
    return trainer.run_folder() / REWIND_FOLDER / f"checkpoint-{step}"
