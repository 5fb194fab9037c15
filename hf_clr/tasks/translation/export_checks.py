"""Check that an export is the same function as its model, as far as its precision allows."""

import logging
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ...decoding.conversion import ConversionProbe
from ...decoding.export_files import open_export
from ...errors import UsageError
from ...models.families.family import Float16
from ...models.families.table import family_of
from ...models.probe import Probe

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


def require_agreement(
    probe: ConversionProbe, export: Path, tokenizer: PreTrainedTokenizerBase, quantization: str
) -> None:
    """Score the probe's rows with the export, on the CPU, and refuse it if it disagrees."""
    import ctranslate2

    level = ctranslate2.get_log_level()
    ctranslate2.set_log_level(logging.ERROR)  # It would warn that this CPU lacks a type that is meant for a GPU.
    try:
        change = probe.change(open_export(export, tokenizer, "cpu"))
    finally:
        ctranslate2.set_log_level(level)
    if not change <= _TOLERANCES.get(quantization, _INT8_TOLERANCE):  # Written so that NaN fails too.
        remedy = "Use the model as it is." if quantization == "float32" else "Try --quantization float32."
        raise UsageError(
            f"CTranslate2 does not convert this model faithfully in {quantization}: the scores of a few rows "
            f"moved by {change:.2g} nats a token. Nothing was exported. {remedy}"
        )
