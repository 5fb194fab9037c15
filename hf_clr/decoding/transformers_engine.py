"""Run a model of transformers: what both kinds share, and the engine for a sequence-to-sequence model."""

from collections.abc import Container
from itertools import takewhile
from typing import Any

import torch
from torch.nn import functional
from transformers import (
    DynamicCache,
    EncoderDecoderCache,
    GenerationConfig,
    LogitsProcessor,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    StoppingCriteria,
)

from ..models.collating import PairCollator
from ..models.generation_settings import start_token
from ..models.kernels import quick_products
from ..models.kinds import max_positions
from ..models.token_tables import vocab_size
from .batches import Batcher
from .engine import USUAL_LENGTH_RATIO, Engine, cache_width, length_limit
from .generation import with_settings


class ModelEngine(Engine):
    """What the engines for a model of transformers share."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model
        self.generation = model.generation_config
        self.max_positions = max_positions(model.config)
        self.vocab_size = vocab_size(model)
        self.batcher = Batcher(self.vocab_size, cache_width(model.config), str(model.device))


class TransformersEngine(ModelEngine):
    """The `Engine` for a sequence-to-sequence model."""

    has_encoder = True

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(model)
        self._collate = PairCollator(tokenizer)
        self._end = tokenizer.eos_token_id

    @torch.inference_mode()
    @quick_products()
    def generate(
        self, sources: list[list[int]], generation: GenerationConfig, count: int = 1, ratio: float = USUAL_LENGTH_RATIO
    ) -> list[list[int]]:
        limits = [length_limit(source, generation.max_length, ratio) for source in sources]
        forced_end = generation.forced_eos_token_id
        rows = self.model.eval().generate(
            **self._batch(sources),
            generation_config=for_batch(generation, max(limits), count),
            logits_processor=[] if forced_end is None else [_EndAtLimit(limits, forced_end)],
            stopping_criteria=[StopAtLimit(limits, self.model.device)],
            cache=_SharedSourceCache(DynamicCache(), DynamicCache()),
        )
        ends = set(torch.tensor(generation.eos_token_id).flatten().tolist())
        return [before_end(row[1 : limits[index // count]], ends) for index, row in enumerate(rows.tolist())]

    @torch.inference_mode()
    @quick_products()
    def log_probabilities(self, sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
        def padded(rows: list[list[int]]) -> torch.Tensor:
            width = max(map(len, rows))
            return torch.tensor([row + [self._end] * (width - len(row)) for row in rows], device=self.model.device)

        inputs = padded([[start_token(self.generation), *target] for target in targets])
        labels = padded([[*target, self._end] for target in targets])
        logits = self.model.eval()(**self._batch(sources), decoder_input_ids=inputs, use_cache=False).logits
        losses = functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
        scores = (-losses).view_as(labels).tolist()
        return [row[: len(target) + 1] for row, target in zip(scores, targets, strict=True)]

    def _batch(self, sources: list[list[int]]) -> dict[str, torch.Tensor]:
        batch = self._collate([{"input_ids": ids} for ids in sources])
        return {name: ids.to(self.model.device) for name, ids in batch.items()}


def before_end(ids: list[int], ends: Container[int]) -> list[int]:
    """Return the ids that come before the first end token."""
    return list(takewhile(lambda token: token not in ends, ids))


def for_batch(generation: GenerationConfig, max_length: int, count: int) -> GenerationConfig:
    """Return the config with which `generate` gives plain rows of ids, `count` for each source."""
    return with_settings(
        generation, max_length=max_length, num_return_sequences=count, return_dict_in_generate=False, use_cache=True
    )


class StopAtLimit(StoppingCriteria):
    """Gives each source its own `max_length`. A source's beams or samples are consecutive rows."""

    def __init__(self, limits: list[int], device: torch.device) -> None:
        self.limits = torch.tensor(limits, device=device)

    def __call__(self, input_ids: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
        rows_per_source = len(input_ids) // len(self.limits)
        is_at_limit = self.limits <= input_ids.shape[1]
        return is_at_limit.repeat_interleave(rows_per_source)


class _EndAtLimit(LogitsProcessor):
    """Forces the end token at each source's own limit, as `forced_eos_token_id` does at `max_length`."""

    def __init__(self, limits: list[int], end: int | list[int]) -> None:
        self.limits = limits
        self.end = end

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        beams = len(scores) // len(self.limits)
        next_length = input_ids.shape[1] + 1
        for source, limit in enumerate(self.limits):
            if limit == next_length:
                first = source * beams
                scores[first : first + beams] = -torch.inf
                scores[first : first + beams, self.end] = 0
        return scores


class _SharedSourceCache(EncoderDecoderCache):
    """A cache that reorders only its self-attention half, since a sentence's beams all attend to one source."""

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        self.self_attention_cache.reorder_cache(beam_idx)
