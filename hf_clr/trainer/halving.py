"""When memory runs out, go on with each batch in halves. An update keeps its rows, so its gradient is the same."""

import logging
import math
from collections.abc import Callable
from pathlib import Path

import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size
from torch import Tensor

from ..errors import TrainingError
from ..runtime.processes import on_main_process
from ..storage.files import read_json, remove, write_json
from ..storage.manifest import HALVING_FILE
from .host import Host

logger = logging.getLogger(__name__)

Batch = dict[str, Tensor]
# Trainer's `training_step`. It takes a batch, and the target tokens of the whole update, by which it divides the loss.
Step = Callable[[Batch, Tensor], Tensor]


class Halving:
    """`parts` is the number of passes that each batch takes.

    One process starts its update again. Several cannot, since the others are waiting inside an exchange of gradients.
    So the one that ran out leaves a note in the run's folder, and ends the run, which resumes in more parts.
    """

    def __init__(self) -> None:
        self.parts = 1
        self._update: list[Batch] = []

    def read_note(self, trainer: Host) -> None:
        note = _note(trainer)
        parts = on_main_process(lambda: read_json(note)["parts"] if note.is_file() else 1)
        if parts > self.parts:
            logger.info("This run has been out of memory, so each batch is taken in %d parts.", parts)
            self.parts = parts

    def remove_note(self, trainer: Host) -> None:
        if trainer.args.should_save:
            remove(_note(trainer))

    def begin_update(self) -> None:
        self._update = []

    def step(self, trainer: Host, step: Step, batch: Batch, tokens: Tensor) -> Tensor:
        """Add a batch's gradient to the update's, and return its loss."""
        if not _has_only_rows(batch):
            return step(batch, tokens)
        self._update.append(batch)
        pending = [batch]
        while True:
            try:
                return [self._in_parts(trainer, step, each, tokens) for each in pending][-1]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self._halve(trainer, error)
            # The error held the pass's tensors until now. A backward pass may have added half a gradient.
            trainer.model.zero_grad()
            clear_device_cache(garbage_collection=True)
            pending = self._update

    def _in_parts(self, trainer: Host, step: Step, batch: Batch, tokens: Tensor) -> Tensor:
        if self.parts == 1:
            return step(batch, tokens)
        parts = split_batch(batch, self.parts)
        losses = [step(part, tokens) for part in parts]
        # Processes exchange gradients in each pass, so one with too few rows makes passes that weigh nothing.
        for _ in range(self.parts - len(parts) if trainer.args.world_size > 1 else 0):
            step(parts[0], tokens * math.inf)
        return torch.stack(losses).sum()

    def _halve(self, trainer: Host, error: RuntimeError) -> None:
        if self.parts >= max(len(batch["labels"]) for batch in self._update):
            raise TrainingError(
                "Out of memory on a single pair. Turn on activation_checkpointing, use LoRA, or drop the longest pairs."
            ) from error
        self.parts *= 2
        if trainer.args.world_size > 1:
            write_json(_note(trainer), {"parts": self.parts})
            raise TrainingError(
                f"Out of memory. Start the run again as it is, and it takes each batch in {self.parts} parts, with "
                "updates of the same size."
            ) from error
        logger.warning("Out of memory. Going on with each batch in %d parts, and updates of the same size.", self.parts)


def may_halve(trainer: Host) -> bool:
    """Return whether this run halves its batches. `auto_find_batch_size` has its own way, and must see the error."""
    return (trainer.args.auto_recipe or trainer.always_halves) and not trainer.args.auto_find_batch_size


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or should_reduce_batch_size(error)


def _has_only_rows(batch: Batch) -> bool:
    """Return whether the batch can be split, since each of its inputs has one entry for each row."""
    rows = len(batch["labels"])
    return all(torch.is_tensor(ids) and ids.shape[:1] == (rows,) for ids in _without_slots(batch).values())


def split_batch(batch: Batch, parts: int) -> list[Batch]:
    """Deal a batch's rows into so many parts, or into fewer if it has too few rows."""
    count = min(parts, len(batch["labels"]))
    columns = {name: ids.tensor_split(count) for name, ids in _without_slots(batch).items()}
    return [{name: pieces[index] for name, pieces in columns.items()} for index in range(count)]


def _without_slots(batch: Batch) -> Batch:
    """The places of the real tokens are those in the whole batch. The fast path can find them again."""
    return {name: ids for name, ids in batch.items() if not name.endswith("_slots")}


def _note(trainer: Host) -> Path:
    return trainer.run_folder() / HALVING_FILE
