"""Draw each epoch's rows from a mix of corpora."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Quota(NamedTuple):
    """A corpus's size, and how many rows it gives to each epoch."""

    rows: int
    drawn: int


def draw_rows(lengths: np.ndarray, quotas: Sequence[Quota], seed: int, epoch: int) -> np.ndarray:
    """Take each corpus's rows at even steps from its longest to its shortest, starting one row later each epoch.

    After any number of epochs, no row has been taken twice more than another of its corpus. A later start can only
    give shorter rows, so every epoch fits the batches that were cut for the first.

    >>> lengths, quotas = np.array([9, 8, 7, 6, 5, 4]), [Quota(4, 2), Quota(2, 3)]
    >>> [draw_rows(lengths, quotas, 0, epoch).tolist() for epoch in range(2)]
    [[0, 2, 4, 4, 5], [1, 3, 4, 5, 5]]
    """
    taken = []
    start = 0
    for number, (rows, drawn) in enumerate(quotas):
        if drawn == rows:
            taken.append(np.arange(start, start + rows))
        else:
            shuffled = start + np.random.default_rng([seed, number, rows]).permutation(rows)
            longest_first = shuffled[np.argsort(-lengths[shuffled], kind="stable")]
            offset = (epoch * drawn) % rows
            positions = (np.arange(drawn) * rows + offset) // drawn
            taken.append(longest_first[positions])
        start += rows
    return np.concatenate(taken)
