"""Upload a finished run."""

from typing import Any

from huggingface_hub import create_repo, upload_folder

from ..errors import TrainingError, first_line
from .folder import FINETUNE_FOLDER, KEPT_SETS_FILE, REFERENCES_FILE, SOURCES_FILE, RunFolder

# A corpus's terms may not let its sentences be published.
_HIDDEN = ["_*", "checkpoint-*", f"{FINETUNE_FOLDER}/*", SOURCES_FILE, REFERENCES_FILE, KEPT_SETS_FILE]


def push(folder: RunFolder, args: Any) -> None:
    """The same command repeats an upload that failed."""
    name, token = args.hub_model_id or folder.path.absolute().name, args.hub_token
    try:
        repo = create_repo(name, token=token, private=args.hub_private_repo, exist_ok=True).repo_id
        options = {"token": token, "revision": args.hub_revision, "ignore_patterns": [*_HIDDEN]}
        upload_folder(repo_id=repo, folder_path=folder.path, **options)
    except Exception as error:  # The client has no common base for network and permission errors.
        raise TrainingError(f"The run is saved, but its upload failed: {first_line(error)}.") from error
