"""Things made from a corpus, kept under a fingerprint of all that they depend on, mostly as Arrow tables."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import datasets
import pyarrow as pa
from datasets import Dataset
from filelock import FileLock

from .. import __version__
from ..errors import UsageError
from ..storage.files import remove, staged

# Raise it whenever the same files and settings come to give other pairs, pieces or ids.
_REVISION = 6

BATCH_ROWS = 10_000
_FINGERPRINT_DIGITS = 24

Item = TypeVar("Item")


def fingerprint(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:_FINGERPRINT_DIGITS]


def file_fingerprint(path: Path) -> str:
    """Return a hash of the file's content, since an edit can keep a file's size and time."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def cached_folder(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """Return the folder that `build` fills. If several processes ask at once, one builds it and the others wait."""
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


def batched(items: Iterable[Item], size: int = BATCH_ROWS) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def write_table(path: Path, schema: pa.Schema, batches: Iterable[list[Any]]) -> None:
    """Write an Arrow table from batches, each of which is a list of columns."""
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for columns in batches:
            writer.write_batch(pa.record_batch(columns, schema=schema))


def open_table(path: Path) -> Dataset:
    return Dataset.from_file(str(path))


def scan_table(path: Path) -> Iterator[list[list[Any]]]:
    """Yield a table's batches. They are read and not mapped: mapped pages would count as this process's memory."""
    with pa.OSFile(str(path)) as file:
        for batch in pa.ipc.open_stream(file):
            yield [column.to_pylist() for column in batch.columns]
