"""A saved model with a fixed slice of validation data, for measuring its loss again and again."""

from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from ...corpora.settings import CorpusSettings
from ...data.splits import LOCATIONS
from ...decoding.open_engine import engine_for
from ...decoding.translator import Translator
from ...models.chunked_forward import targets_of
from ...models.collating import PairCollator
from ...models.families.table import family_of
from ...models.loading import load_tokenizer
from ...models.pretrained import load_model
from ...models.profile import TextProfile
from ...runs.folder import RunFolder
from ...trainer.token_batches import TokenBatchSampler, measure_lengths
from .evaluate import load_evaluation_set
from .lineage import trained_on

PAIRS = 500
_BATCH_TOKENS = 2048


class SliceLoss:
    """Call it for the NLL of `model`, as its weights are now. The corpus is the run's, unless `settings` names one."""

    data_settings = CorpusSettings
    unit = "pairs"

    def __init__(self, run: Path, model: Path, settings: dict[str, Any], device: torch.device) -> None:
        names_corpus = settings.keys() & {*LOCATIONS}
        stored = RunFolder(run).settings() if RunFolder(run).is_run and not names_corpus else {}
        values = {name: stored[name] for name in (*LOCATIONS, "dataset_config_name") if name in stored} | settings
        profile = TextProfile.load(model).updated(settings)
        pairs = settings.get("max_eval_samples", PAIRS)
        sources, targets = (
            side[:pairs] for side in load_evaluation_set(profile, values, "validation", trained_on(run, values))
        )

        tokenizer = load_tokenizer(str(model))
        self.model = load_model(str(model)).to(device).eval()
        text = Translator(engine_for(self.model, tokenizer), tokenizer, profile)
        sides = (
            text.encoder.sources([*map(text.prepare, sources)]),
            text.encoder.targets([*map(text.prepare_target, targets)]),
        )
        limit = text.engine.max_positions
        rows = [text.encoder.row(source[:limit], target[:limit]) for source, target in zip(*sides, strict=True)]
        self.rows = len(rows)
        self._tokens = sum(len(target[:limit]) for target in sides[1])
        self._batches = [
            {
                name: ids.to(device)
                for name, ids in PairCollator(tokenizer, pads_right=True)([rows[row] for row in batch]).items()
            }
            for batch in TokenBatchSampler(measure_lengths(rows), max(_BATCH_TOKENS, 2 * limit), shuffle=False)
        ]
        self._fast_forward = family_of(self.model).fast_forward(self.model)

    @torch.no_grad()
    def __call__(self) -> float:
        return float(sum(map(self._summed_nll, self._batches))) / self._tokens

    def _summed_nll(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        if self._fast_forward:
            return self._fast_forward(self.model, 0, 0, **batch)[0]
        logits = self.model(**batch).logits.flatten(0, 1)
        return functional.cross_entropy(logits, targets_of(self.model, batch["labels"]).flatten(), reduction="sum")
