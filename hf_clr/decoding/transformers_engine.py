"""Run a sequence-to-sequence model of transformers."""

from itertools import takewhile
from typing import Any

import torch
from torch.nn import functional
from transformers import DynamicCache, EncoderDecoderCache, GenerationConfig, LogitsProcessor, StoppingCriteria

from ..models.collating import PairCollator
from ..models.kernels import quick_products
from ..models.kinds import max_positions
from ..models.pretrained import start_token
from ..models.token_tables import vocab_size
from .engine import USUAL_LENGTH_RATIO, Batcher, cache_width, length_limit
from .generation import with_settings


class TransformersEngine:
    has_encoder = True

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model = model
        self._collate = PairCollator(tokenizer)
        self._end = tokenizer.eos_token_id
        self.generation = model.generation_config
        self.max_positions = max_positions(model.config)
        self.vocab_size = vocab_size(model)
        self.batcher = Batcher(self.vocab_size, cache_width(model.config), model.device)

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
        ends = {*torch.tensor(generation.eos_token_id).flatten().tolist()}
        return [
            [*takewhile(lambda token: token not in ends, row[1 : limits[index // count]])]
            for index, row in enumerate(rows.tolist())
        ]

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
        return [row[: len(target) + 1] for row, target in zip((-losses).view_as(labels).tolist(), targets, strict=True)]

    def _batch(self, sources: list[list[int]]) -> dict[str, torch.Tensor]:
        batch = self._collate([{"input_ids": ids} for ids in sources])
        return {name: ids.to(self.model.device) for name, ids in batch.items()}


def for_batch(generation: GenerationConfig, max_length: int, count: int) -> GenerationConfig:
    """Return the config with which `generate` gives plain rows of ids, `count` for each source."""
    return with_settings(
        generation, max_length=max_length, num_return_sequences=count, return_dict_in_generate=False, use_cache=True
    )


class StopAtLimit(StoppingCriteria):
    """`max_length`, for each source. A source's beams or samples are consecutive rows."""

    def __init__(self, limits: list[int], device: torch.device) -> None:
        self.limits = torch.tensor(limits, device=device)

    def __call__(self, input_ids: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
        return (self.limits <= input_ids.shape[1]).repeat_interleave(len(input_ids) // len(self.limits))


class _EndAtLimit(LogitsProcessor):
    """`forced_eos_token_id`, for each source."""

    def __init__(self, limits: list[int], end: int | list[int]) -> None:
        self.limits = limits
        self.end = end

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        beams = len(scores) // len(self.limits)
        limit = input_ids.shape[1] + 1
        for first in (source * beams for source, own in enumerate(self.limits) if own == limit):
            scores[first : first + beams] = -torch.inf
            scores[first : first + beams, self.end] = 0
        return scores


class _SharedSourceCache(EncoderDecoderCache):
    """A sentence's beams all attend to one source, so reordering them leaves that half of the cache as it is."""

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        self.self_attention_cache.reorder_cache(beam_idx)
