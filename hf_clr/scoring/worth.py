"""Score a test set, and measure what the score is worth: its interval, and what chance would give."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.trained_on import TrainedOn, bare_form
from .metrics import SACRE_METRICS, SEED, Scorer

# In points of chrF above chance. Models that score as random words do gain 3 or 4, and one of captions gains 40.
# BLEU cannot tell, since it is near zero for any weak model.
_CLEAR_OF_CHANCE = 7


class SetScores(NamedTuple):
    """The scores of a test set by name, and BLEU and chrF on each resample of it."""

    scores: dict[str, Any]
    samples: dict[str, np.ndarray]


def score_test_set(
    scorer: Scorer,
    translations: Sequence[str],
    references: Sequence[Sequence[str]],
    sources: Sequence[str] | None,
    learned: TrainedOn | None,
) -> SetScores:
    """Return the scorer's scores, with the 95% interval and the score by chance of BLEU and of chrF.

    The score by chance is that of the same translations, each set against the references of another source of about
    the same length. It is what a model earns by writing the language, without translating.

    Where the model has `learned` some of the sources, their share and the scores without them are added.

    Args:
        scorer: It says how to score.
        translations: One for each sentence.
        references: One or more lists, each with a reference for every sentence.
        sources: Without them, the first references tell which sentences are alike in length.
        learned: The record of what the model was trained on, if it is known.
    """
    first = references[0]
    scorer = scorer.fitted(first)
    scorer.warn_of_tokenised(translations)
    partners = other_rows(sources or first)
    misplaced = [translations[row] for row in partners]
    systems = [translations, misplaced] if partners else [translations]
    counts = {metric: scorer.counts(metric, systems, references) for metric in SACRE_METRICS}

    scores: dict[str, Any] = {"bleu_kind": scorer.kind}
    samples = {}
    for metric, (own, *by_chance) in counts.items():
        resampled = own.resampled()
        samples[metric] = resampled.samples
        scores[metric] = resampled.score
        scores[f"{metric}_signature"] = own.signature
        scores[f"{metric}_low"], scores[f"{metric}_high"] = resampled.bounds
        if by_chance:
            scores[f"chance_{metric}"] = by_chance[0].score()
    scores |= scorer.other_scores(translations, references, sources)
    if learned and sources and (is_seen := learned.holds(sources)).any():
        scores["trained_on_share"] = float(is_seen.mean())
        if not is_seen.all():
            scores |= {f"unseen_{metric}": own.score(~is_seen) for metric, (own, *_) in counts.items()}
    if partners:
        scores["near_chance"] = scores["chrf"] - scores["chance_chrf"] < _CLEAR_OF_CHANCE
    scores["sentences"] = len(translations)
    if learned and sources and learned.has_cut(zip(sources, first, strict=True)):
        scores["held_out"] = True
    return SetScores(scores, samples)


def other_rows(sentences: Sequence[str]) -> list[int]:
    """Return for each sentence the row of another of about its length, or nothing if all are the same sentence.

    >>> other_rows(["Yes.", "It rains all day.", "No.", "It snows today.", "YES!"])
    [2, 3, 4, 1, 2]
    """
    forms = [bare_form(sentence) for sentence in sentences]
    row_of = {form: row for row, form in enumerate(forms)}
    if len(row_of) < 2:
        return []
    # Neighbours in a document share a topic, so sentences of one length must not stay in their order.
    by_length = sorted(row_of)
    random.Random(SEED).shuffle(by_length)
    by_length.sort(key=len)
    partner = {by_length[-1]: by_length[-2]}  # Of an odd number, the longest is left over.
    for one, other in zip(by_length[::2], by_length[1::2], strict=False):
        partner[one] = other
        partner[other] = one
    return [row_of[partner[form]] for form in forms]
