"""A stream as columns that are read side by side, a window at a time."""

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from ..errors import UsageError

# The paper's draw: mostly around the nominal length, and otherwise around half of it.
_HALF_SHARE, _SPREAD, _SHORTEST = 0.05, 5, 5


def count_windows(steps: int, length: int, is_random: bool) -> int:
    """The same in every epoch, since Trainer counts updates by epochs."""
    if not is_random or length <= _SHORTEST:
        return -(-steps // length)
    return max(min(round(steps / (length * (1 - _HALF_SHARE / 2))), steps // _SHORTEST), 1)


def window_lengths(steps: int, length: int, generator: np.random.Generator | None) -> np.ndarray:
    """Lengths that add up to `steps`: drawn as in the paper or, with no generator, all the same but the last."""
    count = count_windows(steps, length, generator is not None)
    if generator is None or length <= _SHORTEST or count == 1:
        return np.diff([*range(0, steps, length)][:count], append=steps)
    means = np.where(generator.random(count) < _HALF_SHARE, length / 2, length)
    lengths = generator.normal(means, _SPREAD).astype(int).clip(min=_SHORTEST)
    # What the draw leaves over, or lacks, is spread a word at a time.
    while gap := steps - lengths.sum():
        free = np.flatnonzero((lengths > _SHORTEST) | (gap > 0))
        lengths[generator.permutation(free)[: abs(gap)]] += np.sign(gap)
    return lengths


class Windows(Dataset):
    """One process's batches, in order. All processes draw the same lengths, and each has its own columns.

    The last few tokens, fewer than there are columns, are left out.
    """

    def __init__(
        self, ids: Tensor, columns: int, length: int, seed: int | None, rank: int = 0, processes: int = 1
    ) -> None:
        """With no `seed`, windows have a fixed length."""
        self.steps, self.length, self.seed = (len(ids) - 1) // (columns * processes), length, seed
        if self.steps < 1:
            raise UsageError(
                f"The training text has {len(ids) - 1} tokens, too few for {columns * processes} columns. "
                "Lower per_device_train_batch_size."
            )
        # Each column ends on the next one's first word, which it predicts.
        self.columns = ids.unfold(0, self.steps + 1, self.steps)[rank * columns : (rank + 1) * columns]
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        generator = None if self.seed is None else np.random.default_rng([self.seed, epoch])
        self._edges = [0, *window_lengths(self.steps, self.length, generator).cumsum().tolist()]

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, index: int) -> dict[str, Tensor | bool]:
        window = self.columns[:, self._edges[index] : self._edges[index + 1] + 1]
        return {"input_ids": window[:, :-1], "shift_labels": window[:, 1:], "is_first": index == 0}
