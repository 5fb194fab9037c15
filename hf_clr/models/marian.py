"""Build a fresh Marian model."""

from typing import Any

import torch
from transformers import GenerationConfig, MarianConfig, MarianMTModel

from .shapes import marian_shape

MAX_POSITIONS = 512
DROPOUT = 0.1


def build_marian(
    architecture: str,
    vocab_size: int,
    *,
    dropout: float = DROPOUT,
    tie_embeddings: bool = True,
    overrides: dict[str, Any] | None = None,
    eos: int = 0,
    pad: int | None = None,
) -> MarianMTModel:
    """A fresh post-norm transformer. By default its vocabulary starts with `</s>` and ends with `<pad>`."""
    pad = vocab_size - 1 if pad is None else pad
    tokens = {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": eos, "forced_eos_token_id": eos}
    usual = {"activation_function": "relu", "max_position_embeddings": MAX_POSITIONS, "scale_embedding": True}
    config = MarianConfig(
        vocab_size=vocab_size,
        share_encoder_decoder_embeddings=tie_embeddings,
        tie_word_embeddings=tie_embeddings,
        **usual | {"dropout": dropout} | marian_shape(architecture, overrides or {}),
        **tokens,
    )
    model = MarianMTModel(config)
    with torch.no_grad():
        for half in (model.get_encoder(), model.get_decoder()):
            half.embed_tokens.weight[pad] = 0
    model.generation_config = GenerationConfig(
        max_length=config.max_position_embeddings, suppress_tokens=[pad], **tokens
    )
    return model
