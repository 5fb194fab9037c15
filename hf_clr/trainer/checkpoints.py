"""Checkpoints that appear whole or not at all, and resuming only from whole ones."""

import json
import shutil
import warnings
import zipfile
from collections.abc import Callable, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import TrainerState, TrainingArguments
from transformers.trainer import OPTIMIZER_NAME
from transformers.trainer_utils import sort_checkpoints

from .._upstream import replaced_arguments
from ..errors import TrainingError, UsageError, first_line
from ..range_test.result import RangeTestResult
from ..runtime.sharding import is_sharded, is_whole_or_sharded_by_us
from ..storage.files import copy_folder, discard, publish, read_json, remove, write_json
from ..storage.manifest import (
    BATCHING_FILE,
    DEADLINE_FILE,
    FSDP_OPTIMIZER_FILE,
    FSDP_WEIGHTS_FILE,
    GUARD_FILE,
    OUTSIDE_WEIGHTS_FILE,
    PLAN_FILE,
    RANGE_TEST_FILE,
    STATE_FILE,
    checkpoint_step,
    list_checkpoints,
)
from .host import Host, Stateful
from .loaded_weights import save_samples
from .schedule_plan import SchedulePlan

_STAGING = "_partial-checkpoint"
# Each resumable checkpoint has a match for one pattern of each line. The alternatives are PEFT's, FSDP's, DeepSpeed's.
_PARTS = {
    "trainer state": [STATE_FILE],
    "weights": ["*model*.safetensors", "*/*.safetensors", "*model*.bin", "pytorch_model_fsdp*", "global_step*"],
    "optimizer state": ["optimizer*", "global_step*"],
    "scheduler state": ["scheduler.pt", "global_step*"],
    "RNG state": ["rng_state*.pth"],
}
# By name or else by suffix. Each raises if its file is damaged.
_READERS: dict[str, Callable[[Path], Any]] = {
    STATE_FILE: lambda path: (TrainerState.load_from_json(path), read_json(path)["global_step"] + 0),
    PLAN_FILE: lambda path: SchedulePlan.from_dict(read_json(path)),
    BATCHING_FILE: lambda path: read_json(path)["max_tokens"],
    GUARD_FILE: lambda path: itemgetter("checks", "updates", "overflows", "states")(read_json(path)),
    RANGE_TEST_FILE: RangeTestResult.load,
    DEADLINE_FILE: lambda path: read_json(path)["seconds"] + 0,
    ".json": lambda path: json.loads(path.read_bytes()),
    ".safetensors": lambda path: safe_open(path, "pt"),
    **dict.fromkeys(
        (".pt", ".pth", FSDP_OPTIMIZER_FILE, FSDP_WEIGHTS_FILE), lambda path: zipfile.ZipFile(path).close()
    ),
}


def find_defect(checkpoint: Path) -> str | None:
    """Why training cannot resume from this folder, or None if it can."""
    for part, patterns in _PARTS.items():
        if not any(any(checkpoint.glob(pattern)) for pattern in patterns):
            return f"it has no {part}"
    for path in checkpoint.iterdir():
        try:
            _READERS.get(path.name, _READERS.get(path.suffix, bool))(path)
        except (ValueError, TypeError, KeyError, SafetensorError, zipfile.BadZipFile):
            return f"{path.name} is cut short or damaged"
    return None


def newest_checkpoint(run_folder: Path) -> Path | None:
    """The newest checkpoint that training can resume from, with a warning for each newer one."""
    for checkpoint in reversed(list_checkpoints(run_folder)):
        defect = find_defect(checkpoint)
        if defect is None:
            return checkpoint
        warnings.warn(f"Skipping {checkpoint}: {defect}.", stacklevel=2)
    return None


@runtime_checkable
class CheckpointPart(Protocol):
    """A callback with these two methods has its own files saved within each whole checkpoint."""

    def save_to(self, checkpoint: Path, args: TrainingArguments) -> None: ...

    def load_from(self, checkpoint: Path, args: TrainingArguments) -> None: ...


class Checkpoints:
    """Writes each checkpoint aside, renames it once every process is done, and only then deletes an old one."""

    _last: Path | None = None

    def describe_last(self) -> str:
        return f"The last good checkpoint is {self._last}." if self._last else "There is no checkpoint yet."

    def can_resume(self) -> bool:
        return self._last is not None

    def optimizer_group_sizes(self) -> list[int] | None:
        """Return the number of weights in each of the last checkpoint's optimizer groups, if it has any."""
        if self._last is None or not (self._last / OPTIMIZER_NAME).is_file():
            return None
        state = torch.load(self._last / OPTIMIZER_NAME, map_location="cpu", mmap=True, weights_only=True)
        return [len(group["params"]) for group in state["param_groups"]]

    def go_back(self, trainer: Host, state: Path) -> None:
        """Drop the checkpoints from after a state that was written aside, and let it take their place."""
        run_folder = trainer.run_folder()
        step = checkpoint_step(state)
        if trainer.args.should_save:
            saved_at = (state / STATE_FILE).stat().st_mtime
            for checkpoint in reversed(list_checkpoints(run_folder)):  # An earlier run's checkpoints are older.
                if checkpoint_step(checkpoint) >= step and checkpoint.stat().st_mtime >= saved_at:
                    discard(checkpoint)
            if step and trainer.args.save_strategy != "no":
                copy_folder(state, run_folder / state.name)
        trainer.accelerator.wait_for_everyone()
        earlier = [path for path in list_checkpoints(run_folder) if checkpoint_step(path) <= step]
        self._last = earlier[-1] if earlier else None

    def choose(self, args: TrainingArguments, wanted: Any) -> Path | None:
        """The checkpoint that `resume_from_checkpoint` stands for, if it is whole."""
        self._last = None
        if not wanted:
            return None
        self._last = checkpoint = newest_checkpoint(Path(args.output_dir)) if wanted is True else Path(wanted)
        if checkpoint is None:
            raise UsageError(f"There is no complete checkpoint in {args.output_dir} to resume from.")
        if defect := find_defect(checkpoint) if checkpoint.is_dir() else "there is no such folder":
            raise UsageError(f"Cannot resume from {checkpoint}: {defect}.")
        return checkpoint

    @staticmethod
    def require_same_batches(args: TrainingArguments, checkpoint: Path) -> None:
        if (checkpoint / BATCHING_FILE).is_file():
            saved = read_json(checkpoint / BATCHING_FILE)
        else:  # A stock Trainer's checkpoint has an RNG file for each process.
            saved = {"the number of processes": len(list(checkpoint.glob("rng_state*.pth")))}
        for name, value in _batching(args).items():
            if saved.get(name, value) != value and not args.ignore_data_skip:
                raise UsageError(
                    f"Cannot resume from {checkpoint}: {name} was {saved[name]} and is now {value}, which changes the "
                    "updates in an epoch, and so the place in the data and in the schedule. Change it back."
                )

    @staticmethod
    def require_same_sharding(trainer: Host, checkpoint: Path) -> None:
        """FSDP stores the weights and the optimizer's state in files of its own."""
        was_sharded = any(checkpoint.glob("pytorch_model_fsdp*"))
        if was_sharded != trainer.is_fsdp_enabled:
            how = "under" if was_sharded else "without"
            raise UsageError(f"Cannot resume from {checkpoint}: it was trained {how} FSDP. Launch it as before.")

    def write(self, trainer: Host, parts: Sequence[Stateful], aside: Path | None = None) -> None:
        """Write a checkpoint. One that goes into the folder `aside` does not count among the run's."""
        args = trainer.args
        state = trainer.state
        run_folder = trainer.run_folder()
        final = (aside or run_folder) / f"checkpoint-{state.global_step}"
        draft = run_folder / _STAGING / final.name
        if args.should_save:
            remove(draft.parent)
        trainer.accelerator.wait_for_everyone()
        try:
            trainer.write_stock_checkpoint(draft.parent)
            draft.mkdir(parents=True, exist_ok=True)
            for callback in _saving_callbacks(trainer):
                callback.save_to(draft, args)
            if is_whole_or_sharded_by_us(trainer):
                save_samples(trainer.model, draft, args.should_save)
            if state.best_model_checkpoint == str(draft):
                state.best_model_checkpoint = str(final)
            trainer.accelerator.wait_for_everyone()
            if args.should_save:
                state.save_to_json(draft / STATE_FILE)  # Again, now that it names the best checkpoint's final path.
                write_json(draft / BATCHING_FILE, _batching(args))
                for part in parts:
                    if (content := part.state_dict()) is not None:
                        write_json(draft / part.state_file, content)
                if outside := _weights_outside_model(trainer):
                    save_file(
                        {name: weight.detach().cpu().contiguous() for name, weight in outside.items()},
                        draft / OUTSIDE_WEIGHTS_FILE,
                    )
                final.parent.mkdir(exist_ok=True)
                publish(draft, final)
        # torch reports a failed write as a RuntimeError.
        except (OSError, RuntimeError, SafetensorError) as error:
            free = shutil.disk_usage(run_folder).free
            shutil.rmtree(draft.parent, ignore_errors=True)
            raise TrainingError(
                f"Could not write {final} ({first_line(error)}). Is the disk full? It had {free // 2**20} MB left. "
                f"{self.describe_last()}"
            ) from error
        self._last = self._last if aside else final
        if args.should_save:
            remove(draft.parent)
            _rotate(run_folder, None if aside else args.save_total_limit, final, state.best_model_checkpoint)
        trainer.accelerator.wait_for_everyone()

    def save_to_resume(self, trainer: Host) -> None:
        if (
            trainer.args.save_only_model
            or self._last != trainer.run_folder() / f"checkpoint-{trainer.state.global_step}"
        ):
            with replaced_arguments(trainer, save_only_model=False):
                trainer.save_checkpoint()

    def load_parts(self, trainer: Host, checkpoint: Path) -> None:
        for callback in _saving_callbacks(trainer):
            callback.load_from(checkpoint, trainer.args)
        if (checkpoint / OUTSIDE_WEIGHTS_FILE).is_file():
            weights = _weights_outside_model(trainer)
            for name, saved in load_file(checkpoint / OUTSIDE_WEIGHTS_FILE).items():
                weights[name].data.copy_(saved)

    def keep_only_best(self, trainer: Host) -> None:
        """At the end of a run, `save_total_limit=1` no longer spares the newest checkpoint beside the best."""
        if trainer.args.should_save and trainer.args.save_total_limit == 1 and trainer.state.best_model_checkpoint:
            _rotate(trainer.run_folder(), 1, trainer.state.best_model_checkpoint)


def _rotate(run_folder: Path, limit: int | None, *kept: Path | str | None) -> None:
    """Delete old checkpoints in the library's order. Its own rotation would also delete a user's `checkpoint-best`."""
    ours = list_checkpoints(run_folder)
    spared = {Path(path).resolve() for path in kept if path}
    oldest_first = [path for path in map(Path, sort_checkpoints(str(run_folder), use_mtime=True)) if path in ours]
    surplus = max(len(ours) - limit, 0) if limit and limit > 0 else 0
    for checkpoint in [path for path in oldest_first if path.resolve() not in spared][:surplus]:
        discard(checkpoint)


def _batching(args: TrainingArguments) -> dict[str, int | None]:
    """Return the settings that decide an update's rows. A position in the data means nothing under other values."""
    names = ("gradient_accumulation_steps", "max_tokens")
    return {"the number of processes": args.world_size, **{name: getattr(args, name) for name in names}}


def _saving_callbacks(trainer: Host) -> list[CheckpointPart]:
    return [callback for callback in trainer.callback_handler.callbacks if isinstance(callback, CheckpointPart)]


def _weights_outside_model(trainer: Host) -> dict[str, Tensor]:
    """Such as a loss's own, which Trainer does not save. Sharding gives the optimizer tensors of its own."""
    known = set(trainer.model.parameters())
    trained = (
        []
        if is_sharded(trainer)
        else [weight for group in trainer.optimizer.param_groups for weight in group["params"]]
    )
    return {str(index): weight for index, weight in enumerate(trained) if weight not in known}
