"""Write to a run's folder: one run at a time, and over nothing but a run's own files."""

import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from .. import __version__
from ..errors import UsageError
from ..storage import manifest
from ..storage.files import discard, has_text, remove
from ..storage.manifest import (
    BEST_FOLDER,
    CARD_FILES,
    FINETUNE_FOLDER,
    FORMAT_VERSION,
    LOCK_FILE,
    MOVING_FOLDER,
    RANGE_TEST_FILES,
    RECIPE_FILE,
    RECORD_KEY,
    REPLACED_FOLDER,
    REWIND_FOLDER,
    Use,
    is_checkpoint,
)
from ..storage.migrations import unrecorded_files
from ..storage.ownership import DRAFT_NAME, OwnedFiles
from .folder import RunFolder
from .recipe import Recipe

_LIBRARIES = ("torch", "transformers", "accelerate", "datasets", "sentencepiece", "sacrebleu")
_DRAFT = re.compile(
    r"_partial-(final|checkpoint|old-checkpoint-\d+|old-finetune-checkpoints|old-_replaced|\d+-(?P<of>.+))"
)


class RunWriter:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.path = folder.path
        self.files = OwnedFiles(folder.path, "run", self._recognise)

    def check(self, inputs: Iterable[Path], searches: bool) -> None:
        """Refuse if a run here would replace a file of the user's, or one of its own inputs."""
        names = [*manifest.names_with(Use.RESERVED), self.card_name()]
        self.files.check([*names, *RANGE_TEST_FILES] if searches else names, inputs)
        if foreign := [path for path in self._checkpoints() if not self._is_own_checkpoint(path)]:
            raise UsageError(
                f"{foreign[0]} is no checkpoint of an hf-clr run, and would be replaced. Move it, or choose another "
                "--output_dir."
            )

    def own_files(self) -> list[str]:
        """Return the names of the files that the run wrote, even if it has no list of them."""
        return self.files.recorded() or sorted(name for name in self._unrecorded() if (self.path / name).is_file())

    def card_name(self) -> str:
        is_taken = os.path.lexists(self.path / CARD_FILES[0]) and not self.files.owns(CARD_FILES[0])
        return CARD_FILES[is_taken]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, and so frees it when a run is killed."""
        lock = FileLock(path := self.path / LOCK_FILE, timeout=0)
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
            for path in self.path.glob("_partial-*"):
                if (draft := _DRAFT.fullmatch(path.name)) and (
                    draft["of"] in (None, DRAFT_NAME) or manifest.uses(draft["of"]) is not None
                ):
                    remove(path)
            self.settle()
            yield
        finally:
            lock.release()

    def writing(self) -> AbstractContextManager[Path]:
        """Yield a draft folder whose files then become the run's, as `OwnedFiles.writing` does."""
        self._record_earlier_files()
        return self.files.writing()

    def write_text(self, name: str, text: str) -> None:
        with self.writing() as draft:
            (draft / name).write_text(text, encoding="utf-8")

    def begin(self, recipe: Recipe, corpus: str, keeps_range_test: bool) -> None:
        """Store the recipe of a new run. An earlier one is moved aside, where it waits for `settle`."""
        if self.folder.was_begun:
            self._move_aside(keeps_range_test)
        self.store(recipe, corpus)

    def store(self, recipe: Recipe, corpus: str) -> None:
        """`corpus` is a fingerprint."""
        versions = {"hf-clr": __version__, **{library: version(library) for library in _LIBRARIES}}
        record = {"format_version": FORMAT_VERSION, "task": recipe.task, "corpus": corpus}
        record |= {"given": sorted(recipe.given & recipe.stored.keys()), "versions": versions}
        if recipe.given_before:
            record["given_before"] = sorted(recipe.given_before & recipe.stored.keys())
        text = yaml.safe_dump({**recipe.stored, RECORD_KEY: record}, sort_keys=False, allow_unicode=True)
        self.write_text(RECIPE_FILE, text)

    def settle(self, succeeded: bool = False) -> None:
        """Delete an overwritten run if the new one has a model, and else put it back. This mends a kill too."""
        replaced = self.path / REPLACED_FOLDER
        moving = self.path / MOVING_FOLDER
        if replaced.is_dir() and (succeeded or self.folder.is_occupied):
            self._delete_earlier(replaced)
        elif replaced.is_dir():
            self.files.delete(self.files.recorded())
            self.clear_working_folders()
            replaced.rename(moving)
        if moving.is_dir():
            for path in [*moving.iterdir()]:
                if os.path.lexists(self.path / path.name) and path.name != self.files.record.name:
                    self.files.set_aside(self.path / path.name)
                path.replace(self.path / path.name)
            moving.rmdir()

    def clear_working_folders(self, saved_update: int | None = None) -> None:
        """The weights of `saved_update` stay, so that finishing the run again gives the same model."""
        for name in (BEST_FOLDER, REWIND_FOLDER):
            for state in RunFolder(self.path / name).checkpoints():
                if state != self.path / BEST_FOLDER / f"checkpoint-{saved_update}":
                    discard(state)
            for draft in (self.path / name).glob("_partial-*"):
                remove(draft)
            with suppress(OSError):
                (self.path / name).rmdir()

    def _move_aside(self, keeps_range_test: bool) -> None:
        self._record_earlier_files()
        self.files.adopt(name for name in RANGE_TEST_FILES if self.files.owns(name))
        # A card that the user has edited is theirs now.
        own = [name for name in self.files.recorded() if name not in CARD_FILES or self.files.owns(name)]
        paths = [self.path / name for name in (*own, FINETUNE_FOLDER, BEST_FOLDER, REWIND_FOLDER)]
        (moving := self.path / MOVING_FOLDER).mkdir()
        for path in filter(os.path.lexists, [*paths, *self.folder.checkpoints(), self.files.record]):
            path.rename(moving / path.name)
        replaced = moving.rename(self.path / REPLACED_FOLDER)
        if kept := [replaced / name for name in RANGE_TEST_FILES if keeps_range_test and (replaced / name).is_file()]:
            with self.files.writing() as draft:
                for path in kept:
                    shutil.copyfile(path, draft / path.name)

    def _delete_earlier(self, replaced: Path) -> None:
        """Whatever in it is not as we wrote it is kept."""
        earlier = OwnedFiles(replaced, "run")
        old = RunFolder(replaced)
        foreign = [replaced / name for name in earlier.recorded() if not earlier.owns(name)]
        foreign += {*(replaced / FINETUNE_FOLDER).glob("*")} - {*old.checkpoints(FINETUNE_FOLDER)}
        for checkpoint in [*old.checkpoints(), *old.checkpoints(FINETUNE_FOLDER)]:
            foreign += [checkpoint] if checkpoint.is_symlink() else [*filter(_is_foreign, checkpoint.iterdir())]
        for path in filter(os.path.lexists, foreign):
            self.files.set_aside(path, path.relative_to(replaced))
        discard(replaced)

    def _checkpoints(self) -> list[Path]:
        """Whatever is named as one, even a file."""
        return [
            path
            for folder in (self.path, self.path / FINETUNE_FOLDER)
            for path in folder.glob("checkpoint-*")
            if is_checkpoint(path.name)
        ]

    def _is_own_checkpoint(self, path: Path) -> bool:
        """Our checkpoint's pickled arguments name our class.

        Where they are damaged or lost, any checkpoint file counts.
        """
        if not (path.is_dir() and self.folder.was_begun):
            return False
        if zipfile.is_zipfile(arguments := path / "training_args.bin"):
            return b"hf_clr" in arguments.read_bytes()
        return not os.listdir(path) or not all(map(_is_foreign, path.iterdir()))  # noqa: PTH208

    def _recognise(self, path: Path) -> bool:
        """The trainer writes its range test in place, so a kill may leave that off the record."""
        if path.name in RANGE_TEST_FILES and has_text(self.path / RANGE_TEST_FILES[0], '"first_stall"'):
            return path.suffix == ".json" or has_text(path, "Matplotlib")
        return path.name in self._unrecorded()

    def _record_earlier_files(self) -> None:
        if unrecorded := self._unrecorded():
            self.files.adopt(unrecorded)

    def _unrecorded(self) -> set[str]:
        return unrecorded_files(self.path) if not self.files.recorded() and self.folder.was_begun else set()


def _is_foreign(path: Path) -> bool:
    """Return whether a file in a checkpoint is the user's. PEFT writes a README beside its adapters."""
    if path.name in CARD_FILES:
        return not path.with_name(manifest.ADAPTER_FILE).exists()
    return not path.is_file() or manifest.uses(path.name) is None
