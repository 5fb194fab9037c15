"""Fit a run to `max_minutes`: its length follows the clock, and its cycle is stretched to end with it."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import ProgressCallback, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from .._upstream import replaced_arguments
from ..errors import UsageError
from ..range_test.search import seconds_per_update
from ..runtime.processes import sum_of_all
from ..storage.manifest import DEADLINE_FILE
from .host import Host, restore

# What Trainer is told, until the speed is known.
OPEN_ENDED = 10**9
# The rest is for the last evaluation and the last checkpoint, and for errors.
_AIM = 0.98
# The length is estimated again after this share of what remains, from the speed over so many such stretches.
_REFIT_SHARE = 0.05
_REMEMBERED_FITS = 5


class Deadline(TrainerCallback):
    """The clock of one `train()`, which began when its run first did. All processes go by the first one's."""

    state_file = DEADLINE_FILE

    def __init__(self, minutes: float) -> None:
        self.minutes = minutes
        self._began = time.monotonic()
        self._fits: deque[tuple[int, float]] = deque(maxlen=_REMEMBERED_FITS)
        self._first_step = self._next_step = 0
        self._step_ended = self._longest_report = 0.0

    def affordable_updates(self, trainer: Host) -> int:
        """About how many updates the budget holds, which the search needs to know."""
        pace = _agreed(trainer, seconds_per_update(trainer))
        updates = int(_agreed(trainer, self._seconds_left) / max(pace, 1e-6))
        return min(max(updates, 1), OPEN_ENDED)

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._first_step = self._next_step = state.global_step
        self._fits.clear()
        self._fits.append((state.global_step, time.monotonic()))

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._step_ended = time.monotonic()

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if state.global_step > self._first_step:
            self._longest_report = max(self._longest_report, time.monotonic() - self._step_ended)

    def refit(self, trainer: Host, updates_per_epoch: int | None) -> int | None:
        """The run's length as it now looks, if it is time to estimate it again."""
        step = trainer.state.global_step
        now = time.monotonic()
        if step <= self._first_step or step < self._next_step or step >= trainer.state.max_steps:
            return None
        then_step, then = self._fits[0]
        self._fits.append((step, now))
        left = (self._seconds_left - self._longest_report) / max((now - then) / (step - then_step), 1e-6)
        left = int(min(max(_agreed(trainer, left), 1), OPEN_ENDED - step))
        self._next_step = step + max(min(int(_REFIT_SHARE * left), step - self._first_step), 1)
        if trainer.args.max_epochs and updates_per_epoch:
            return max(min(step + left, math.ceil(trainer.args.max_epochs * updates_per_epoch)), step)
        return step + left

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": time.monotonic() - self._began}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Only as `train()` begins: a rewind does not give the time back."""
        self._began = time.monotonic() - state["seconds"]

    @property
    def _seconds_left(self) -> float:
        return _AIM * 60 * self.minutes - (time.monotonic() - self._began)


@contextmanager
def keeping_deadline(trainer: Host, checkpoint: Path | None) -> Iterator[Deadline | None]:
    """Under `max_minutes`, start the clock, and leave the run's length open for the planner to fit."""
    if not trainer.args.max_minutes:
        yield None
        return
    deadline = Deadline(trainer.args.max_minutes)
    if checkpoint and not restore(deadline, checkpoint):
        raise UsageError(f"{checkpoint} was not trained under max_minutes, so it cannot be resumed with a deadline.")
    trainer.add_callback(deadline)
    try:
        with replaced_arguments(trainer, max_steps=OPEN_ENDED):
            yield deadline
    finally:
        trainer.remove_callback(deadline)


def show_length(trainer: Host, total_updates: int) -> None:
    """Tell Trainer where to stop, and its progress bar how long is left."""
    trainer.state.max_steps = total_updates
    trainer.state.compute_steps(trainer.args, total_updates)
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, ProgressCallback) and callback.training_bar is not None:
            callback.training_bar.total = total_updates


def _agreed(trainer: Host, value: float) -> float:
    return sum_of_all([value if trainer.args.process_index == 0 else 0.0])[0]
