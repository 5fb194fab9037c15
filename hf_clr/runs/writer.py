"""Write to a run's folder: one run at a time, and over nothing but a run's own files."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from .. import __version__
from ..corpora.run_files import RANGE_TEST_FILES
from ..errors import UsageError
from ..files import RUN_LOCK_FILE, discard, remove, staged
from ..ownership import DRAFT_NAME, OwnedFiles
from ..recipes import RECORD_KEY
from . import folder as names
from .folder import CARD_FILES, FINETUNE_FOLDER, RECIPE_FILE, RESULTS_FILE, RunFolder

_LIBRARIES = ("torch", "transformers", "accelerate", "datasets", "sentencepiece", "sacrebleu")
_PROFILE_FILE = "translation.json"
_FIRST_FILES = {RECIPE_FILE, _PROFILE_FILE, names.WANDB_FILE, names.FAILURE_FILE}
_FINAL_FILES = {RESULTS_FILE, names.STATE_FILE, names.CURVES_FILE, names.TRANSLATIONS_FILE, names.REFERENCES_FILE}
_FINAL_FILES |= {"config.json", "generation_config.json", "model.safetensors", "tokenizer_config.json"}
# Some tokenizers have these. Beside a model whose tokenizer has not, they could change how it loads.
_TOKENIZER_FILES = {"tokenizer.json", "vocab.json", "source.spm", "target.spm", "added_tokens.json"}
_RARE_FILES = {"target_vocab.json", "spiece.model", "sentencepiece.bpe.model", "merges.txt", "special_tokens_map.json"}
_TRAINING_STATE = re.compile(
    r"(optimizer|scheduler|scaler)\.pt|rng_state(_\d+)?\.pth|training_args\.bin"
    r"|(trainer_state|batching|plan|guard|deadline)\.json"
    r"|(adapter_model|(raw|outside)_weights|lstm_state_\d+|model-\d+-of-\d+)\.safetensors|adapter_config\.json"
    r"|model\.safetensors\.index\.json"
)
_DRAFT = re.compile(r"_partial-(final|checkpoint|old-checkpoint-\d+|old-finetune-checkpoints|\d+-(?P<of>.+))")


class RunWriter:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.path = folder, folder.path
        self.files = OwnedFiles(folder.path, "run", self._recognise)

    def check(self, inputs: Iterable[Path], searches: bool) -> None:
        """Refuse if a run here would replace a file of the user's, or one of its own inputs."""
        wanted = {*_FIRST_FILES, *_FINAL_FILES, *_TOKENIZER_FILES, names.SOURCES_FILE, names.KEPT_SETS_FILE}
        self.files.check([*wanted, self.card_name(), *RANGE_TEST_FILES * searches], inputs)
        if foreign := [path for path in self._checkpoints() if not self._is_own_checkpoint(path)]:
            raise UsageError(
                f"{foreign[0]} is no checkpoint of an hf-clr run, and would be replaced. Move it, or choose another "
                "--output_dir."
            )

    def card_name(self) -> str:
        is_taken = os.path.lexists(self.path / CARD_FILES[0]) and not self.files.owns(CARD_FILES[0])
        return CARD_FILES[is_taken]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, and so frees it when a run is killed."""
        lock = FileLock(path := self.path / RUN_LOCK_FILE, timeout=0)
        if path.is_symlink() or (path.exists() and path.stat().st_size):
            raise UsageError(f"{path} is not hf-clr's lock, and would be emptied. Move it.")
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
            drafted = {None, DRAFT_NAME, *_FIRST_FILES, *_FINAL_FILES, *CARD_FILES, *RANGE_TEST_FILES}
            for path in self.path.glob("_partial-*"):
                if (draft := _DRAFT.fullmatch(path.name)) and draft["of"] in drafted:
                    remove(path)
            yield
        finally:
            lock.release()

    def writing(self) -> AbstractContextManager[Path]:
        """As `OwnedFiles.writing`."""
        self._record_earlier_files()
        return self.files.writing()

    def write_text(self, name: str, text: str) -> None:
        with self.writing() as draft:
            (draft / name).write_text(text, encoding="utf-8")

    def begin(self, settings: Mapping[str, Any], record: Mapping[str, Any], keeps_range_test: bool) -> None:
        """Clear away any earlier run, and store the recipe of a new one."""
        versions = {"hf-clr": __version__, **{library: version(library) for library in _LIBRARIES}}
        record = {"format_version": names.FORMAT_VERSION, **record, "versions": versions}
        public = {name: value for name, value in sorted(settings.items()) if name != "hub_token"}
        with self.writing() as draft:  # Written first, so that a full disk stops this before anything is deleted.
            text = yaml.safe_dump({**public, RECORD_KEY: record}, sort_keys=False, allow_unicode=True)
            (draft / RECIPE_FILE).write_text(text, encoding="utf-8")
            self.files.delete([RESULTS_FILE])  # First, so that a kill leaves no finished run with parts missing.
            for checkpoint in filter(self._is_own_checkpoint, self._checkpoints()):
                self._delete_checkpoint(checkpoint)
            with suppress(OSError):
                (self.path / FINETUNE_FOLDER).rmdir()
            kept = {RECIPE_FILE, *RANGE_TEST_FILES * keeps_range_test}
            kept |= {name for name in CARD_FILES if not self.files.owns(name)}
            self.files.delete({*self.files.recorded(), *RANGE_TEST_FILES} - kept)

    def make_way_for_range_test(self) -> dict[str, bytes]:
        """The trainer writes its range test in place. Returns the earlier one, for `restore_range_test`."""
        for name in RANGE_TEST_FILES:
            if os.path.lexists(self.path / name) and not self.files.owns(name):
                self.files.set_aside(self.path / name)
        return {name: (self.path / name).read_bytes() for name in RANGE_TEST_FILES if (self.path / name).exists()}

    def restore_range_test(self, earlier: Mapping[str, bytes]) -> None:
        for name in RANGE_TEST_FILES:
            if name not in earlier:
                remove(self.path / name)
            elif (self.path / name).read_bytes() != earlier[name]:
                with staged(self.path / name) as draft:
                    draft.write_bytes(earlier[name])

    def _checkpoints(self) -> list[Path]:
        return [*self.folder.checkpoints(), *self.folder.checkpoints(FINETUNE_FOLDER)]

    def _is_own_checkpoint(self, path: Path) -> bool:
        """Its pickled arguments name our class. Where they are damaged or lost, any part of a training state counts."""
        if not (path.is_dir() and self.folder.was_begun):
            return False
        if zipfile.is_zipfile(arguments := path / "training_args.bin"):
            return b"hf_clr" in arguments.read_bytes()
        return not os.listdir(path) or any(map(_TRAINING_STATE.fullmatch, os.listdir(path)))  # noqa: PTH208

    def _delete_checkpoint(self, checkpoint: Path) -> None:
        if checkpoint.is_symlink():
            return self.files.set_aside(checkpoint)
        ours = {*_FINAL_FILES, *_TOKENIZER_FILES, *_RARE_FILES, *RANGE_TEST_FILES}
        ours |= {CARD_FILES[0]} if (checkpoint / "adapter_config.json").exists() else set()  # PEFT writes one.
        for path in list(checkpoint.iterdir()):
            if not (path.is_file() and (path.name in ours or _TRAINING_STATE.fullmatch(path.name))):
                self.files.set_aside(path)
        discard(checkpoint)

    def _recognise(self, path: Path) -> bool:
        if path.name in RANGE_TEST_FILES and self.folder.has_text(RANGE_TEST_FILES[0], '"first_stall"'):
            return path.suffix == ".json" or self.folder.has_text(path.name, "Matplotlib")
        return not self.files.recorded() and path.name in self._earlier_files()

    def _record_earlier_files(self) -> None:
        if not self.files.recorded() and (earlier := self._earlier_files()):
            self.files.adopt(earlier)

    def _earlier_files(self) -> set[str]:
        """Release 0.1 kept no record, so what one of its runs wrote is told from how far it got."""
        folder, checkpoints = self.folder, self.folder.checkpoints()
        if not folder.was_begun:
            return set()
        cards = {name for name in CARD_FILES if folder.has_text(name, names.CARD_SIGNATURE)}
        has_ended = cards or folder.has_text(RESULTS_FILE, '"num_processes"')
        files = _FIRST_FILES | cards
        if not (checkpoints or has_ended or folder.has_text(_PROFILE_FILE, '"source_lang_code"')):
            files.remove(_PROFILE_FILE)
        if (checkpoints or has_ended) and folder.has_text(RECIPE_FILE, "auto_find_lr: true"):
            files |= {*RANGE_TEST_FILES}
        if has_ended:
            possible = _TOKENIZER_FILES | _RARE_FILES
            files |= _FINAL_FILES | {name for name in possible if any((each / name).exists() for each in checkpoints)}
            files |= set() if checkpoints else _TOKENIZER_FILES
            files |= {path.name for path in self.path.glob("model-[0-9]*-of-[0-9]*.safetensors")}
            files |= {"model.safetensors.index.json"}
        return files
