"""Build a Marian model, and keep it the same model once it is saved or exported."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn
from transformers import GenerationConfig, MarianConfig, MarianMTModel
from transformers.models.marian.modeling_marian import MarianDecoder, MarianEncoder

from .architectures import ARCHITECTURES

MAX_POSITIONS = 512


def build_marian(
    architecture: str, vocab_size: int, *, dropout: float = 0.1, tie_embeddings: bool = True
) -> MarianMTModel:
    """A fresh post-norm transformer, for a vocabulary that starts with `</s>` and ends with `<pad>`."""
    shape = ARCHITECTURES[architecture]
    pad = vocab_size - 1
    tokens = {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": 0, "forced_eos_token_id": 0}
    config = MarianConfig(
        vocab_size=vocab_size,
        d_model=shape.width,
        encoder_layers=shape.layers,
        decoder_layers=shape.layers,
        encoder_ffn_dim=shape.feed_forward,
        decoder_ffn_dim=shape.feed_forward,
        encoder_attention_heads=shape.heads,
        decoder_attention_heads=shape.heads,
        activation_function="relu",
        dropout=dropout,
        max_position_embeddings=MAX_POSITIONS,
        scale_embedding=True,
        share_encoder_decoder_embeddings=tie_embeddings,
        tie_word_embeddings=tie_embeddings,
        **tokens,
    )
    model = MarianMTModel(config)
    with torch.no_grad():
        for half in _halves(model):
            half.embed_tokens.weight[pad] = 0
    model.generation_config = GenerationConfig(max_length=MAX_POSITIONS, suppress_tokens=[pad], **tokens)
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
