"""Word vectors from counts: truncated SVDs of positive pointwise mutual information (Levy and Goldberg 2014)."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# A target token is counted with the source tokens that lie this near to its own place in the sentence.
_BAND = 3
# It keeps a rare neighbour from seeming too informative.
_CONTEXT_SMOOTHING = 0.75
# Low, so that the first few directions do not drown the rest.
_SINGULAR_VALUE_POWER = 0.25
_OVERSAMPLING, _ITERATIONS = 16, 3


class Sentences(NamedTuple):
    """One side of a corpus: all its token ids end to end, and each sentence's length."""

    ids: np.ndarray
    lengths: np.ndarray


def word_vectors(sources: Sentences, targets: Sentences, vocab_size: int, width: int) -> Tensor:
    """A row of unit length for each token that occurs, and else of zeros.

    Half of a row says which tokens stand before and after it, which groups the parts of speech. The other half says
    which tokens stand opposite it in a pair, which puts a word beside its translations.
    """
    ids = np.concatenate([sources.ids, targets.ids]).astype(np.int64)
    before, after = ids[:-1], ids[1:]  # The token that ends a sentence also begins the next.
    sides = [_information(*pair, vocab_size, _CONTEXT_SMOOTHING) for pair in ((before, after), (after, before))]
    usage, _ = _factors(torch.cat(sides, 1).coalesce(), width // 2)
    as_source, as_target = _factors(_information(*_opposites(sources, targets), vocab_size, 1), width - width // 2)
    vectors = torch.cat([functional.normalize(half) for half in (usage, as_source + as_target)], 1)
    occurs = torch.from_numpy(np.bincount(ids, minlength=vocab_size) > 0)
    return functional.normalize(vectors - vectors[occurs].mean(0)) * occurs[:, None]


def _opposites(sources: Sentences, targets: Sentences) -> tuple[np.ndarray, np.ndarray]:
    """The source and target tokens that lie near the diagonal of each pair."""
    pair = np.repeat(np.arange(len(targets.lengths)), targets.lengths)
    place = np.arange(len(pair)) - (targets.lengths.cumsum() - targets.lengths)[pair]
    length, start = sources.lengths[pair, None], (sources.lengths.cumsum() - sources.lengths)[pair, None]
    near = ((place + 0.5) / targets.lengths[pair] * length[:, 0]).astype(int)[:, None] + np.arange(-_BAND, _BAND + 1)
    is_inside = (near >= 0) & (near < length)
    return sources.ids[(start + near)[is_inside]].astype(np.int64), np.repeat(targets.ids, is_inside.sum(1))


def _information(tokens: np.ndarray, contexts: np.ndarray, size: int, smoothing: float) -> Tensor:
    """A sparse matrix: the log of how much oftener than by chance each token meets each context, where it does."""
    cells, counts = np.unique(tokens * size + contexts, return_counts=True)
    rows, columns = np.divmod(cells, size)
    chance = np.bincount(contexts, minlength=size) ** smoothing
    values = np.log(counts * chance.sum() / (np.bincount(tokens, minlength=size)[rows] * chance[columns]))
    where, positive = torch.from_numpy(np.stack([rows, columns])[:, values > 0]), torch.from_numpy(values[values > 0])
    return torch.sparse_coo_tensor(where, positive.float(), (size, size), is_coalesced=True, check_invariants=False)


def _factors(matrix: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """The rows' and the columns' vectors. The first direction tells only how frequent a token is, and is left out."""
    left, values, right = torch.svd_lowrank(matrix, min(rank + _OVERSAMPLING, len(matrix)), _ITERATIONS)
    kept, padding = slice(1, rank + 1), (0, max(rank + 1 - len(values), 0))
    weights = values[kept] ** _SINGULAR_VALUE_POWER
    return functional.pad(left[:, kept] * weights, padding), functional.pad(right[:, kept] * weights, padding)
