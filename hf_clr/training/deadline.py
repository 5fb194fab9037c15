"""Fit a run to `max_minutes`: its length follows the clock, and its cycle is stretched to end with it."""

import math
import time
from collections import deque
from pathlib import Path
from typing import Any

from transformers import ProgressCallback, TrainerCallback

from ..errors import UsageError
from ..files import read_json, write_json
from ..range_test.search import seconds_per_update
from ..range_test.settings import MIN_UPDATES
from .checkpoints import DEADLINE_FILE
from .processes import sum_of_all

# What Trainer is told, until the speed is known.
OPEN_ENDED = 10**9
# The rest is for the last evaluation and the last checkpoint, and for errors.
_AIM = 0.98
# The length is estimated again after this share of what remains, from the speed over so many such stretches.
_REFIT_SHARE, _REMEMBERED_FITS = 0.05, 5
_LONGEST_SEARCH_SHARE = 0.5


class Deadline(TrainerCallback):
    """The budget of one `train()`, less what earlier sittings spent. All processes go by the first one's clock."""

    def __init__(self, minutes: float, checkpoint: Path | None) -> None:
        stored = checkpoint and checkpoint / DEADLINE_FILE
        if stored and not stored.is_file():
            raise UsageError(f"{checkpoint} was not trained under max_minutes, so it has no time to go on from.")
        self.minutes = minutes
        self._began = time.monotonic() - (read_json(stored)["seconds"] if stored else 0)
        self._fits: deque[tuple[int, float]] = deque(maxlen=_REMEMBERED_FITS)
        self._first_step = self._next_step = 0
        self._step_ended = self._longest_report = 0.0

    def affordable_updates(self, trainer: Any) -> int:
        """About how many updates the budget holds, which the search needs to know. Too few for a search are refused."""
        pace = _agreed(trainer, seconds_per_update(trainer))
        updates = int(_agreed(trainer, self._seconds_left) / max(pace, 1e-6))
        if _LONGEST_SEARCH_SHARE * updates < MIN_UPDATES:
            least = math.ceil(10 * MIN_UPDATES * pace / _LONGEST_SEARCH_SHARE / 60 + 1) / 10
            raise UsageError(
                f"max_minutes ({self.minutes:g}) holds about {max(updates, 0)} updates, and the search takes "
                f"{MIN_UPDATES}. Give learning_rate, or at least {least:g} minutes."
            )
        return min(updates, OPEN_ENDED)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._first_step = self._next_step = state.global_step
        self._fits.clear()
        self._fits.append((state.global_step, time.monotonic()))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._step_ended = time.monotonic()

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step > self._first_step:
            self._longest_report = max(self._longest_report, time.monotonic() - self._step_ended)

    def refit(self, trainer: Any) -> int | None:
        """The run's length as it now looks, if it is time to estimate it again."""
        step, now = trainer.state.global_step, time.monotonic()
        if step <= self._first_step or step < self._next_step or step >= trainer.state.max_steps:
            return None
        then_step, then = self._fits[0]
        self._fits.append((step, now))
        left = (self._seconds_left - self._longest_report) / max((now - then) / (step - then_step), 1e-6)
        left = int(min(max(_agreed(trainer, left), 1), OPEN_ENDED - step))
        self._next_step = step + max(min(int(_REFIT_SHARE * left), step - self._first_step), 1)
        return step + left

    def save_to(self, checkpoint: Path, args: Any) -> None:
        if args.should_save:
            write_json(checkpoint / DEADLINE_FILE, {"seconds": time.monotonic() - self._began})

    def load_from(self, checkpoint: Path, args: Any) -> None:
        """The time was read when training began, and a rewind does not give it back."""

    @property
    def _seconds_left(self) -> float:
        return _AIM * 60 * self.minutes - (time.monotonic() - self._began)


def show_length(trainer: Any, total_updates: int) -> None:
    """Tell Trainer where to stop, and its progress bar how long is left."""
    trainer.state.max_steps = total_updates
    trainer.state.compute_steps(trainer.args, total_updates)
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, ProgressCallback) and callback.training_bar is not None:
            callback.training_bar.total = total_updates


def _agreed(trainer: Any, value: float) -> float:
    return sum_of_all([value if trainer.args.process_index == 0 else 0.0])[0]
