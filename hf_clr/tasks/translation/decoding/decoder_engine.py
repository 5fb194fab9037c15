"""Run a decoder-only model of transformers, whose sources are whole prompts."""

from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ....models.kernels import quick_products
from ....models.token_tables import vocab_size
from ..models.pretrained import max_positions
from .engine import USUAL_LENGTH_RATIO, Batcher, cache_width, length_limit
from .transformers_engine import StopAtLimit


class DecoderEngine:
    """`apply_prompt` has put the token that ends a target first among the generation config's."""

    has_encoder = False

    def __init__(self, model: Any) -> None:
        self.model, self.generation = model, model.generation_config
        self.max_positions, self.vocab_size = max_positions(model.config), vocab_size(model)
        self.batcher = Batcher(self.vocab_size, cache_width(model.config), model.device)

    @torch.inference_mode()
    @quick_products()
    def generate(
        self, sources: list[list[int]], max_length: int, count: int = 1, ratio: float = USUAL_LENGTH_RATIO
    ) -> list[list[int]]:
        width, ends = max(map(len, sources)), self.generation.eos_token_id
        limits = [width + length_limit(source, max_length, ratio) - 1 for source in sources]
        rows = self.model.eval().generate(
            input_ids=self._tensor([[ends[0]] * (width - len(ids)) + ids for ids in sources]),
            attention_mask=self._tensor([[0] * (width - len(ids)) + [1] * len(ids) for ids in sources]),
            max_length=max(limits),
            stopping_criteria=[StopAtLimit(limits, self.model.device)],
            num_return_sequences=count,
            return_dict_in_generate=False,
            use_cache=True,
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
