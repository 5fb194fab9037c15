"""Checkpoints that appear whole or not at all, and resuming only from whole ones."""

import re
import shutil
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from ..errors import TrainingError, UsageError
from ..files import discard, publish, read_json, remove, write_json
from ..range_test.result import RANGE_TEST_FILE
from .scheduling import SchedulingTrainer

STATE_FILE = "trainer_state.json"
BATCHING_FILE = "batching.json"
_STAGING = "_partial-checkpoint"
# Each resumable checkpoint has a match for one pattern of each line. The alternatives are PEFT's, FSDP's, DeepSpeed's.
_PARTS = {
    "trainer state": [STATE_FILE],
    "weights": ["*.safetensors", "*/*.safetensors", "*model*.bin", "pytorch_model_fsdp*", "global_step*"],
    "optimizer state": ["optimizer*", "global_step*"],
    "scheduler state": ["scheduler.pt", "global_step*"],
    "RNG state": ["rng_state*.pth"],
}


def list_checkpoints(run_folder: Path) -> list[Path]:
    """A run's checkpoints, from the first update to the last."""
    found = [path for path in run_folder.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(found, key=lambda path: int(path.name.removeprefix("checkpoint-")))


def find_defect(checkpoint: Path) -> str | None:
    """Why training cannot resume from this folder, or None if it can."""
    for part, patterns in _PARTS.items():
        if not any(any(checkpoint.glob(pattern)) for pattern in patterns):
            return f"it has no {part}"
    for path in checkpoint.iterdir():
        try:
            if path.suffix == ".json":
                read_json(path)
            elif path.suffix == ".safetensors":
                safe_open(path, "pt")
            elif path.suffix in (".pt", ".pth"):
                zipfile.ZipFile(path).close()
        except (ValueError, SafetensorError, zipfile.BadZipFile):
            return f"{path.name} is cut short"
    return None


def newest_checkpoint(run_folder: Path) -> Path | None:
    """The newest checkpoint that training can resume from, with a warning for each newer one."""
    for checkpoint in reversed(list_checkpoints(run_folder)):
        defect = find_defect(checkpoint)
        if defect is None:
            return checkpoint
        warnings.warn(f"Skipping {checkpoint}: {defect}.", stacklevel=2)
    return None


class CheckpointingTrainer(SchedulingTrainer):
    """Writes each checkpoint aside, renames it once every process is done, and only then deletes an old one."""

    last_checkpoint: Path | None = None

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        self.last_checkpoint = self._choose_checkpoint(resume_from_checkpoint) if resume_from_checkpoint else None
        return super().train(self.last_checkpoint and str(self.last_checkpoint), *args, **kwargs)

    def write_checkpoint(self, run_folder: Path, write_under: Callable[[Path], None]) -> None:
        final = run_folder / f"checkpoint-{self.state.global_step}"
        draft = run_folder / _STAGING / final.name
        if self.args.should_save:
            remove(draft.parent)
        self.accelerator.wait_for_everyone()
        try:
            write_under(draft.parent)
            if self.state.best_model_checkpoint == str(draft):
                self.state.best_model_checkpoint = str(final)
            self.accelerator.wait_for_everyone()
            if self.args.should_save:
                self._complete(draft)
                publish(draft, final)
        # torch reports a failed write as a RuntimeError.
        except (OSError, RuntimeError, SafetensorError) as error:
            free = shutil.disk_usage(run_folder).free
            shutil.rmtree(draft.parent, ignore_errors=True)
            raise TrainingError(
                f"Could not write {final} ({str(error).splitlines()[0]}). Is the disk full? It had {free // 2**20} MB "
                f"left. {self.describe_last_checkpoint()}"
            ) from error
        self.last_checkpoint = final
        if self.args.should_save:
            remove(draft.parent)
            self._rotate(run_folder)
        self.accelerator.wait_for_everyone()

    def describe_last_checkpoint(self) -> str:
        if self.last_checkpoint is None:
            return "There is no checkpoint yet."
        return f"The last good checkpoint is {self.last_checkpoint}."

    def _batching(self) -> dict[str, int | None]:
        """What decides which rows an update sees. A position in the data means nothing under other values."""
        return {
            "the number of processes": self.args.world_size,
            "gradient_accumulation_steps": self.args.gradient_accumulation_steps,
            "max_tokens": self.args.max_tokens,
        }

    def _complete(self, draft: Path) -> None:
        self.state.save_to_json(draft / STATE_FILE)  # Again, now that it names the best checkpoint's final path.
        write_json(draft / BATCHING_FILE, self._batching())
        if self.range_test is not None:
            write_json(draft / RANGE_TEST_FILE, self.range_test.to_dict())

    def _rotate(self, run_folder: Path) -> None:
        if (self.args.save_total_limit or 0) <= 0:
            return
        # By age, since the folder may hold higher numbers from an earlier run.
        oldest_first = sorted(list_checkpoints(run_folder), key=lambda path: path.stat().st_mtime)
        kept = {self.last_checkpoint, Path(self.state.best_model_checkpoint or "")}
        spare = [checkpoint for checkpoint in oldest_first if checkpoint not in kept]
        for checkpoint in spare[: max(len(oldest_first) - self.args.save_total_limit, 0)]:
            discard(checkpoint)

    def _choose_checkpoint(self, wanted: Any) -> Path:
        checkpoint = newest_checkpoint(Path(self.args.output_dir)) if wanted is True else Path(wanted)
        if checkpoint is None:
            raise UsageError(f"There is no complete checkpoint in {self.args.output_dir} to resume from.")
        if defect := find_defect(checkpoint) if checkpoint.is_dir() else "there is no such folder":
            raise UsageError(f"Cannot resume from {checkpoint}: {defect}.")
        if (checkpoint / BATCHING_FILE).is_file():
            saved = read_json(checkpoint / BATCHING_FILE)
        else:  # A stock Trainer's checkpoint has an RNG file for each process.
            saved = {"the number of processes": len(list(checkpoint.glob("rng_state*.pth")))}
        for name, value in self._batching().items():
            if saved.get(name, value) != value and not self.args.ignore_data_skip:
                raise UsageError(
                    f"Cannot resume from {checkpoint}: {name} was {saved[name]} and is now {value}, which changes the "
                    "updates in an epoch, and so the place in the data and in the schedule. Change it back."
                )
        return checkpoint
