"""Choose on validation data how a model decodes. One from a small corpus often stops too soon, or loops."""

import logging
from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple

from ..corpus.mix import Mix
from ..decoding.loops import ban_on_repeats
from ..decoding.translator import Translator
from .faults import is_loop
from .metrics import SACRE_METRICS, Scorer

logger = logging.getLogger(__name__)

_MOST_PAIRS, _FEWEST_FOR_A_PENALTY, _FEWEST_FOR_LOOPS = 300, 100, 20
_LENGTH_PENALTIES = (1.5, 2.0)
# In points of a metric. A smaller gap may be luck.
_TIE = 0.15
# A ban on repeats also spoils a name that comes twice, so it is only for a model that loops.
_MANY_LOOPS, _NO_REPEAT = 0.015, (4, 3)


class _Trial(NamedTuple):
    settings: dict[str, Any]
    score: float
    loops: float


def tune_decoding(
    mix: Mix,
    translators: Mapping[str, Translator],
    scorers: Mapping[str, Scorer],
    metric_for_best_model: str | None,
    is_ban_given: bool,
) -> None:
    """Change the generation config, which all directions share.

    Longer output raises chrF and often lowers BLEU. So both count, unless the user has named one.

    A continuation arrives with its origin's choices, which its new weights may not need. So each choice that can be
    made here is made afresh. A ban on repeats that the user gave stays.
    """
    metrics = [name for name in SACRE_METRICS if str(metric_for_best_model).endswith(name)] or SACRE_METRICS
    corpora, generation = mix.having("validation"), next(iter(translators.values())).engine.generation
    if (pairs := sum(corpus.sizes["validation"] for corpus in corpora.values())) < _FEWEST_FOR_LOOPS:
        return
    stock = {name: getattr(generation, name) for name in ("length_penalty", *ban_on_repeats(0))}
    tries_penalties = generation.num_beams > 1 and pairs >= _FEWEST_FOR_A_PENALTY
    if tries_penalties:
        stock["length_penalty"] = None
    if not is_ban_given:
        stock |= dict.fromkeys(ban_on_repeats(0))

    def attempt(**settings: Any) -> _Trial:
        vars(generation).update(stock | settings)
        scores, loops = list[float](), list[bool]()
        for name, corpus in corpora.items():
            sources, references = (side[:: -(-pairs // _MOST_PAIRS)] for side in corpus.raw("validation"))
            found = translators[name].try_out(sources)
            scorer = scorers[name].fitted(references)
            scores += (scorer.resampled(metric, [found], [references])[0].score for metric in metrics)
            loops += (is_loop(text, [reference], None) for text, reference in zip(found, references, strict=True))
        return _Trial(settings, fmean(scores), fmean(loops))

    best = attempt()
    for penalty in _LENGTH_PENALTIES if tries_penalties else ():
        if (trial := attempt(length_penalty=penalty)).score <= best.score + _TIE:
            break
        best = trial
    for size in () if is_ban_given else _NO_REPEAT:
        if best.loops <= _MANY_LOOPS:
            break
        trial = attempt(**best.settings | ban_on_repeats(size))
        best = trial if trial.loops < best.loops and trial.score >= best.score - _TIE else best
    vars(generation).update(stock | best.settings)
    for name in sorted(best.settings.keys() & {"length_penalty", "no_repeat_ngram_size"}):
        logger.info("Chosen on validation data: %s %s.", name, best.settings[name])
