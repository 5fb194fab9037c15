"""Arrow files for `datasets`, written and read a batch at a time so that memory does not grow with the corpus."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from datasets import Dataset

BATCH_ROWS = 10_000

Item = TypeVar("Item")


def batched(items: Iterable[Item], size: int = BATCH_ROWS) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def write_table(path: Path, schema: pa.Schema, batches: Iterable[list[Any]]) -> None:
    """Each batch is a list of columns."""
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for columns in batches:
            writer.write_batch(pa.record_batch(columns, schema=schema))


def open_table(path: Path) -> Dataset:
    return Dataset.from_file(str(path))


def scan_table(path: Path) -> Iterator[list[list[Any]]]:
    """The batches again, read and not mapped: mapped pages would count as this process's memory."""
    with pa.OSFile(str(path)) as file:
        for batch in pa.ipc.open_stream(file):
            yield [column.to_pylist() for column in batch.columns]
