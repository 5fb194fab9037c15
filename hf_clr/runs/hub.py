"""Upload a finished run: the files that make its model, with its card and its scores, and no others."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from huggingface_hub import create_repo, upload_file, upload_folder

from ..errors import TrainingError, UsageError, first_line
from ..storage.manifest import CARD_FILES, Use, uses


@dataclass(frozen=True)
class Upload:
    """Trainer is never told of it, since it would upload the whole folder at each checkpoint."""

    folder: Path
    settings: Mapping[str, Any]

    def create_repository(self) -> str:
        """Done before training too, so that a wrong token costs no work."""
        name = self.settings.get("hub_model_id") or self.folder.absolute().name
        with _explained(UsageError, f"Cannot use the Hub's repository {name}"):
            private = self.settings.get("hub_private_repo")
            return create_repo(name, token=self.settings.get("hub_token"), private=private, exist_ok=True).repo_id

    def push(self, written: Iterable[str]) -> None:
        """`written` are the run's own files. Those that the manifest lacks came from a `save_pretrained`."""
        names = [name for name in written if (use := uses(name)) is None or Use.PUBLIC in use]
        if not any(fnmatchcase(name, "model*.safetensors") for name in names):
            raise UsageError(
                f"Nothing is uploaded: the list of the run's own files, _written-by-run.json, names no model in "
                f"{self.folder}. Upload the model's files yourself, with huggingface_hub."
            )
        place: dict[str, Any] = {"token": self.settings.get("hub_token"), "revision": self.settings.get("hub_revision")}
        with _explained(TrainingError, "The run is saved, but its upload failed"):  # The same command repeats it.
            place["repo_id"] = self.create_repository()
            if CARD_FILES[1] in names:  # The README is the user's.
                names = [name for name in names if name not in CARD_FILES]
                upload_file(path_or_fileobj=self.folder / CARD_FILES[1], path_in_repo=CARD_FILES[0], **place)
            upload_folder(folder_path=self.folder, allow_patterns=names, **place)


@contextmanager
def _explained(kind: type[Exception], what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client has no common base for network and permission errors.
        raise kind(f"{what}: {first_line(error)}.") from error
