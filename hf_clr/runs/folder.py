"""A run's folder: what it holds, who may write to it, and whether a command continues the run that is in it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from .. import __version__
from ..errors import UsageError
from ..files import RUN_LOCK_FILE, discard, read_json, remove, staged
from ..recipes import RECORD_KEY

FORMAT_VERSION = 1
RECIPE_FILE = "recipe.yaml"
RESULTS_FILE = "all_results.json"
STATE_FILE = "trainer_state.json"
CURVES_FILE = "curves.png"
FAILURE_FILE = "diverged.txt"
TRANSLATIONS_FILE = "test_translations.txt"
REFERENCES_FILE = "test_references.txt"
FINETUNE_FOLDER = "finetune-checkpoints"

_LIBRARIES = ("torch", "transformers", "accelerate", "datasets", "sentencepiece", "sacrebleu")
_SECRETS = ("hub_token",)
# Settings that change neither the model nor its scores. The corpus is compared by content, wherever it lies.
_FREE_PREFIXES = ("log", "dataloader_", "ddp_", "hub_", "trackio_", "save_total_", "do_")
_FREE_SETTINGS = {
    *("output_dir", "overwrite_output_dir", "resume_from_checkpoint", "disable_tqdm", "report_to", "run_name"),
    *("project", "push_to_hub", "use_cpu", "local_rank", "dataset_name", "train_file", "validation_file", "test_file"),
    "task",
}
# What overwriting deletes, in an order that never leaves a finished run with parts missing. Other files stay.
_RUN_FILES = (
    *(RESULTS_FILE, "checkpoint-*", "*.safetensors", "config.json", "generation_config.json", "tokenizer*.json"),
    *("vocab.json", "*.spm", "added_tokens.json", "translation.json", TRANSLATIONS_FILE, REFERENCES_FILE),
    *(FINETUNE_FOLDER, STATE_FILE, CURVES_FILE, FAILURE_FILE),
)
_RANGE_TEST_FILES = ("range_test.json", "range_test.png")


def affects_results(setting: str) -> bool:
    return setting not in _FREE_SETTINGS and not setting.startswith(_FREE_PREFIXES)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of_model(cls, model: str | Path) -> "RunFolder":
        """The run that a model's folder is, or is a checkpoint of."""
        folder = Path(model).parent if Path(model).name.startswith("checkpoint-") else Path(model)
        return cls(folder.parent if folder.name == FINETUNE_FOLDER else folder)

    @property
    def is_run(self) -> bool:
        return (self.path / RECIPE_FILE).is_file() and RECORD_KEY in self._stored()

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
        """Whether beginning a run here would lose something. Before its first checkpoint, a run has nothing to lose."""
        if not self.is_run:
            return bool(self._clashing_names())
        return any(any(self.path.glob(name)) for name in (RESULTS_FILE, "checkpoint-*", "*.safetensors"))

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self._stored().items() if name != RECORD_KEY}

    def record(self) -> dict[str, Any]:
        """The format version, the task, the corpus's fingerprint and the libraries' versions."""
        return self._stored()[RECORD_KEY]

    def results(self) -> dict[str, Any]:
        return read_json(self.path / RESULTS_FILE)

    def history(self) -> list[dict[str, Any]]:
        """The log of the finished run, or of its newest checkpoint."""
        saved = sorted(self.path.glob(f"checkpoint-*/{STATE_FILE}"), key=lambda path: (len(str(path)), path))
        states = [path for path in [*saved, self.path / STATE_FILE] if path.is_file()]
        return read_json(states[-1])["log_history"] if states else []

    def differences(self, settings: Mapping[str, Any], defaults: Mapping[str, Any], corpus: str | None) -> list[str]:
        """How this command differs from the one that began the run. `corpus` is a fingerprint, if it is known yet."""
        if not self.is_run:
            clashing = ", ".join(self._clashing_names()[:6])
            return [f"it holds files that hf-clr did not write and would replace ({clashing})"]
        stored, changes = self.settings(), []
        for name in sorted(filter(affects_results, {*stored, *settings})):
            old, new = (side.get(name, defaults.get(name)) for side in (stored, settings))
            if old != new:
                changes.append(f"{name} was {old} and is now {new}")
        if corpus not in (None, self.record()["corpus"]):
            changes.append("the corpus's content has changed")
        return changes

    def require_continuable(self, settings: Mapping[str, Any], defaults: Mapping[str, Any], corpus: str | None) -> None:
        """Refuse to touch another run's weights."""
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"output_dir {self.path} is a file.")
        if self.is_occupied and (changes := self.differences(settings, defaults, corpus)):
            raise UsageError(
                f"{self.path} holds another run: {'; '.join(changes)}. "
                "Choose another --output_dir, or start afresh with --overwrite_output_dir."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, and so frees it when a run is killed."""
        lock = FileLock(self.path / RUN_LOCK_FILE, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UsageError(
                f"Another run is writing to {self.path}. Stop it, or choose another --output_dir."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            for leftover in self.path.glob("_partial-*"):
                remove(leftover)
            yield
        finally:
            lock.release()

    def begin(self, task: str, settings: Mapping[str, Any], corpus: str) -> None:
        """Clear away any earlier run, and store the recipe of a new one."""
        # A range test on its own stays beside a run that was given its rate, which most likely came from it.
        keeps_test = not (settings.get("auto_find_lr") or self.is_occupied)
        patterns = _RUN_FILES if keeps_test else (*_RUN_FILES, *_RANGE_TEST_FILES)
        for path in [path for pattern in (*patterns, "wandb_run.json") for path in self.path.glob(pattern)]:
            discard(path) if path.is_dir() else remove(path)
        versions = {"hf-clr": __version__, **{library: version(library) for library in _LIBRARIES}}
        record = {"format_version": FORMAT_VERSION, "task": task, "corpus": corpus, "versions": versions}
        public = {name: value for name, value in sorted(settings.items()) if name not in _SECRETS}
        with staged(self.path / RECIPE_FILE) as draft:
            text = yaml.safe_dump({**public, RECORD_KEY: record}, sort_keys=False, allow_unicode=True)
            draft.write_text(text, encoding="utf-8")

    def _clashing_names(self) -> list[str]:
        return sorted({path.name for name in (RECIPE_FILE, *_RUN_FILES) for path in self.path.glob(name)})

    def _stored(self) -> dict[str, Any]:
        try:
            stored = yaml.safe_load((self.path / RECIPE_FILE).read_bytes())
        except yaml.YAMLError:
            return {}
        if not isinstance(stored, dict):
            return {}
        if stored.get(RECORD_KEY, {}).get("format_version", 0) > FORMAT_VERSION:
            raise UsageError(f"{self.path} was written by a newer hf-clr. Upgrade to open it.")
        return stored
