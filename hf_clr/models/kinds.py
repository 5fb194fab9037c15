"""Tell the kinds of model that write text."""

from transformers import PreTrainedConfig, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from ..runtime.sharding import plain_class
from .marian import MAX_POSITIONS


def generates_text(model: PreTrainedModel) -> bool:
    """Return whether it is a sequence-to-sequence model."""
    config = getattr(model, "config", None)
    return bool(getattr(config, "is_encoder_decoder", False)) and getattr(model, "can_generate", bool)()


def is_decoder_only(model: PreTrainedModel) -> bool:
    """Return whether it is one of transformers' causal language models, with or without adapters."""
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    return plain_class(inner).__name__ in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values() and not generates_text(model)


def max_positions(config: PreTrainedConfig) -> int:
    """Return the most tokens that each side may have. A decoder-only model's prompt and target share its positions."""
    if config.is_encoder_decoder:
        return getattr(config, "max_position_embeddings", None) or MAX_POSITIONS
    positions = getattr(config.get_text_config(), "max_position_embeddings", 2 * MAX_POSITIONS)
    return min(positions // 2, MAX_POSITIONS)
