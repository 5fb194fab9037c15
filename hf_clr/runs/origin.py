"""The finished run that `continue_from` names. A new run takes its settings, weights and optimizer state."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from .._upstream import load_weights
from ..errors import UsageError
from ..files import read_json
from ..ownership import output_folder
from ..recipes import RECORD_KEY
from ..training.checkpoints import find_defect
from .folder import STATE_FILE, RunFolder
from .identity import budget

logger = logging.getLogger(__name__)

# Where a run goes and whom it tells are asked for anew.
_OWN = ("output_dir", "continue_from", "resume_from_checkpoint", "run_name", "report_to", "push_to_hub", "use_cpu")
# Naming any of a row's first settings takes all of the row out of what is inherited.
_ALTERNATIVES = (
    (
        ("dataset_name", "train_file"),
        ("dataset_config_name", "validation_file", "test_file", "train_weights", "synthetic_file"),
    ),
    (("dataset_name", "train_file", "max_train_samples", "train_sample_size"), ()),
    (("max_tokens", "per_device_train_batch_size"), ()),
    (("learning_rate", "auto_find_lr"), ("base_lr",)),
    (("step_size", "step_size_epochs", "num_cycles", "max_minutes"), ()),
)
# The model, its text and its held-out sets are the first run's.
_FIXED = (
    *("architecture", "config_overrides", "tie_embeddings", "initialization", "lora_rank"),
    *("vocab_size", "tokenizer_name", "source_lang", "target_lang", "language_pairs", "moses_tokenize", "lowercase"),
    *("validation_size", "test_size"),
)


@dataclass(frozen=True)
class Origin:
    """It is only ever read."""

    folder: RunFolder

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Origin | None":
        name = settings.get("continue_from")
        return cls(RunFolder(Path(name).expanduser())) if name else None

    def inherited(self, given: Mapping[str, Any], task: str) -> dict[str, Any]:
        """The settings that `given` lies over. A continuation that has begun has them, and needs its origin no more."""
        new = RunFolder(output_folder(given.get("output_dir")))
        if new.path.resolve().is_relative_to(self.folder.path.resolve()):
            raise UsageError(f"{self.folder.path} is to stay as it is. Choose an --output_dir outside it.")
        if not budget(given):
            raise UsageError("continue_from needs a further budget: --num_train_epochs, --max_steps or --max_minutes.")
        if not self.folder.path.exists() and new.is_run and new.is_occupied:
            stored = new.settings()
        else:
            self.check(task)
            stored = self.folder.settings()
            # A search on trained weights would find a rate for fine-tuning, and this is the rest of one training.
            stored |= {"learning_rate": self.folder.results()["learning_rate"]}
            stored = {"on_collapse": "rewind"} | stored if stored.pop("auto_find_lr", False) else stored
            if "dropout" in self.folder.record().get("defaults", ()):  # It was chosen for the first run's length.
                del stored["dropout"]
            if (
                "model_name_or_path" in stored
            ):  # Its base may have changed since. Adapters start afresh, on the merged model.
                stored["model_name_or_path"] = str(self.folder.path)
            stored["data_seed"] = (stored.get("data_seed", stored.get("seed", 0)) + 1) % 2**31
        dropped = {*_OWN, *budget(stored), *(name for name in stored if name.startswith("hub_"))}
        for names, dependents in _ALTERNATIVES:
            dropped |= {*names, *dependents} if given.keys() & names else set()
        # As in a stored recipe, the record keeps newer defaults out.
        return {name: value for name, value in stored.items() if name not in dropped} | {RECORD_KEY: {}}

    def check(self, task: str) -> None:
        path = self.folder.path
        if not self.folder.is_run or self.folder.record()["task"] != task:
            raise UsageError(
                f"continue_from takes the folder of a {task} run, and {path} is not one. "
                "To fine-tune a model or a checkpoint, use --model_name_or_path."
            )
        if not self.folder.is_finished:
            raise UsageError(f"{path} is {self.folder.status}. Its own command resumes it.")

    def require_same_model(self, settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        settings = {**defaults, **settings}
        stored = {**defaults, **self.folder.settings()} if self.folder.is_run else settings
        for name in (name for name in _FIXED if (stored.get(name) or None) != (settings.get(name) or None)):
            raise UsageError(f"continue_from cannot change {name}, which is {stored.get(name)} in {self.folder.path}.")
        if self.folder.is_run and settings["model_name_or_path"] not in (
            stored["model_name_or_path"],
            str(self.folder.path),
        ):
            raise UsageError("Give continue_from or model_name_or_path, not both.")
        if settings.get("resume_from_checkpoint"):
            raise UsageError("Give continue_from or resume_from_checkpoint, not both.")

    def hand_over(self, trainer: Any) -> None:
        """Give the trainer the final weights and, from the checkpoint that has them, the optimizer's state."""
        path, stored = self.folder.path, self.folder.settings()
        state, results = read_json(path / STATE_FILE), self.folder.results()
        step = (stored.get("load_best_model_at_end") and state.get("best_global_step")) or state.get("global_step")
        step = results.get("saved_update", step)
        logger.info("Continuing from %s, after its %s updates.", path, f"{step:,}")
        if stored.get("lora_rank"):
            return
        checkpoint = path / f"checkpoint-{step}"
        defect = find_defect(checkpoint) if checkpoint.is_dir() else "it is missing"
        load_weights(trainer, path)
        if defect:
            logger.warning("The optimizer starts afresh. Its state was in %s, but %s.", checkpoint, defect)
        elif trainer.args.optim != stored.get("optim", type(trainer.args).optim):
            logger.warning("The optimizer starts afresh, since optim has changed.")
        else:
            trainer.add_callback(_EarlierMoments(checkpoint / "optimizer.pt"))


class _EarlierMoments(TrainerCallback):
    """The rates and the weight decay stay those of the new run."""

    def __init__(self, file: Path) -> None:
        self.file = file

    def on_train_begin(self, args: Any, state: Any, control: Any, optimizer: Any = None, **_: Any) -> None:
        if state.global_step == 0:
            moments = torch.load(self.file, map_location="cpu", weights_only=True)["state"]
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
