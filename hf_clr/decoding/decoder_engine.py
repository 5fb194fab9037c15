"""Run a decoder-only model of transformers, whose sources are whole prompts."""

from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import GenerationConfig

from ..models.kernels import quick_products
from ..models.kinds import max_positions
from ..models.token_tables import vocab_size
from .engine import USUAL_LENGTH_RATIO, Batcher, cache_width, length_limit
from .transformers_engine import StopAtLimit, for_batch


class DecoderEngine:
    """`apply_prompt` has put the token that ends a target first among the generation config's."""

    has_encoder = False

    def __init__(self, model: Any) -> None:
        self.model = model
        self.generation = model.generation_config
        self.max_positions = max_positions(model.config)
        self.vocab_size = vocab_size(model)
        self.batcher = Batcher(self.vocab_size, cache_width(model.config), model.device)

    @torch.inference_mode()
    @quick_products()
    def generate(
        self, sources: list[list[int]], generation: GenerationConfig, count: int = 1, ratio: float = USUAL_LENGTH_RATIO
    ) -> list[list[int]]:
        width = max(map(len, sources))
        ends = generation.eos_token_id
        limits = [width + length_limit(source, generation.max_length, ratio) - 1 for source in sources]
        rows = self.model.eval().generate(
            input_ids=self._tensor([[ends[0]] * (width - len(ids)) + ids for ids in sources]),
            attention_mask=self._tensor([[0] * (width - len(ids)) + [1] * len(ids) for ids in sources]),
            generation_config=for_batch(generation, max(limits), count),
            stopping_criteria=[StopAtLimit(limits, self.model.device)],
        )
        return [
            [*takewhile(lambda token: token not in ends, row[width : limits[index // count]])]
            for index, row in enumerate(rows.tolist())
        ]

    @torch.inference_mode()
    @quick_products()
    def log_probabilities(self, sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
        end = self.generation.eos_token_id[0]
        rows = [[*source, *target, end] for source, target in zip(sources, targets, strict=True)]
        width = max(map(len, rows))
        ids = self._tensor([row + [end] * (width - len(row)) for row in rows])  # No real token sees the padding.
        logits = self.model.eval()(input_ids=ids[:, :-1], use_cache=False).logits
        losses = functional.cross_entropy(logits.flatten(0, 1).float(), ids[:, 1:].flatten(), reduction="none")
        terms = zip((-losses).view(len(rows), -1).tolist(), sources, rows, strict=True)
        return [own[len(source) - 1 : len(row) - 1] for own, source, row in terms]

    def _tensor(self, rows: list[list[int]]) -> Tensor:
        return torch.tensor(rows, device=self.model.device)
