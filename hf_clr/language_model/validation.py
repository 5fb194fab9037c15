"""A saved model with a fixed slice of validation text, for measuring its loss again and again."""

from pathlib import Path
from typing import Any

import torch

from ..corpora.splits import LOCATIONS
from ..models.loading import load_tokenizer
from ..runs.folder import RunFolder
from .lineage import evaluation_lines, trained_on
from .loading import load_lstm
from .reading import ValidationStream
from .settings import TextSettings
from .vocabulary import encode

LINES = 500
CORPUS_SETTINGS = TextSettings


class ValidationLoss:
    """Call it for the NLL of `model`, as its weights are now. The text is the run's, unless `values` names one."""

    unit = "lines"

    def __init__(self, folder: Path, weights: Path, values: dict[str, Any], device: torch.device) -> None:
        run = RunFolder(folder)
        if run.is_run and not values.keys() & {*LOCATIONS}:
            values = {name: value for name, value in run.settings().items() if name in LOCATIONS} | values
        lines = evaluation_lines({"max_eval_samples": LINES} | values, "validation", trained_on(folder, values))
        self.model, self.rows = load_lstm(str(weights)).to(device), len(lines)
        self._stream = ValidationStream(encode(lines, load_tokenizer(str(weights))).ids)

    def __call__(self) -> float:
        return self._stream.nll(self.model, is_shared=False)
