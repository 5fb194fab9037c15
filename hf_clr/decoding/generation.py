"""The generation config of one search. The model's own is never changed, so several threads can share a model."""

import copy
import logging
from typing import TYPE_CHECKING, Any

from ..errors import UsageError
from .options import DecodingSettings

if TYPE_CHECKING:
    from transformers import GenerationConfig

logger = logging.getLogger(__name__)

# `generate` would take an unset value from the model's own config. These values switch a setting off.
_SWITCHED_OFF = {"length_penalty": 1.0, "early_stopping": False, "no_repeat_ngram_size": 0, "renormalize_logits": False}


def with_settings(generation: "GenerationConfig", **settings: Any) -> "GenerationConfig":
    """Return a copy of a generation config with other settings. None switches a setting off."""
    changed = copy.copy(generation)
    for name, value in settings.items():
        setattr(changed, name, _SWITCHED_OFF[name] if value is None else value)
    return changed


def with_room_for(generation: "GenerationConfig", hypotheses: int) -> "GenerationConfig":
    """Widen the beam to hold so many hypotheses. Plain sampling needs none."""
    beams = generation.num_beams or 1
    if beams >= hypotheses or (generation.do_sample and beams == 1):
        return generation
    return with_settings(generation, num_beams=hypotheses)


def as_asked(own: "GenerationConfig", asked: DecodingSettings, max_positions: int) -> "GenerationConfig":
    """Lay what the user asked for over the model's own generation config."""
    default_beams = 1 if asked.do_sample else (own.num_beams or 1)
    max_length = int(asked.generation_max_length or own.max_length or max_positions)
    settings: dict[str, Any] = {
        "num_beams": int(asked.num_beams or default_beams),
        "max_length": min(max_length, max_positions),
    }
    if asked.do_sample is not None:
        settings["do_sample"] = asked.do_sample
    if asked.temperature is not None:
        settings["temperature"] = float(asked.temperature)
    if asked.length_penalty is not None:
        settings["length_penalty"] = float(asked.length_penalty)
    generation = with_room_for(with_settings(own, **settings), int(asked.n_best or 1))
    if generation.num_beams == 1:  # transformers warns about beam settings in a greedy search.
        return with_settings(generation, early_stopping=None, length_penalty=None)
    return generation


def check_asked(own: "GenerationConfig", asked: DecodingSettings, max_positions: int) -> None:
    """Refuse settings that this model cannot follow."""
    generation = as_asked(own, asked, max_positions)
    if asked.temperature is not None and not generation.do_sample:
        raise UsageError("temperature applies only with do_sample.")
    if (asked.generation_max_length or 0) > max_positions:
        raise UsageError(f"generation_max_length cannot be more than the model's {max_positions} positions.")
    if asked.length_penalty is not None and generation.num_beams == 1:
        logger.warning("With one beam, length_penalty changes scores but no translation. Give --num_beams.")
