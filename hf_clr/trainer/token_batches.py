"""Batches of similar lengths that fill a token budget, from one corpus or from a mix."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.compute
from numpy.typing import ArrayLike
from torch.utils.data import IterableDataset, Sampler

from ..data.quotas import Quota, draw_rows
from ..errors import UsageError, require_positive

SIDES = ("input_ids", "labels")
_STREAM_POOL_ROWS = 10_000


class TokenBatchSampler(Sampler[list[int]]):
    """A batch sampler whose batches have at most `max_tokens` tokens, including padding.

    Every row appears once an epoch, and every epoch has the same number of batches. Rows are sorted by length
    before they are put into batches. In each epoch, rows of equal length come in a new random order, and so do the
    batches. A row longer than `max_tokens` gets a batch to itself, with a warning.

    Args:
        lengths: Each row's length, or its (source, target) lengths.
        max_tokens: The greatest number of tokens in a batch, including padding.
        shuffle: If False, batches go from the longest rows to the shortest.
        seed: The random seed. The order of the batches depends on it, and on the epoch that you give to `set_epoch`.
        num_replicas: The number of processes. Batches are split until every process can have the same number of them.
            A batch is repeated only if there are too few rows for that.
        row_multiple: Round the number of rows in each batch down to a multiple of this number. A batch that has fewer
            rows than this is left as it is.
        quotas: If the rows are several corpora, one after another, give a pair for each corpus: its size, and how many
            of its rows to take in an epoch. Over the epochs, all of a corpus's rows are taken equally often.

    Example:
        >>> list(TokenBatchSampler([2, 5, 2, 3, 2], max_tokens=6, shuffle=False))
        [[1], [3, 0], [2, 4]]
    """

    def __init__(
        self,
        lengths: ArrayLike,
        max_tokens: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        num_replicas: int = 1,
        row_multiple: int = 1,
        quotas: Sequence[tuple[int, int]] | None = None,
    ) -> None:
        require_positive(max_tokens=max_tokens, num_replicas=num_replicas, row_multiple=row_multiple)
        lengths = np.asarray(lengths, dtype=np.int32)
        self.lengths = (lengths.max(axis=1) if lengths.ndim == 2 else lengths).clip(min=1)
        self.shuffle = shuffle
        self.seed = seed
        self.epoch = 0
        self.quotas = [Quota(*quota) for quota in quotas or [(len(lengths), len(lengths))]]
        if quotas and (np.min(quotas) < 1 or sum(rows for rows, _ in quotas) != len(lengths)):
            raise UsageError(f"quotas must be above zero, and their sizes must add up to the {len(lengths)} rows.")
        if too_long := int((self.lengths > max_tokens).sum()):
            warnings.warn(
                f"{too_long} rows are longer than max_tokens ({max_tokens}); the longest has {self.lengths.max()} "
                "tokens. Each gets a batch to itself.",
                stacklevel=2,
            )
        longest = self.lengths[draw_rows(self.lengths, self.quotas, seed, epoch=0)]
        self._spans = _even_out(_fill(np.sort(longest)[::-1], int(max_tokens), row_multiple), num_replicas)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next epoch."""
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self._spans)

    def __iter__(self) -> Iterator[list[int]]:
        rows = draw_rows(self.lengths, self.quotas, self.seed, self.epoch)
        order = np.arange(len(self._spans))
        if self.shuffle:
            generator = np.random.default_rng([self.seed, self.epoch])
            generator.shuffle(rows)
            generator.shuffle(order)
        rows = rows[np.argsort(-self.lengths[rows], kind="stable")]
        return (rows[slice(*self._spans[index])].tolist() for index in order)


def _fill(descending: np.ndarray, max_tokens: int, row_multiple: int) -> list[tuple[int, int]]:
    spans = []
    start = 0
    while start < len(descending):
        rows = max(max_tokens // int(descending[start]), 1)
        rows = rows // row_multiple * row_multiple or rows
        spans.append((start, min(start + rows, len(descending))))
        start += rows
    return spans


def _even_out(spans: list[tuple[int, int]], num_replicas: int) -> list[tuple[int, int]]:
    while len(spans) % num_replicas:
        index = max(range(len(spans)), key=lambda index: spans[index][1] - spans[index][0])
        start, stop = spans[index]
        middle = (start + stop) // 2
        spans[index : index + 1] = [(start, middle), (middle, stop)] if middle > start else [(start, stop)] * 2
    return spans


class TokenBatchStream(IterableDataset):
    """One process's token batches of a stream, sorted a pool at a time. Every process reads the whole stream."""

    def __init__(self, rows: Iterable[Any], max_tokens: int, rank: int, **sampler_settings: Any) -> None:
        self.rows = rows
        self.max_tokens = max_tokens
        self.rank = rank
        self.sampler_settings = sampler_settings
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        if hasattr(self.rows, "set_epoch"):
            self.rows.set_epoch(epoch)

    def __iter__(self) -> Iterator[list[Any]]:
        rows = iter(self.rows)
        for number, pool in enumerate(iter(lambda: list(islice(rows, _STREAM_POOL_ROWS)), [])):
            sampler = TokenBatchSampler(measure_lengths(pool), self.max_tokens, **self.sampler_settings)
            sampler.set_epoch(self.epoch << 32 | number)
            for batch in islice(sampler, self.rank, None, self.sampler_settings["num_replicas"]):
                yield [pool[row] for row in batch]


def measure_lengths(dataset: Any, length_column: str = "length") -> np.ndarray:
    """The longer side of each row or, for rows with no `input_ids`, their `length_column`."""
    if len(dataset) == 0:
        return np.zeros(0, np.int32)
    first = dataset[0]
    if not isinstance(first, Mapping) or not {"input_ids", length_column} & first.keys():
        raise UsageError(
            f"max_tokens measures rows by their input_ids or their {length_column!r} column, and these have neither. "
            "Tokenise the data set first, or add that column."
        )
    if "input_ids" not in first:
        return np.array([dataset[index][length_column] for index in range(len(dataset))])
    sides = [side for side in SIDES if np.ndim(first.get(side, 0)) > 0]
    if hasattr(dataset, "with_format") and dataset.format["type"] != "custom":
        tables = dataset.select_columns(sides).with_format("arrow").iter(batch_size=100_000)
        parts = [[pyarrow.compute.list_value_length(table[side]).to_numpy() for side in sides] for table in tables]
        return np.concatenate([np.max(part, axis=0) for part in parts])
    rows = (dataset[index] for index in range(len(dataset)))
    return np.array([max(len(row[side]) for side in sides) for row in rows])
