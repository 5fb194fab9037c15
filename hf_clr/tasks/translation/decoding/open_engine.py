"""From a model's name and what was asked of it to an engine on its device."""

import logging
from pathlib import Path
from typing import Any

import torch

from ....errors import UsageError, first_line
from ....models.families.family import Family, Float16
from ....models.families.table import family_of
from ....runtime.devices import has_native_bf16
from ..models.model_files import is_export
from ..models.pretrained import load_model
from .ctranslate2_engine import open_export
from .decoder_engine import DecoderEngine
from .engine import Engine
from .options import DecodingSettings
from .transformers_engine import TransformersEngine

logger = logging.getLogger(__name__)


def open_engine(name: str, tokenizer: Any, settings: DecodingSettings) -> Engine:
    try:
        device = None if settings.device in (None, "auto") else torch.device(settings.device)
    except (RuntimeError, TypeError):
        raise UsageError(f"Unknown device {settings.device!r}. Name one as cpu, cuda or cuda:1.") from None
    engine: Engine
    if is_export(name):
        engine = open_export(Path(name), tokenizer, device)
    else:
        device = _usable(device)
        model = load_model(name)
        try:
            engine = engine_for(model.to(device, decoding_precision(family_of(model), device)), tokenizer)
        except RuntimeError as error:
            raise UsageError(f"Cannot put the model on {device}: {first_line(error)[:200]}.") from error
    _apply(settings, engine)
    return engine


def engine_for(model: Any, tokenizer: Any) -> Engine:
    return TransformersEngine(model, tokenizer) if model.config.is_encoder_decoder else DecoderEngine(model)


def decoding_precision(family: Family, device: torch.device) -> torch.dtype:
    """Half, on a GPU. float16 is the more exact, but only some families are known to stay within its range."""
    if device.type == "cuda" and family.float16 is Float16.SAFE:
        return torch.float16
    return torch.bfloat16 if device.type == "cuda" and has_native_bf16(device) else torch.float32


def _usable(device: torch.device | None) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device is None or device.type == "cpu":
        return device or accelerator or torch.device("cpu")
    if not accelerator or accelerator.type != device.type or (device.index or 0) >= torch.accelerator.device_count():
        raise UsageError(f"torch finds no device {device} on this machine.")
    return device


def _apply(settings: DecodingSettings, engine: Engine) -> None:
    generation = engine.generation
    if settings.do_sample is not None:
        generation.do_sample = settings.do_sample
    if settings.temperature is not None:
        if not generation.do_sample:
            raise UsageError("temperature applies only with do_sample.")
        generation.temperature = float(settings.temperature)
    beams = int(settings.num_beams or (1 if settings.do_sample else generation.num_beams or 1))
    generation.num_beams = beams if generation.do_sample and beams == 1 else max(beams, int(settings.n_best or 1))
    if generation.num_beams == 1:  # transformers warns about beam settings in a greedy search.
        generation.early_stopping = generation.length_penalty = None
        if settings.length_penalty is not None:
            logger.warning("With one beam, length_penalty changes scores but no translation. Give --num_beams.")
    elif settings.length_penalty is not None:
        generation.length_penalty = float(settings.length_penalty)
    if (settings.generation_max_length or 0) > engine.max_positions:
        raise UsageError(f"generation_max_length cannot be more than the model's {engine.max_positions} positions.")
    generation.max_length = int(settings.generation_max_length or generation.max_length or engine.max_positions)
