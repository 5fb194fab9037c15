"""The finished run that `continue_from` names. A new run takes its settings, weights and optimizer state."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer import OPTIMIZER_NAME

from ..auto.table import for_continuation
from ..config.declaring import Role
from ..config.values import Setting
from ..errors import UsageError
from ..runtime.sharding import spread_like
from ..storage.manifest import FSDP_OPTIMIZER_FILE
from ..storage.ownership import output_folder
from ..trainer.checkpoints import find_defect
from .folder import RunFolder
from .run_trainer import RunTrainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """It is only ever read."""

    folder: RunFolder

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Origin | None":
        name = settings.get("continue_from")
        return cls(RunFolder(Path(name).expanduser())) if name else None

    @property
    def given(self) -> frozenset[str]:
        """The names of the settings that the user gave to this run, or to a run that it continued."""
        record = self.folder.record() if self.folder.is_run else {}
        return frozenset([*record.get("given", ()), *record.get("given_before", ())])

    def inherited(self, given: Mapping[str, Any], task: str, declared: Mapping[str, Setting]) -> dict[str, Any]:
        """The values that `given` lies over. A continuation that has begun has them, and needs its origin no more."""
        new = RunFolder(output_folder(given.get("output_dir")))
        if new.path.resolve().is_relative_to(self.folder.path.resolve()):
            raise UsageError(f"{self.folder.path} is to stay as it is. Choose an --output_dir outside it.")
        if not any(declared[name].rules.role == Role.BUDGET for name in given):
            raise UsageError("continue_from needs a further budget: --num_train_epochs, --max_steps or --max_minutes.")
        if given.get("resume_from_checkpoint"):
            raise UsageError("Give continue_from or resume_from_checkpoint, not both.")
        has_outlived_it = not self.folder.path.exists() and new.is_run and new.is_occupied
        stored = new.settings() if has_outlived_it else self._values_to_go_on_with(task)
        for name in (name for name in given if declared[name].rules.role == Role.FIXED):
            if (own := stored.get(name) or None) != (given[name] or None):
                raise UsageError(f"continue_from cannot change {name}, which is {own} in {self.folder.path}.")
        passed_on = (Role.IDENTITY, Role.FIXED, Role.FREE)
        return {
            name: value for name, value in stored.items() if name in declared and declared[name].rules.role in passed_on
        }

    def _values_to_go_on_with(self, task: str) -> dict[str, Any]:
        self.check(task)
        stored = self.folder.settings()
        if stored.get("auto_find_lr"):
            stored.setdefault("on_collapse", "rewind")
        # A search on trained weights would find a rate for fine-tuning, and this is the rest of one training.
        stored |= {"auto_find_lr": False, "learning_rate": self.folder.results()["learning_rate"]}
        stored["data_seed"] = (stored.get("data_seed", stored.get("seed", 0)) + 1) % 2**31
        stored = for_continuation(stored, self.given)
        if "model_name_or_path" in stored:  # Its base may have changed. Adapters start afresh, on the merged model.
            stored["model_name_or_path"] = str(self.folder.path)
        return stored

    def check(self, task: str) -> None:
        path = self.folder.path
        if not self.folder.is_run or self.folder.record()["task"] != task:
            raise UsageError(
                f"continue_from takes the folder of a {task} run, and {path} is not one. "
                "To fine-tune a model or a checkpoint, use --model_name_or_path."
            )
        if not self.folder.is_finished:
            raise UsageError(f"{path} is {self.folder.status}. Its own command resumes it.")

    def hand_over(self, trainer: RunTrainer) -> None:
        """Give the trainer the final weights and, from the checkpoint that has them, the optimizer's state."""
        path = self.folder.path
        stored = self.folder.settings()
        step = self.folder.results()["saved_update"]
        logger.info("Continuing from %s, after its %s updates.", path, f"{step:,}")
        if stored.get("lora_rank"):
            return
        checkpoint = path / f"checkpoint-{step}"
        defect = find_defect(checkpoint) if checkpoint.is_dir() else "it is missing"
        trainer.load_weights(path)
        if defect:
            logger.warning("The optimizer starts afresh. Its state was in %s, but %s.", checkpoint, defect)
        elif trainer.args.optim != stored.get("optim", type(trainer.args).optim):
            logger.warning("The optimizer starts afresh, since optim has changed.")
        else:
            trainer.add_callback(_EarlierMoments(checkpoint))


class _EarlierMoments(TrainerCallback):
    """The rates and the weight decay stay those of the new run. Either run may be sharded."""

    def __init__(self, checkpoint: Path) -> None:
        was_sharded = (checkpoint / FSDP_OPTIMIZER_FILE).is_file()
        self.file = checkpoint / (FSDP_OPTIMIZER_FILE if was_sharded else OPTIMIZER_NAME)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, optimizer: Any = None, **_: Any
    ) -> None:
        if state.global_step > 0:
            return
        stored = torch.load(self.file, map_location="cpu", weights_only=True)
        # FSDP's keys are the weights' names, and the others are their places.
        keys = [key for group in stored["param_groups"] for key in group["params"]]
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        moments = {
            place: {name: _for_weight(value, weight) for name, value in stored["state"][key].items()}
            for place, (key, weight) in enumerate(zip(keys, weights, strict=False))
            if key in stored["state"]
        }
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})


def _for_weight(value: object, weight: torch.Tensor) -> object:
    """A moment is sharded as its weight is, and a count is not."""
    if isinstance(value, torch.Tensor) and value.shape == weight.shape:
        return spread_like(value, weight)
    return value
