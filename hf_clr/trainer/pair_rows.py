"""Read a training set whose rows are tokenised pairs, whatever kind of data set holds them."""

from collections.abc import Iterator, Mapping, Sized
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset

from ..models.packing import IGNORED_LABEL
from .token_batches import SIDES

# An even sample of this many pairs tells a corpus's lengths and the form of its rows.
PAIRS_SAMPLED = 5000
# An initialization learns from this many, where it cannot read them all at once.
_PAIRS_TO_LEARN_FROM = 50_000


def has_pairs(dataset: Any) -> bool:
    """Return whether the data set has a known number of rows, with a source's and a target's ids in each."""
    return isinstance(dataset, Sized) and len(dataset) > 0 and _columns(dataset).issuperset(SIDES)


def has_only_pairs(dataset: Any) -> bool:
    """Return whether it has no further column, which a change to the ids would put out of step."""
    return _columns(dataset) <= {*SIDES, "attention_mask"}


def is_stored(dataset: Any) -> bool:
    """Return whether its rows are fixed. Another kind of data set may make them anew each time."""
    return isinstance(dataset, list | tuple) or (isinstance(dataset, Dataset) and dataset.format["type"] != "custom")


def sample_rows(dataset: Any, count: int = PAIRS_SAMPLED) -> list[Mapping[str, Any]]:
    """Return an even sample of at most `count` rows."""
    return [dataset[index] for index in range(0, len(dataset), len(dataset) // count + 1)]


def without_padding(rows: list[Mapping[str, Any]], pad: int | None) -> list[dict[str, np.ndarray]]:
    """Return the rows' two sides, with no padding and no ignored label. A row with an empty side is left out."""
    fillers = [IGNORED_LABEL] if pad is None else [IGNORED_LABEL, pad]
    pairs = []
    for row in rows:
        sides = {side: np.asarray(row[side]) for side in SIDES}
        pair = {side: ids[~np.isin(ids, fillers)] for side, ids in sides.items()}
        if all(map(len, pair.values())):
            pairs.append(pair)
    return pairs


def shuffled_pairs(dataset: Any) -> Iterator[tuple[list[int], list[int]]]:
    """Yield each row's source and target ids, in a fixed order whose every beginning is a fair sample."""
    for index in np.random.default_rng(0).permutation(len(dataset)).tolist():
        row = dataset[index]
        yield row["input_ids"], row["labels"]


def stored_pairs(dataset: Any) -> Dataset | None:
    """Return the two sides of all the rows as Arrow columns, or None unless they are stored pairs."""
    if not (has_pairs(dataset) and is_stored(dataset)):
        return None
    if isinstance(dataset, Dataset):
        return dataset.select_columns(list(SIDES))
    return Dataset.from_dict({side: [np.asarray(row[side]) for row in dataset] for side in SIDES})


def pairs_to_learn_from(dataset: Any, pad: int | None) -> Dataset:
    """Return unpadded pairs for an initialization to count: all of them if they are stored so, and else a sample."""
    pairs = stored_pairs(dataset)
    if pairs is not None and not _is_padded(pairs, pad):
        return pairs
    return Dataset.from_list(without_padding(sample_rows(dataset, _PAIRS_TO_LEARN_FROM), pad))


def _is_padded(pairs: Dataset, pad: int | None) -> bool:
    for table in pairs.with_format("arrow").iter(batch_size=100_000):
        for side in SIDES:
            ids = pc.list_flatten(table[side]).to_numpy()
            if (ids < 0).any() or (ids == pad).any():
                return True
    return False


def _columns(dataset: Any) -> set[str]:
    with suppress(AttributeError, NotImplementedError, TypeError):
        return set(dataset[0].keys())
    return set()
