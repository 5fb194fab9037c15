"""Things made from a corpus, kept under a fingerprint of everything that they depend on."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import datasets
from filelock import FileLock

from .. import __version__
from ..errors import UsageError
from ..files import remove, staged

# Raise it whenever the same files and settings come to give other pairs, pieces or ids.
_REVISION = 4


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


def file_fingerprint(path: Path) -> str:
    """From the content, since an edit can keep a file's size and time."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def cached_folder(kind: str, key: Any, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills. Of several processes that ask at once, one builds it and the others wait."""
    folder = Path(datasets.config.HF_DATASETS_CACHE, "hf_clr", f"{kind}-{fingerprint(key, __version__, _REVISION)}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            for leftover in folder.parent.glob(f"_partial-*-{folder.name}"):
                remove(leftover)
            with staged(folder) as draft:
                draft.mkdir()
                build(draft)
    return folder
