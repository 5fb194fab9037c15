"""Score a saved AWD-LSTM on a text."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..corpora.splits import LOCATIONS
from ..errors import UsageError, unknown_name
from ..models.loading import load_tokenizer
from ..runs import recipe as recipes
from ..runs.folder import RunFolder
from ..settings import setting
from .loading import load_lstm
from .pointer import perplexities
from .settings import CacheSettings, TextSettings
from .text import load_split, load_text
from .words import encode


@dataclass
class EvaluationSettings:
    """For a language model."""

    model_name_or_path: str | None = setting(None, "A run, a checkpoint or a Hub id.")
    split: str = setting("test", "test or validation. A lone file is scored whole, unless it is the run's own.")


SETTINGS = (EvaluationSettings, TextSettings, CacheSettings)


def evaluate(model: str | Path | None = None, **settings: Any) -> dict[str, Any]:
    values = recipes.resolve({"model_name_or_path": model} | settings, *SETTINGS)
    wanted = EvaluationSettings(**recipes.pick(values, EvaluationSettings))
    if wanted.split not in ("test", "validation"):
        raise unknown_name("split", wanted.split, ("test", "validation"))
    name = str(wanted.model_name_or_path)
    lstm = load_lstm(name, **recipes.pick(values, CacheSettings))
    stream = encode(evaluation_lines(RunFolder.of_model(name), values, wanted.split), load_tokenizer(name))
    lstm.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    scores = perplexities(lstm, stream.ids, progress=True)
    return scores | {"tokens": stream.tokens, "unknown_words": stream.unknown_words}


def evaluation_lines(run: RunFolder, values: dict[str, Any], split: str) -> list[str]:
    """Of the run's own text, the lines that the run was scored on, so that none was trained on."""
    given = recipes.pick(values, TextSettings)
    settings = TextSettings(**given)
    if run.is_run:
        stored = {name: value for name, value in run.settings().items() if name not in LOCATIONS}
        with suppress(UsageError):  # What cannot be read as the run read its text is another text.
            text = load_text(TextSettings(**recipes.pick(stored, TextSettings) | given))
            if text.fingerprint == run.record()["corpus"] and split in text.lines:
                return text.lines[split]
    return load_split(settings, split)
