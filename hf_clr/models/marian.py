"""Build a Marian model, and keep it the same model once it is saved or exported."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from transformers import GenerationConfig, MarianConfig, MarianMTModel
from transformers.models.marian.modeling_marian import MarianDecoder, MarianEncoder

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
        for half in _halves(model):
            half.embed_tokens.weight[pad] = 0
    model.generation_config = GenerationConfig(
        max_length=config.max_position_embeddings, suppress_tokens=[pad], **tokens
    )
    return model


def freeze_positions(model: nn.Module) -> None:
    """Freeze Marian's sinusoids. Loading makes them trainable, but saving drops them, and what they learned."""
    for half in _halves(model):
        half.embed_positions.requires_grad_(False)


@contextmanager
def zero_pad_embedding(model: nn.Module) -> Iterator[None]:
    """Hold a zero pad embedding at zero, against the gradient that reaches it through the tied output layer.

    The decoder starts from this row, and CTranslate2 starts from zeros whatever the row holds.
    """
    pad_rows = {half.embed_tokens.weight: half.padding_idx for half in _halves(model)}

    def clear(weight: torch.Tensor) -> None:
        assert weight.grad is not None
        weight.grad[pad_rows[weight]] = 0

    with ExitStack() as hooks:
        for weight, pad in pad_rows.items():
            if weight.requires_grad and pad is not None and not weight[pad].any():
                hooks.enter_context(weight.register_post_accumulate_grad_hook(clear))
        yield


def _halves(model: nn.Module) -> list[MarianEncoder | MarianDecoder]:
    return [module for module in model.modules() if isinstance(module, MarianEncoder | MarianDecoder)]
