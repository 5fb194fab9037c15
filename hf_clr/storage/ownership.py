"""Which files of a folder a command wrote, so that it replaces or deletes only those.

A file is known by its content, so a folder may be copied or moved. There are three kinds:

- Ours, as we wrote it. It is replaced or deleted.
- The user's. `check` refuses its name before any work.
- Ours once, but changed since, or put there after the check. It is moved into `_kept/`, with a warning.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from ..errors import UsageError, first_line
from .files import publish, read_json, remove, write_json
from .manifest import FINETUNE_FOLDER, KEPT_FOLDER, list_checkpoints

logger = logging.getLogger(__name__)

_RECORD = "_written-by-{}.json"
DRAFT_NAME = "hf-clr-draft"
_CORPUS_WRITERS = ("prepare", "demo")


def output_folder(name: str | os.PathLike[str] | None) -> Path:
    """The folder that `--output_dir` names. An unset shell variable must not stand for the working folder."""
    if name is None or not os.fspath(name).strip():
        raise UsageError(f"Name a folder to write to, with --output_dir{'' if name is None else ': it is empty'}.")
    folder = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises for an unknown ~user.)
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UsageError(f"output_dir {folder} is a file, or lies under one or under a broken link.")
    return folder


class OwnedFiles:
    """The files that one command has written directly in one folder. Nothing is created until something is written.

    Args:
        folder: The command's output folder.
        owner: The command, such as "export". Commands that share a folder do not own each other's files.
        recognise: Says whether a file that is not on record is this command's all the same.

    Example:
        files = OwnedFiles(output_folder(output_dir), "report")
        files.check(["runs.csv"])  # Before the work.
        with files.writing() as draft:
            (draft / "runs.csv").write_text(table)
    """

    def __init__(self, folder: Path, owner: str, recognise: Callable[[Path], bool] = lambda _: False) -> None:
        self.folder = folder
        self._recognise = recognise
        self.record = folder / _RECORD.format(owner)

    def recorded(self) -> list[str]:
        """The names that this command has written, whatever has become of them."""
        return list(_read_record(self.record))

    def owns(self, name: str) -> bool:
        """Return whether the file is there, and is as this command wrote it."""
        path = self.folder / name
        record = _read_record(self.record)
        return _is_plain_file(path) and (_digest(path) in record[name] if name in record else self._recognise(path))

    def check(self, names: Iterable[str], inputs: Iterable[str | Path] = ()) -> None:
        """Refuse if writing these names would replace a file of the user's, or one of the command's inputs."""
        present = [name for name in names if os.path.lexists(self.folder / name)]
        recorded = self.recorded()
        read = {os.path.realpath(path) for path in inputs}
        if reused := [name for name in present if os.path.realpath(self.folder / name) in read]:
            raise UsageError(
                f"{self.folder / reused[0]} is an input, and would be replaced. Choose another --output_dir."
            )
        if foreign := sorted({name for name in present if name not in recorded and not self.owns(name)}):
            raise UsageError(
                f"{self.folder} holds files that this command did not write and would replace "
                f"({', '.join(foreign[:6])}). Move them, or choose another --output_dir."
            )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Give an empty folder to write files in. If the block ends well, each is moved in whole, in name order."""
        draft = self.folder / f"_partial-{os.getpid()}-{DRAFT_NAME}"
        remove(draft)
        try:
            draft.mkdir(parents=True)
            yield draft
            self._move_in(sorted(draft.iterdir()))
        except Exception as error:
            # safetensors and tokenizers report a full disk in their own types, as "(os error 28)".
            if "(os error" in str(error) or (isinstance(error, OSError) and error.errno and not error.filename):
                raise OSError(f"Cannot write to {self.folder}: {first_line(error)}.") from error
            raise
        finally:
            remove(draft)

    def adopt(self, names: Iterable[str]) -> None:
        """Put on record files that were written in place on this command's behalf."""
        paths = filter(_is_plain_file, (self.folder / name for name in names))
        write_json(self.record, _read_record(self.record) | {path.name: [_digest(path)] for path in paths})

    def delete(self, names: Iterable[str]) -> None:
        """Delete those of the names that are this command's, in their order. Any other file stays where it is."""
        names = list(names)
        record = _read_record(self.record)
        for name, is_ours in [(name, self.owns(name)) for name in names]:
            if is_ours:
                (self.folder / name).unlink(missing_ok=True)
            elif name in record and os.path.lexists(self.folder / name):
                self.set_aside(self.folder / name)
        if record.keys() & names:
            write_json(self.record, {name: digests for name, digests in record.items() if name not in names})

    def set_aside(self, path: Path, name: Path | None = None) -> None:
        """Move something in the folder out of the way, and say where it went. `name` is its place, if it has moved."""
        name = name or path.relative_to(self.folder)
        first = self.folder / KEPT_FOLDER / name
        places = (first.with_name(f"{first.name}.{number}") if number else first for number in count())
        kept = next(place for place in places if not os.path.lexists(place))
        kept.parent.mkdir(parents=True, exist_ok=True)
        path.rename(kept)
        logger.warning("%s is not as hf-clr wrote it, so it is kept as %s.", self.folder / name, kept)

    def _move_in(self, drafts: list[Path]) -> None:
        record = _read_record(self.record)
        for draft in drafts:
            path = self.folder / draft.name
            digests = [_digest(draft)]
            old = _digest(path) if _is_plain_file(path) else None
            if old and (old in digests or self.owns(path.name)):
                digests.append(old)
            elif os.path.lexists(path):
                self.set_aside(path)
            record[path.name] = digests
        # First, and with the old content beside the new, so that a kill leaves none of our files off the record.
        write_json(self.record, record)
        for draft in drafts:
            publish(draft, self.folder / draft.name)


def outputs_in(folder: Path) -> set[Path]:
    """List what commands have written directly in this folder, with a run's checkpoints and without corpora."""
    corpora = [_RECORD.format(owner) for owner in _CORPUS_WRITERS]
    records = [path for path in folder.glob(_RECORD.format("*")) if path.name not in corpora]
    outputs = {folder / name for record in records for name in _read_record(record)}
    if folder / _RECORD.format("run") in records:
        outputs |= {*list_checkpoints(folder), *folder.glob(FINETUNE_FOLDER)}
    return outputs


def _read_record(path: Path) -> dict[str, list[str]]:
    """Return each file's name, with the digests that its content may have."""
    with suppress(ValueError):
        record = read_json(path) if path.exists() else {}
        if all(_is_plain_name(name) and type(record[name]) is list for name in record):
            return record
    raise UsageError(f"{path}, the list of what hf-clr wrote there, is damaged. Delete it, and try again.")


def _is_plain_name(name: str) -> bool:
    return Path(name).name == name and name not in ("", "..")


def _is_plain_file(path: Path) -> bool:
    """No command writes a link, so a link is the user's."""
    return path.is_file() and not path.is_symlink()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
