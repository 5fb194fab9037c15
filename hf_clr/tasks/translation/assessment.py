"""Judge a model by its translations of validation data, which it cannot have memorised."""

import math
from collections.abc import Mapping
from statistics import fmean

import numpy as np

from ...corpora.building import extra_split
from ...corpora.mix import Mix
from ...decoding.hypotheses import log_probabilities
from ...decoding.translator import Translator
from ...runs.selection import Assessment
from ...scoring.faults import is_loop
from ...scoring.metrics import SACRE_METRICS, Scorer
from ...trainer.guard.diagnosis import USEFUL_GAIN

# To tell two models apart takes more pairs than to see that one is useless.
_PAIRS_TO_COMPARE = 1000
_PAIRS_TO_JUDGE = 200
# On fewer, a bootstrap is too sure of itself, and the loss is the better guide.
_FEWEST_TO_RESAMPLE = 30
_BROKEN_SHARE = 0.3


def assess(
    mix: Mix, translators: Mapping[str, Translator], scorers: Mapping[str, Scorer], is_compared: bool
) -> Assessment:
    """Translate a sample of the validation data, and return the model's faults.

    If the model `is_compared` with another, the result also has bootstrap samples of its score.
    """
    split = "validation" if mix.having("validation") else extra_split(mix.settings.extra_sets[0][0])
    corpora = mix.having(split)
    samples = []
    faults = []
    for name, corpus in corpora.items():
        count = max((_PAIRS_TO_COMPARE if is_compared else _PAIRS_TO_JUDGE) // len(corpora), 1)
        stride = math.ceil(corpus.sizes[split] / count)
        sources, references = (side[::stride] for side in corpus.raw(split))
        translations = translators[name].try_out(sources)
        if is_compared and len(sources) >= _FEWEST_TO_RESAMPLE:
            scorer = scorers[name].fitted(references)
            samples += [scorer.resampled(metric, [translations], [references])[0].samples for metric in SACRE_METRICS]
        fault = _broken_output(translations, references) or _deafness(translators[name], sources, references)
        if fault:
            faults.append(f"{fault} ({name})" if name else fault)
    return Assessment(np.mean(samples, axis=0) if samples else None, "; ".join(faults) or None)


def _broken_output(translations: list[str], references: list[str]) -> str | None:
    """Return a fault if too many of the translations loop or are empty."""
    rows = list(zip(translations, references, strict=True))
    loops = fmean(is_loop(text, [reference], None) for text, reference in rows)
    empty = fmean(_has_words(reference) and not _has_words(text) for text, reference in rows)
    if loops + empty <= _BROKEN_SHARE:
        return None
    kinds = [f"{share:.0%} {kind}" for share, kind in ((loops, "repeat themselves"), (empty, "are empty")) if share]
    return f"of its validation translations, {' and '.join(kinds)}"


def _has_words(text: str) -> bool:
    return any(character.isalnum() for character in text)


def _deafness(translator: Translator, sources: list[str], references: list[str]) -> str | None:
    """Return a fault if the model ignores its source.

    A model that uses its source finds a reference much less likely beside another pair's source.
    """
    sources = sources[:_PAIRS_TO_JUDGE]
    references = references[:_PAIRS_TO_JUDGE]
    if len(set(sources)) < 2:
        return None
    limit = translator.engine.max_positions - 1
    source_ids, target_ids = translator.encode_pairs(sources, references)
    source_ids = [ids[:limit] for ids in source_ids]
    target_ids = [ids[:limit] for ids in target_ids]

    def log_likelihood(given: list[list[int]]) -> float:
        return sum(sum(terms) for terms in log_probabilities(translator.engine, given, target_ids))

    half = len(sources) // 2
    mismatched_ids = source_ids[half:] + source_ids[:half]
    tokens = sum(len(ids) + 1 for ids in target_ids)
    gain = (log_likelihood(source_ids) - log_likelihood(mismatched_ids)) / tokens
    return None if gain >= USEFUL_GAIN else "it makes next to no use of its source"
