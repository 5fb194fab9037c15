"""Check that an export is the same function as its model, as far as its precision allows."""

import logging
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ...decoding.ctranslate2_engine import open_export
from ...decoding.engine import Engine
from ...decoding.open_engine import engine_for
from ...errors import UsageError
from ...models.families.family import Float16
from ...models.families.table import family_of
from ...models.probe import Probe, draw_rows
from ...models.token_tables import vocab_size

# Real text may take the states further than the probe's few rows do.
_FLOAT16_MARGIN = 2
# The most that the tokens' log-probabilities may move on average, in nats. For t5-small, flan-t5-small and
# SmolLM2, rounding to half precision moved them by up to 0.02, and rounding to int8 by up to 0.5.
_TOLERANCES = {"float32": 0.01, "float16": 0.2, "bfloat16": 0.2}
_INT8_TOLERANCE = 1.5


def require_float16_range(model: PreTrainedModel, quantization: str) -> None:
    """Refuse float16 for a family that is known to overflow it, and for a model that comes near to that."""
    known = family_of(model).float16
    if known is Float16.OVERFLOWS or _largest_state(model) * _FLOAT16_MARGIN > torch.finfo(torch.float16).max:
        raise UsageError(
            "This model's hidden states can overflow float16, which would ruin its translations on a GPU. "
            f"Use --quantization {quantization.replace('float16', 'bfloat16')}."
        )


def _largest_state(model: PreTrainedModel) -> float:
    """Return the largest magnitude that goes into or out of a linear layer or a norm, on the probe's rows."""
    sizes = [0.0]

    def note(_: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        sizes.extend(float(each.abs().max()) for each in (*inputs, output) if isinstance(each, Tensor))

    with ExitStack() as hooks:
        for module in model.modules():
            # A norm's input is the sum of all the layers so far, which is where an overflow begins.
            if isinstance(module, nn.Linear) or "Norm" in type(module).__name__:
                hooks.enter_context(module.register_forward_hook(note))
        Probe(model)
    return max(sizes)


class ExportProbe:
    """A model's scores of a few rows. They are taken first, since the converter takes the model apart."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        token_count = min(len(tokenizer), vocab_size(model))
        ordinary = set(range(token_count)) - set(tokenizer.all_special_ids)
        self._tokenizer = tokenizer
        # Each target repeats its source, which a trained model finds far likelier than other tokens.
        self._targets = draw_rows(sorted(ordinary))
        ending = [tokenizer.eos_token_id] if model.config.is_encoder_decoder else []
        self._sources = [row + ending for row in self._targets]
        dropped = family_of(model).tokens_dropped_in_export(model)

        def ban_dropped(_: nn.Module, inputs: object, logits: Tensor) -> None:
            logits[..., dropped] = -torch.inf

        with model.get_output_embeddings().register_forward_hook(ban_dropped):
            self._expected = self._scores(engine_for(model, tokenizer))

    def require_agreement(self, export: Path, quantization: str) -> None:
        """Score the same rows with the export, on the CPU, and refuse it if it disagrees."""
        import ctranslate2

        level = ctranslate2.get_log_level()
        ctranslate2.set_log_level(logging.ERROR)  # It would warn that this CPU lacks a type that is meant for a GPU.
        try:
            found = self._scores(open_export(export, self._tokenizer, torch.device("cpu")))
        finally:
            ctranslate2.set_log_level(level)
        change = np.abs(found - self._expected).mean()
        if not change <= _TOLERANCES.get(quantization, _INT8_TOLERANCE):  # Written so that NaN fails too.
            remedy = "Use the model as it is." if quantization == "float32" else "Try --quantization float32."
            raise UsageError(
                f"CTranslate2 does not convert this model faithfully in {quantization}: the scores of a few rows "
                f"moved by {change:.2g} nats a token. Nothing was exported. {remedy}"
            )

    def _scores(self, engine: Engine) -> np.ndarray:
        return np.array(engine.log_probabilities(self._sources, self._targets))
