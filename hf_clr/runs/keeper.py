"""A run's folder, while its trainer writes to it."""

import shutil
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..storage.manifest import (
    RANGE_TEST_FILES,
    Use,
    names_with,
)
from .writer import RunWriter


class FolderKeeper(TrainerCallback):
    """Keeps the run's folder in order while the trainer writes to it."""

    def __init__(self, writer: RunWriter, searches: bool) -> None:
        self._writer = writer
        self._searches = searches

    def adopt_range_test(self) -> None:
        """The trainer writes it in place."""
        if self._searches:
            self._writer.files.adopt(RANGE_TEST_FILES)
            self._searches = False

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if state.is_world_process_zero:
            self.adopt_range_test()

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if state.is_world_process_zero:
            self._writer.settle()

    def save_to(self, checkpoint: Path, args: TrainingArguments) -> None:
        """A checkpoint that is copied or linked elsewhere is then whole."""
        for path in (self._writer.path / name for name in names_with(Use.TRAVELS)):
            if args.should_save and path.is_file():
                shutil.copyfile(path, checkpoint / path.name)

    def load_from(self, checkpoint: Path, args: TrainingArguments) -> None:
        """The run's folder has the same files."""
