"""Link each word of a pair to its translation, with the model of fast_align (Dyer et al. 2013) in both directions."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch

Sentence = Sequence[Hashable]

# These three are fast_align's own values. The first says how strongly a link is drawn to the pair's diagonal.
_TENSION = 4
_UNLINKED_SHARE = 0.08
_ITERATIONS = 5
# A sparse prior, which keeps a rare word from claiming all the words of its few pairs.
_PSEUDO_COUNT = 0.02
# Two words are linked if the two directions give the link more than this probability on average.
_LEAST_PROBABILITY = 0.4


def link_words(sources: Sequence[Sentence], targets: Sequence[Sentence]) -> list[np.ndarray]:
    """Return a matrix for each pair, which is true where a target word (a row) is linked to a source word (a column).

    No sentence may be empty.

    >>> sources = [["rot", "Haus"]] + [["Haus"], ["rot"]] * 20
    >>> targets = [["maison", "rouge"]] + [["maison"], ["rouge"]] * 20
    >>> link_words(sources, targets)[0].astype(int).tolist()
    [[0, 1], [1, 0]]
    """
    source_ids = _numbered(sources)
    target_ids = _numbered(targets)
    forward = _link_probabilities(source_ids, target_ids)
    backward = _link_probabilities(target_ids, source_ids)
    return [(one + other.T) / 2 > _LEAST_PROBABILITY for one, other in zip(forward, backward, strict=True)]


def _numbered(sentences: Sequence[Sentence]) -> list[np.ndarray]:
    """Number the words from 1. Zero is for the empty word, from which a word with no link comes."""
    numbers: dict[Hashable, int] = {}
    return [np.array([numbers.setdefault(word, len(numbers) + 1) for word in sentence]) for sentence in sentences]


def _link_probabilities(sources: list[np.ndarray], targets: list[np.ndarray]) -> list[np.ndarray]:
    """Return the probability that each target word comes from each source word of its pair."""
    pairs = list(zip(sources, targets, strict=True))
    shapes = [(len(target), len(source) + 1) for source, target in pairs]
    # All the pairs' matrices lie end to end. Each cell belongs to one entry of the dictionary that is being learnt.
    size = max(target.max() for target in targets) + 1
    cells = np.concatenate([np.add.outer(target, size * np.append(source, 0)).ravel() for source, target in pairs])
    entries, entry_of_cell = np.unique(cells, return_inverse=True)
    source_of_entry = entries // size
    row_lengths = np.concatenate([np.full(rows, columns) for rows, columns in shapes])
    row_starts = row_lengths.cumsum() - row_lengths

    def normalised(weights: np.ndarray) -> np.ndarray:
        return weights / np.add.reduceat(weights, row_starts).repeat(row_lengths)

    priors = {shape: _prior(*shape) for shape in set(shapes)}
    prior = np.concatenate([priors[shape] for shape in shapes])
    probabilities = prior
    for _ in range(_ITERATIONS):
        counts = np.bincount(entry_of_cell, probabilities) + _PSEUDO_COUNT
        totals = np.bincount(source_of_entry, counts)[source_of_entry]
        dictionary = np.exp(_digamma(counts) - _digamma(totals))
        probabilities = normalised(prior * dictionary[entry_of_cell])

    ends = np.cumsum([rows * columns for rows, columns in shapes])
    matrices = np.split(probabilities, ends[:-1])
    return [matrix.reshape(shape)[:, :-1] for matrix, shape in zip(matrices, shapes, strict=True)]


def _prior(rows: int, columns: int) -> np.ndarray:
    """Return where links are expected, row by row. The last column is the empty word's."""
    target_places, source_places = ((np.arange(count) + 0.5) / count for count in (rows, columns - 1))
    nearness = np.exp(-_TENSION * np.abs(np.subtract.outer(target_places, source_places)))
    linked = (1 - _UNLINKED_SHARE) * nearness / nearness.sum(1, keepdims=True)
    return np.column_stack([linked, np.full(rows, _UNLINKED_SHARE)]).ravel()


def _digamma(values: np.ndarray) -> np.ndarray:
    return torch.special.digamma(torch.from_numpy(values)).numpy()
