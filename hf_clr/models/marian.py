"""Build a Marian model, and keep it the same model once it is saved or exported."""

import copy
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


@torch.no_grad()
def grow_before_pad(model: MarianMTModel, size: int) -> None:
    """Give the vocabulary `size` rows. The last is then `<pad>`, from which the decoder starts."""
    old, pad, generation = model.config.pad_token_id, size - 1, model.generation_config
    model.resize_token_embeddings(size)
    if not model.config.share_encoder_decoder_embeddings:
        model.resize_decoder_token_embeddings(size)
    for half in _halves(model):
        half.embed_tokens = copy.copy(half.embed_tokens)  # Resizing left one module for all, which PEFT would not wrap.
        half.embed_tokens.weight[pad] = half.embed_tokens.weight[old]
        half.padding_idx = half.embed_tokens.padding_idx = pad
    model.final_logits_bias[0, pad], model.final_logits_bias[0, old] = model.final_logits_bias[0, old].item(), 0
    for config in (model.config, generation):
        config.pad_token_id = config.decoder_start_token_id = pad
    if generation.suppress_tokens:
        generation.suppress_tokens = [pad if token == old else token for token in generation.suppress_tokens]
    if generation.bad_words_ids:
        generation.bad_words_ids = [[pad] if tokens == [old] else tokens for tokens in generation.bad_words_ids]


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
            if weight.is_leaf and weight.requires_grad and pad is not None and not weight[pad].any():
                hooks.enter_context(weight.register_post_accumulate_grad_hook(clear))
        yield


def _halves(model: nn.Module) -> list[MarianEncoder | MarianDecoder]:
    return [module for module in model.modules() if isinstance(module, MarianEncoder | MarianDecoder)]
