"""Choose on validation data how a model decodes. One from a small corpus often stops too soon, or loops."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Generic, NamedTuple, TypeVar

from ..decoding.loops import ban_on_repeats
from .faults import is_loop
from .metrics import SACRE_METRICS, Scorer

_MOST_PAIRS = 300
_FEWEST_PAIRS_FOR_A_PENALTY = 100
_FEWEST_PAIRS_FOR_A_BAN = 20
_LENGTH_PENALTIES = (1.5, 2.0)
# In points of a metric. A smaller gap may be luck.
_TIE = 0.15
# A ban on repeats also spoils a name that comes twice, so it is only for a model that loops on this share of lines.
_MANY_LOOPS = 0.015
_BANNED_NGRAM_SIZES = (4, 3)

Source = TypeVar("Source")


@dataclass(frozen=True)
class TuningSet(Generic[Source]):
    """Validation pairs. `translate` takes some of the sources, and the generation settings to try on them."""

    sources: Sequence[Source]
    references: Sequence[str]
    translate: Callable[[Sequence[Source], Mapping[str, Any]], list[str]]
    scorer: Scorer


class _Trial(NamedTuple):
    settings: dict[str, Any]
    score: float
    loops: float


def tune_decoding(
    sets: Sequence[TuningSet], beams: int, metric_for_best_model: str | None, is_ban_given: bool
) -> dict[str, Any]:
    """Return the best value of each generation setting that could be tried, where None stands for unset.

    Longer output raises chrF and often lowers BLEU. So both count, unless the user has named one.

    A continuation arrives with its origin's choices, which its new weights may not need. So each choice that can be
    made here is made afresh. A ban on repeats that the user gave stays.
    """
    pairs = sum(len(each.sources) for each in sets)
    if pairs < _FEWEST_PAIRS_FOR_A_BAN:
        return {}
    metrics = [name for name in SACRE_METRICS if str(metric_for_best_model).endswith(name)] or SACRE_METRICS
    stride = math.ceil(pairs / _MOST_PAIRS)
    penalties = _LENGTH_PENALTIES if beams > 1 and pairs >= _FEWEST_PAIRS_FOR_A_PENALTY else ()
    ngram_sizes = () if is_ban_given else _BANNED_NGRAM_SIZES

    unset: dict[str, Any] = {}
    if penalties:
        unset["length_penalty"] = None
    if ngram_sizes:
        unset |= dict.fromkeys(ban_on_repeats(0))

    best = _try(sets, stride, metrics, unset)
    for penalty in penalties:
        trial = _try(sets, stride, metrics, best.settings | {"length_penalty": penalty})
        if trial.score <= best.score + _TIE:
            break
        best = trial
    for size in ngram_sizes:
        if best.loops <= _MANY_LOOPS:
            break
        trial = _try(sets, stride, metrics, best.settings | ban_on_repeats(size))
        if trial.loops < best.loops and trial.score >= best.score - _TIE:
            best = trial
    return best.settings


def _try(sets: Sequence[TuningSet], stride: int, metrics: Sequence[str], settings: dict[str, Any]) -> _Trial:
    """Translate every `stride`th source with these settings, and return the mean score and the share of loops."""
    scores: list[float] = []
    loops: list[bool] = []
    for each in sets:
        references = each.references[::stride]
        translations = each.translate(each.sources[::stride], settings)
        scorer = each.scorer.fitted(references)
        scores += [scorer.counts(metric, [translations], [references])[0].score() for metric in metrics]
        loops += [is_loop(text, [reference], None) for text, reference in zip(translations, references, strict=True)]
    return _Trial(settings, fmean(scores), fmean(loops))
