"""A run's validation sets as its trainer takes them, and the names of their scores."""

from collections.abc import Collection, Mapping
from functools import partial
from statistics import fmean
from typing import Any

from datasets import concatenate_datasets

from ...corpora.building import extra_split
from ...corpora.mix import Mix
from ...corpora.settings import MixSettings
from ...corpora.token_rows import encode_split
from ...errors import unknown_name
from ...models.kinds import max_positions
from ...scoring.metrics import SACRE_METRICS, Scorer
from .mix_trainer import ValidationSet
from .model import TranslationModel

_LOSSES = ("nll", "loss")


def needs_translations(metric: str, mix: MixSettings, has_other_metrics: bool) -> bool:
    """Return whether this `metric_for_best_model` scores translations. Refuse one that no evaluation would give."""
    sets = [name for name, _ in mix.extra_sets] + [direction.name for direction in mix.directions]
    losses = _metric_names(_LOSSES, sets)
    scores = _metric_names(SACRE_METRICS, sets)
    metric = metric.removeprefix("eval_")
    if metric not in losses + scores and not has_other_metrics:
        raise unknown_name("metric_for_best_model", metric, losses + scores)
    return metric not in losses


def _metric_names(kinds: Collection[str], sets: list[str]) -> list[str]:
    """Return the names of these metrics on the first set, and then on each of the named sets."""
    names = list(kinds)
    for set_name in sets:
        names += [f"{set_name}_{kind}" for kind in kinds]
    return names


def validation_sets(
    mix: Mix, model: TranslationModel, scorers: Mapping[str, Scorer] | None
) -> tuple[ValidationSet | None, dict[str, ValidationSet]]:
    """Return the first set, and the further ones by name. With `scorers`, they are translated and scored too.

    Each set has the pairs of every direction. The corpus's own set is also taken apart, for each direction's loss.
    """

    def build(split: str) -> tuple[ValidationSet, dict[str, ValidationSet]]:
        rows = {
            name: encode_split(corpus, split, model.encoders[name], max_positions(model.network.config))
            for name, corpus in mix.having(split).items()
        }
        score = partial(_scores, mix, split, model, scorers) if scorers else None
        apart = {name: ValidationSet(own) for name, own in rows.items() if name}
        return ValidationSet(concatenate_datasets(list(rows.values())), score), apart

    extras = {name: build(extra_split(name))[0] for name, _ in mix.settings.extra_sets}
    if not mix.having("validation"):
        return next(iter(extras.values()), None), extras
    first, directions = build("validation")
    return first, directions | extras


def numbers(scores: Mapping[str, Any]) -> dict[str, float]:
    """Return the scores without the entries that are text."""
    return {name: score for name, score in scores.items() if not isinstance(score, str)}


def prefixed(prefix: str, scores: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scores with the prefix, if there is one, before each name."""
    return {f"{prefix}_{name}" if prefix else name: score for name, score in scores.items()}


def _scores(mix: Mix, split: str, model: TranslationModel, scorers: Mapping[str, Scorer]) -> dict[str, float]:
    """Translate a split, and return each metric's mean over the directions, and then each direction's own scores."""
    found = {}
    for name, corpus in mix.having(split).items():
        sources, references = corpus.raw(split)
        translations = model.translators[name].try_out(sources)
        found[name] = numbers(scorers[name](translations, references, sources))
    metrics = next(iter(found.values()))
    scores = {metric: fmean(own[metric] for own in found.values()) for metric in metrics}
    for name, own in found.items():
        scores |= prefixed(name, own)
    return scores
