"""Read a run's folder. A file that is cut short, or has another shape than a run gives it, is refused by name."""

import re
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import yaml

from ..config.recipes import read_yaml
from ..errors import UsageError
from ..storage.files import has_text, read_json
from ..storage.manifest import (
    CARD_FILES,
    CARD_SIGNATURE,
    FAILURE_FILE,
    FINETUNE_FOLDER,
    LOCK_FILE,
    RECIPE_FILE,
    RECORD_KEY,
    RESULTS_FILE,
    STATE_FILE,
    WANDB_FILE,
    list_checkpoints,
)
from ..storage.migrations import current_recipe, current_results
from ..storage.ownership import OwnedFiles

_RECORD_SHAPE = {"format_version": int, "task": str, "corpus": str, "given": list, "versions": dict}
_ALWAYS_IN_RESULTS = ("epoch", "updates", "train_runtime", "learning_rate")
_NUMBER_NAME = re.compile(r"step|epoch|seconds|learning_rate|num_processes|(eval_)?loss|(best_)?eval_nll|test_bleu")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of_model(cls, model: str | Path) -> "RunFolder":
        """The run that a model's folder is, or is a checkpoint of."""
        real = Path(model).resolve()
        folder = real.parent if real.name.startswith("checkpoint-") else Path(model)
        return cls(folder.parent if folder.name == FINETUNE_FOLDER else folder)

    @property
    def is_run(self) -> bool:
        return bool(self._stored())

    @property
    def was_begun(self) -> bool:
        """Whether a run was begun here, whatever has become of its recipe."""
        return (
            RECIPE_FILE in OwnedFiles(self.path, "run").recorded()
            or has_text(self.path / RECIPE_FILE, f"\n{RECORD_KEY}:")
            or any(has_text(self.path / name, CARD_SIGNATURE) for name in CARD_FILES)
            or ((self.path / LOCK_FILE).exists() and bool(self.checkpoints()))
        )

    @property
    def is_finished(self) -> bool:
        """The results are the last thing that a run writes."""
        return self.is_run and (self.path / RESULTS_FILE).is_file()

    @property
    def has_diverged(self) -> bool:
        return (self.path / FAILURE_FILE).is_file()

    @property
    def status(self) -> str:
        return "finished" if self.is_finished else "diverged" if self.has_diverged else "unfinished"

    @property
    def is_occupied(self) -> bool:
        """Whether the folder holds the work of training. Before its first checkpoint, a run has nothing to lose."""
        final = (RESULTS_FILE, "model.safetensors", "model.safetensors.index.json")
        return bool(self.checkpoints()) or any((self.path / name).exists() for name in final)

    def checkpoints(self, stage: str = "") -> list[Path]:
        """The run's own, or those in a stage's folder."""
        return list_checkpoints(self.path / stage)

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self._stored().items() if name != RECORD_KEY}

    def record(self) -> dict[str, Any]:
        """The format, the task, the corpus's fingerprint, the settings that were `given`, the libraries' versions."""
        return self._stored()[RECORD_KEY]

    def results(self) -> dict[str, Any]:
        results = read_json(self.path / RESULTS_FILE)
        is_whole = all(isinstance(results.get(name), Real) for name in _ALWAYS_IN_RESULTS)
        is_flat = all(isinstance(value, Real | str) for value in results.values())
        if not _is_entry(results) or (self.is_run and not (is_whole and is_flat)):
            raise UsageError(f"{self.path / RESULTS_FILE} is damaged: it does not hold a run's results.")
        return current_results(results, self.settings(), self.path) if self.is_run else results

    def history(self) -> list[dict[str, Any]]:
        """The log of the finished run, or of its newest checkpoint."""
        states = [folder / STATE_FILE for folder in [*self.checkpoints(), self.path] if (folder / STATE_FILE).is_file()]
        history = read_json(states[-1]).get("log_history") if states else []
        if not (isinstance(history, list) and all(map(_is_entry, history))):
            raise UsageError(f"{states[-1]} is damaged: it does not hold a training log.")
        return history

    def wandb_id(self) -> str | None:
        if not (path := self.path / WANDB_FILE).is_file():
            return None
        if not isinstance(wandb_id := read_json(path).get("id"), str) or not wandb_id:
            raise UsageError(f"{path} is damaged: it holds no id. Delete it to log to a new W&B run.")
        return wandb_id

    def _stored(self) -> dict[str, Any]:
        """Empty where there is no recipe, or only one of the user's."""
        if not (path := self.path / RECIPE_FILE).is_file():
            return {}
        try:
            stored = read_yaml(path, yaml.SafeLoader)
        except UsageError:
            stored = {}
        stored = current_recipe(stored, self.path)
        record = stored[RECORD_KEY] if isinstance(stored.get(RECORD_KEY), dict) else {}
        if len(stored) > 1 and all(isinstance(record.get(name), kind) for name, kind in _RECORD_SHAPE.items()):
            return {str(name): value for name, value in stored.items()}
        if RECORD_KEY in stored or self.was_begun:
            raise UsageError(
                f"{path} is damaged, so the run's settings are unknown. Restore it, or train afresh with "
                "--overwrite_output_dir."
            )
        return {}


def _is_entry(entry: Any) -> bool:
    """Return whether this is a mapping with a number wherever one is read as a number."""
    return isinstance(entry, dict) and all(
        isinstance(value, Real) for name, value in entry.items() if _NUMBER_NAME.fullmatch(name)
    )
