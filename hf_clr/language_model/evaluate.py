"""Score a saved AWD-LSTM on a text."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .. import recipes
from ..corpora.splits import LOCATIONS
from ..errors import UsageError
from ..models.loading import load_tokenizer
from ..runs.folder import RunFolder
from ..settings import check_settings, setting
from .loading import load_lstm
from .pointer import perplexities
from .settings import CacheSettings, TextSettings
from .text import Text, load_split, load_text
from .vocabulary import encode

logger = logging.getLogger(__name__)

# News and encyclopaedias repeat some lines across their splits.
_USUAL_OVERLAP = 0.1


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
    stream = encode(evaluation_lines(RunFolder.of_model(name), values, wanted.split), load_tokenizer(name))
    lstm.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    cache = (lstm.config.cache_window, lstm.config.cache_lambda, lstm.config.cache_theta)
    logger.info("The cache has a window of %d, lambda %g and theta %g.", *cache)
    scores = perplexities(lstm, stream.ids, progress=True)
    return scores | {"tokens": stream.tokens, "unknown_words": stream.unknown_words}


def evaluation_lines(run: RunFolder, values: dict[str, Any], split: str) -> list[str]:
    """Of the run's own text, the lines that the run held out. Any other text's split is read as it stands."""
    given = recipes.pick(values, TextSettings)
    if not given.keys() & {*LOCATIONS}:
        raise UsageError(f"Name the text to score, with --dataset_name or --{split}_file.")
    settings = TextSettings(**given)
    stored = recipes.pick(run.settings(), TextSettings) if run.is_run else {}
    own = _own_text(run, {name: value for name, value in stored.items() if name not in LOCATIONS} | given)
    if own and split in own.lines:
        logger.info("This is the run's own text, so only its %s set is scored.", split)
        lines = own.lines[split]
    else:
        lines = load_split(settings, split)
    is_at_hand = all(Path(name).exists() for name in filter(None, [stored.get("dataset_name")]))
    if trained := (is_at_hand and _own_text(run, stored)) or own:
        _warn_of_overlap(lines, trained.lines["train"])
    return lines


def _own_text(run: RunFolder, settings: dict[str, Any]) -> Text | None:
    with suppress(UsageError):  # What cannot be read as the run read its text is another text.
        if run.is_run and (text := load_text(TextSettings(**settings))).fingerprint == run.record()["corpus"]:
            return text
    return None


def _warn_of_overlap(lines: list[str], training_lines: list[str]) -> None:
    seen = set(training_lines)
    share = sum(len(line) for line in lines if line in seen) / max(sum(map(len, lines)), 1)
    if share > _USUAL_OVERLAP:
        logger.warning("The model was trained on %.0f%% of this text, so the perplexity flatters it.", 100 * share)
