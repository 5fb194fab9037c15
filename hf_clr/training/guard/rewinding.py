"""Keep a healthy state of a run, and go back to it. It is a checkpoint, so that it outlives a kill."""

import logging
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._upstream import load_weights, replaced_arguments
from ...files import REWIND_FOLDER, discard, staged
from ..checkpoints import STATE_FILE, checkpoint_step, list_checkpoints
from ..plan import Plan, Rewind

logger = logging.getLogger(__name__)

_STATES_IN_A_RUN, _SHORTEST_INTERVAL = 10, 250


class RewindRequest(BaseException):
    """Leaves the training loop. It is no `Exception`, so that no subclass's handler takes it for an error."""

    def __init__(self, rewind: Rewind) -> None:
        self.rewind = rewind


class HealthyStates:
    """`steps` holds the update to go back to, and then any later one that has yet to prove healthy."""

    def __init__(self, checkpoint: Path | None) -> None:
        self.steps: list[int] = []
        self._checkpoint, self._has_begun = checkpoint, False

    def begin(self, trainer: Any) -> None:
        """Keep the state that training starts from, unless the checkpoint's healthy states are still at hand."""
        if self._has_begun:
            return
        self.steps, self._has_begun = [step for step in self.steps if _state(trainer, step).is_dir()], True
        trainer.accelerator.wait_for_everyone()
        if not self.steps:
            self.steps, start = [trainer.state.global_step], self._checkpoint
            if start is None:
                self._write(trainer)
            elif start != _state(trainer, self.steps[0]):
                _on_saving_processes(trainer, lambda: _copy(start, _state(trainer, self.steps[0])))

    def after_check(self, trainer: Any, is_healthy: bool) -> None:
        step, total = trainer.state.global_step, trainer.state.max_steps
        if not is_healthy:
            del self.steps[1:]
        elif step - self.steps[-1] >= max(total // _STATES_IN_A_RUN, _SHORTEST_INTERVAL) and step < total:
            trainer.guard.check_weights(trainer)
            self.steps = [self.steps[-1], step]
            self._write(trainer)

    def _write(self, trainer: Any) -> None:
        best = trainer.state.best_model_checkpoint
        with replaced_arguments(trainer, save_only_model=False):
            trainer.write_checkpoint(trainer.run_folder() / REWIND_FOLDER)
        trainer.state.best_model_checkpoint = best
        _forget_states(trainer, kept=self.steps)


def with_rewinds(trainer: Any, attempt: Callable[[Path | None], Any], checkpoint: Path | None) -> Any:
    """Train from the checkpoint, and again after each rewind. The healthy states stay only if the run can resume."""
    is_over = False
    try:
        while True:
            try:
                output, is_over = attempt(checkpoint), True
                return output
            except RewindRequest as request:
                checkpoint = _go_back(trainer, request.rewind)
    finally:
        if is_over or trainer.checkpoints.last is None:
            _forget_states(trainer)


def _go_back(trainer: Any, rewind: Rewind) -> Path:
    """Put the rewind in the healthy state's plan, and undo what came after. Training then resumes from that state."""
    state, run_folder = _state(trainer, rewind.back_to), trainer.run_folder()
    rewinds = (*trainer.plan.rewinds, rewind)
    message = "At update %d the model %s. Going back to update %d, with %s."
    logger.warning(message, rewind.step, rewind.cause, rewind.back_to, rewind.remedy)

    def undo() -> None:
        saved_at = (state / STATE_FILE).stat().st_mtime
        for checkpoint in reversed(list_checkpoints(run_folder)):  # An earlier run's checkpoints are older.
            if checkpoint_step(checkpoint) >= rewind.back_to and checkpoint.stat().st_mtime >= saved_at:
                discard(checkpoint)
        replace(Plan.load(state) or trainer.plan, rewinds=rewinds).save(state)
        if rewind.back_to and trainer.args.save_strategy != "no":
            _copy(state, run_folder / state.name)

    _on_saving_processes(trainer, undo)
    earlier = [path for path in list_checkpoints(run_folder) if checkpoint_step(path) <= rewind.back_to]
    trainer.checkpoints.last = earlier[-1] if earlier else None
    load_weights(trainer, state)
    return state


def _forget_states(trainer: Any, kept: Collection[int] = ()) -> None:
    folder = trainer.run_folder() / REWIND_FOLDER
    if trainer.args.should_save:
        for state in {*list_checkpoints(folder)} - {_state(trainer, step) for step in kept}:
            discard(state)
        with suppress(OSError):
            folder.rmdir()


def _state(trainer: Any, step: int) -> Path:
    return trainer.run_folder() / REWIND_FOLDER / f"checkpoint-{step}"


def _copy(checkpoint: Path, target: Path) -> None:
    with staged(target) as draft:
        shutil.copytree(checkpoint, draft)


def _on_saving_processes(trainer: Any, work: Callable[[], None]) -> None:
    if trainer.args.should_save:
        work()
    trainer.accelerator.wait_for_everyone()
