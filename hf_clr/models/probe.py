"""Check that a change to a model leaves it the same function, by its logits on a few fixed rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from random import Random

import torch
from torch import Tensor
from transformers import PreTrainedModel

from .._upstream import without_autocast
from ..runtime.processes import preserved_rng
from .token_tables import token_modules

_ROWS = 2
_TOKENS_IN_A_ROW = 8
# The most that the logits may move, as a share of their spread. Rounding in float32 moves them about a millionth.
TOLERANCE = 1e-3
# The same, for a change that rounds weights to half precision, which moves SmolLM2's logits by about 1%.
ROUNDING_TOLERANCE = 0.2


class Probe:
    """A model's logits, taken before a change so that they can be compared after it.

    Args:
        model: A model that writes text, with or without adapters.
        known_tokens: Only so many of the first tokens are read and compared, for a change that adds tokens.
        tokens: The rows hold some of these for certain, such as tokens that adapters treat apart.
    """

    def __init__(self, model: PreTrainedModel, known_tokens: int | None = None, tokens: Sequence[int] = ()) -> None:
        self._known_tokens = known_tokens or min(len(module.weight) for module in token_modules(model).values())
        self._rows = draw_rows(range(self._known_tokens), tokens)
        self._logits = self._read(model)

    def fault(self, model: PreTrainedModel, tolerance: float = TOLERANCE) -> str | None:
        """Return in words how this model's logits differ from those that were taken, or None if they do not."""
        logits = self._read(model)
        if logits.shape != self._logits.shape:
            return f"it has logits for {logits.shape[-1]:,} tokens, where it had {self._logits.shape[-1]:,}"
        # A banned token's logit may be infinite, or so large that it would hide every other.
        is_usual = self._logits > self._logits.median() - 1e4
        if not is_usual.any():  # A model that has diverged is for the guard to report.
            return None
        before = self._logits[is_usual]
        change = float((logits[is_usual] - before).square().mean().sqrt() / before.std().clamp(min=1e-6))
        return None if change <= tolerance else f"its logits moved by {change:.1%} of their spread"

    def _read(self, model: PreTrainedModel) -> Tensor:
        ids = torch.tensor(self._rows, device=model.device)
        inputs = {"input_ids": ids}
        if model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = _decoder_inputs(model, ids)
        with exactly(model):
            logits = model(**inputs).logits
        return logits[..., : self._known_tokens].float().cpu()


def draw_rows(choices: Sequence[int], tokens: Sequence[int] = ()) -> list[list[int]]:
    """Return a few rows of ids from `choices`, always the same. Some of `tokens` are among them."""
    generator = Random(0)
    rows = [generator.choices(choices, k=_TOKENS_IN_A_ROW) for _ in range(_ROWS)]
    for row in rows if tokens else ():
        row[1::3] = generator.choices(tokens, k=len(row[1::3]))
    return rows


def _decoder_inputs(model: PreTrainedModel, ids: Tensor) -> Tensor:
    """Return inputs that begin with the model's own start token, whose id may change as its vocabulary grows."""
    inputs = ids.flip(0)
    start = getattr(model.config, "decoder_start_token_id", None)
    if start is not None:
        inputs[:, 0] = start
    return inputs


@contextmanager
def exactly(model: PreTrainedModel) -> Iterator[None]:
    """Run a model with no dropout, no mixed precision and no TF32, and leave its modes as they were."""
    modes = {module: module.training for module in model.modules()}
    matmul = torch.backends.cuda.matmul
    precision = matmul.fp32_precision
    matmul.fp32_precision = "ieee"
    model.eval()
    try:
        # Layer drop draws a number even in evaluation, and training must not depend on a check.
        with torch.no_grad(), without_autocast(model), preserved_rng(model.device):
            yield
    finally:
        matmul.fp32_precision = precision
        for module, mode in modes.items():
            module.training = mode
