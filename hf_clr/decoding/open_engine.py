"""Load a model of transformers by its name, as an engine on its device."""

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..errors import UsageError, first_line
from ..models.families.family import Family, Float16
from ..models.pretrained import load_for_decoding, stored_family
from ..runtime.devices import has_native_bf16
from .converting_engine import ConvertingEngine, is_convertible
from .decoder_engine import DecoderEngine
from .engine import Engine
from .transformers_engine import TransformersEngine

_LONGEST_CAUSE = 200


def open_engine(name: str, tokenizer: PreTrainedTokenizerBase, device_name: str | None) -> Engine:
    """Load a model. With no device named, an accelerator is taken if there is one."""
    try:
        device = None if device_name in (None, "auto") else torch.device(device_name)
    except (RuntimeError, TypeError):
        raise UsageError(f"Unknown device {device_name!r}. Name one as cpu, cuda or cuda:1.") from None
    device = _usable(device)
    try:
        model = load_for_decoding(name, decoding_precision(stored_family(name), device), device)
    except RuntimeError as error:
        raise UsageError(f"Cannot put the model on {device}: {first_line(error)[:_LONGEST_CAUSE]}.") from error
    return engine_for(model, tokenizer, may_change=False)


def engine_for(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, may_change: bool = True) -> Engine:
    """Return the engine that runs a model that is already loaded, and whose weights `may_change` between searches."""
    if not model.config.is_encoder_decoder:
        return DecoderEngine(model)
    if is_convertible(model):
        return ConvertingEngine(model, tokenizer, may_change)
    return TransformersEngine(model, tokenizer)


def decoding_precision(family: Family, device: torch.device) -> torch.dtype:
    """Return the type to decode in, which on a GPU is half precision.

    float16 is more exact than bfloat16, but only some families are known to stay within its range.
    """
    if device.type == "cuda" and family.float16 is Float16.SAFE:
        return torch.float16
    if device.type == "cuda" and has_native_bf16(device):
        return torch.bfloat16
    return torch.float32


def _usable(device: torch.device | None) -> torch.device:
    """Return the device to run on, and refuse one that this machine lacks."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device is None:
        return accelerator or torch.device("cpu")
    if device.type == "cpu":
        return device
    if not accelerator or accelerator.type != device.type or (device.index or 0) >= torch.accelerator.device_count():
        raise UsageError(f"torch finds no device {device} on this machine.")
    return device
