"""Score a saved AWD-LSTM on a text, once or again and again."""

import logging
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, PreTrainedTokenizerBase

from ...config.declaring import check_settings, setting
from ...config.values import pick, resolve
from ...data.splits import LOCATIONS
from ...data.trained_on import TrainedOn
from ...errors import UsageError
from ...models.awd_lstm import AwdLstmConfig, AwdLstmForCausalLM
from ...models.loading import explained, load_tokenizer, load_weights
from ...runs.folder import RunFolder
from .lineage import evaluation_lines, trained_on
from .perplexity import ValidationStream, perplexities
from .settings import CacheSettings, TextSettings
from .words import encode

logger = logging.getLogger(__name__)

LINES = 500


def load_lstm(name: str, **changes: Any) -> AwdLstmForCausalLM:
    """Load an AWD-LSTM in float32, with these changes to its config."""
    with explained(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if not isinstance(config, AwdLstmConfig):
            raise UsageError(f"{name} is not an AWD-LSTM: its type is {config.model_type}.")
        config = AwdLstmConfig(**config.to_dict() | changes)
    return load_weights(AwdLstmForCausalLM, name, config)


@dataclass
class EvaluationSettings:
    """For a language model."""

    model_name_or_path: str | None = setting(
        None, "The model to score: a run's folder, a checkpoint or a Hub id.", path="model"
    )
    split: str = setting(
        "test",
        "Which set to score: test or validation. If you name a single file, all of it is scored, unless it is the "
        "file that the run was trained on.",
        ("test", "validation"),
    )

    def __post_init__(self) -> None:
        check_settings(self)


SETTINGS = (EvaluationSettings, TextSettings, CacheSettings)


def evaluate(model: str | Path | None = None, **settings: Any) -> dict[str, Any]:
    values = resolve({"model_name_or_path": model} | settings, *SETTINGS)
    wanted = EvaluationSettings(**pick(values, EvaluationSettings))
    name = str(wanted.model_name_or_path)
    lstm = load_lstm(name, **pick(values, CacheSettings))
    learned = trained_on(name, values)
    lines = evaluation_lines(values, wanted.split, learned)
    lstm.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    cache = (lstm.config.cache_window, lstm.config.cache_lambda, lstm.config.cache_theta)
    logger.info("The cache has a window of %d, lambda %g and theta %g.", *cache)
    return score_text(lstm, load_tokenizer(name), lines, learned, progress=True)


def score_text(
    lstm: Any, tokenizer: PreTrainedTokenizerBase, lines: list[str], learned: TrainedOn | None, progress: bool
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


class SliceLoss:
    """Call it for the NLL of `model`, as its weights are now. The text is the run's, unless `values` names one."""

    data_settings = TextSettings
    unit = "lines"

    def __init__(self, folder: Path, weights: Path, values: dict[str, Any], device: torch.device) -> None:
        run = RunFolder(folder)
        if run.is_run and not values.keys() & {*LOCATIONS}:
            values = {name: value for name, value in run.settings().items() if name in LOCATIONS} | values
        lines = evaluation_lines({"max_eval_samples": LINES} | values, "validation", trained_on(folder, values))
        self.model = load_lstm(str(weights)).to(device)
        self.rows = len(lines)
        self._stream = ValidationStream(encode(lines, load_tokenizer(str(weights))).ids)

    def __call__(self) -> float:
        return self._stream.nll(self.model, is_shared=False)
