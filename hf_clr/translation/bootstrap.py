"""The paired bootstrap (Koehn 2004). It gives sacreBLEU's figures, but holds one resample at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sacrebleu.significance import estimate_ci

RESAMPLES, SEED = 1000, 12345


class Resampled(NamedTuple):
    """A system's score on the whole set, and on each resample. Systems share their resamples."""

    score: float
    samples: np.ndarray

    @property
    def interval(self) -> float:
        """Half of the 95% interval."""
        return float(estimate_ci(self.samples)[1])

    def p_value(self, baseline: "Resampled") -> float:
        if self.score == baseline.score:  # No resample exceeds no difference, which would make it significant.
            return 1.0
        gaps = np.abs(self.samples - baseline.samples)
        return float((gaps - gaps.mean() > abs(self.score - baseline.score)).sum() + 1) / (len(gaps) + 1)


def resample(metric: Any, systems: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> list[Resampled]:
    """`metric` is sacreBLEU's. It has no public way to each sentence's counts, so a test compares the results."""
    counts = [np.array(metric._extract_corpus_statistics(system, references), np.float64) for system in systems]
    generator, lines = np.random.default_rng(SEED), len(counts[0])
    samples = np.empty((len(systems), RESAMPLES))
    for column in range(RESAMPLES):
        times = np.bincount(generator.choice(lines, lines), minlength=lines).astype(np.float64)
        samples[:, column] = [metric._compute_score_from_stats((times @ own).tolist()).score for own in counts]
    scores = [metric._compute_score_from_stats(own.sum(0).tolist()).score for own in counts]
    return [*map(Resampled, scores, samples)]
