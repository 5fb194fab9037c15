"""Score a saved AWD-LSTM on a text."""

import logging
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import recipes
from ..corpora.trained_on import TrainedOn
from ..models.loading import load_tokenizer
from ..settings import check_settings, setting
from .lineage import evaluation_lines, trained_on
from .loading import load_lstm
from .pointer import perplexities
from .settings import CacheSettings, TextSettings
from .vocabulary import encode

logger = logging.getLogger(__name__)


@dataclass
class EvaluationSettings:
    """For a language model."""

    model_name_or_path: str | None = setting(None, "A run, a checkpoint or a Hub id.")
    split: str = setting(
        "test", "test or validation. A lone file is scored whole, unless it is the run's own.", ("test", "validation")
    )

    def __post_init__(self) -> None:
        check_settings(self)


SETTINGS = (EvaluationSettings, TextSettings, CacheSettings)


def evaluate(model: str | Path | None = None, **settings: Any) -> dict[str, Any]:
    values = recipes.resolve({"model_name_or_path": model} | settings, *SETTINGS)
    wanted = EvaluationSettings(**recipes.pick(values, EvaluationSettings))
    CacheSettings(**recipes.pick(values, CacheSettings))
    name = str(wanted.model_name_or_path)
    lstm = load_lstm(name, **recipes.pick(values, CacheSettings))
    learned = trained_on(name, values)
    lines = evaluation_lines(values, wanted.split, learned)
    lstm.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    cache = (lstm.config.cache_window, lstm.config.cache_lambda, lstm.config.cache_theta)
    logger.info("The cache has a window of %d, lambda %g and theta %g.", *cache)
    return score_text(lstm, load_tokenizer(name), lines, learned, progress=True)


def score_text(
    lstm: Any, tokenizer: Any, lines: list[str], learned: TrainedOn | None, progress: bool
) -> dict[str, Any]:
    """Where the model has `learned` some of the lines, their share of the words and the perplexity without them too."""
    stream = encode(lines, tokenizer)
    scores = perplexities(lstm, stream.ids, progress) | {"tokens": stream.tokens, "unknown_words": stream.unknown_words}
    if learned and (is_seen := learned.holds(lines)).any():
        words = np.array([len(line.split()) for line in lines])
        scores["trained_on_share"] = float(words[is_seen].sum() / words.sum())
        if words[~is_seen].any():
            unseen = encode([*compress(lines, ~is_seen)], tokenizer)
            scores["unseen_perplexity"] = perplexities(lstm, unseen.ids, progress)["perplexity"]
    return scores
