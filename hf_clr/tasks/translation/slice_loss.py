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
        names_corpus = settings.keys() & set(LOCATIONS)
        stored = RunFolder(run).settings() if RunFolder(run).is_run and not names_corpus else {}
        values = {name: stored[name] for name in (*LOCATIONS, "dataset_config_name") if name in stored} | settings
        profile = TextProfile.load(model).updated(settings)
        pairs = settings.get("max_eval_samples", PAIRS)
        sources, targets = load_evaluation_set(profile, values, "validation", trained_on(run, values))

        tokenizer = load_tokenizer(str(model))
        self.model = load_model(str(model)).to(device).eval()
        translator = Translator(engine_for(self.model, tokenizer), tokenizer, profile)
        encoder = translator.encoder
        source_ids = encoder.sources([translator.prepare(text) for text in sources[:pairs]])
        target_ids = encoder.targets([translator.prepare_target(text) for text in targets[:pairs]])
        limit = translator.engine.max_positions
        id_pairs = zip(source_ids, target_ids, strict=True)
        rows = [encoder.row(source[:limit], target[:limit]) for source, target in id_pairs]
        self.rows = len(rows)
        self._tokens = sum(len(target[:limit]) for target in target_ids)

        collate = PairCollator(tokenizer, pads_right=True)
        self._batches = []
        for indices in TokenBatchSampler(measure_lengths(rows), max(_BATCH_TOKENS, 2 * limit), shuffle=False):
            batch = collate([rows[index] for index in indices])
            self._batches.append({name: ids.to(device) for name, ids in batch.items()})
        self._fast_forward = family_of(self.model).fast_forward(self.model)

    @torch.no_grad()
    def __call__(self) -> float:
        return float(sum(self._summed_nll(batch) for batch in self._batches)) / self._tokens

    def _summed_nll(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        if self._fast_forward:
            return self._fast_forward(self.model, 0, 0, **batch)[0]
        logits = self.model(**batch).logits.flatten(0, 1)
        return functional.cross_entropy(logits, targets_of(self.model, batch["labels"]).flatten(), reduction="sum")
