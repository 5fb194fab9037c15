"""Run a decoder-only model of transformers, whose sources are whole prompts."""

import torch
from torch import Tensor
from torch.nn import functional
from transformers import GenerationConfig

from ..models.kernels import quick_products
from .engine import USUAL_LENGTH_RATIO, length_limit
from .transformers_engine import ModelEngine, StopAtLimit, before_end, for_batch


class DecoderEngine(ModelEngine):
    """The `Engine` for a decoder-only model.

    The token that ends a target is the first of the generation config's end tokens, where `apply_prompt` puts it.
    """

    has_encoder = False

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
        return [before_end(row[width : limits[index // count]], ends) for index, row in enumerate(rows.tolist())]

    @torch.inference_mode()
    @quick_products()
    def log_probabilities(self, sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
        end = self.generation.eos_token_id[0]
        rows = [[*source, *target, end] for source, target in zip(sources, targets, strict=True)]
        width = max(map(len, rows))
        ids = self._tensor([row + [end] * (width - len(row)) for row in rows])  # No real token sees the padding.
        logits = self.model.eval()(input_ids=ids[:, :-1], use_cache=False).logits
        losses = functional.cross_entropy(logits.flatten(0, 1).float(), ids[:, 1:].flatten(), reduction="none")
        scored = zip((-losses).view(len(rows), -1).tolist(), sources, rows, strict=True)
        return [terms[len(source) - 1 : len(row) - 1] for terms, source, row in scored]

    def _tensor(self, rows: list[list[int]]) -> Tensor:
        return torch.tensor(rows, device=self.model.device)
