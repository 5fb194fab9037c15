"""Tell a Marian or a BART that transformers has only just drawn, and adjust it."""

import math
from typing import Any

from torch import Tensor, nn
from transformers import BartForConditionalGeneration, MarianMTModel

from .marian import DROPOUT
from .weights import is_trained

_STANDARD_ERRORS = 6


def is_stock_draw(model: Any) -> bool:
    """False wherever there is doubt: with a frozen weight, loaded embeddings, or a start of the user's own."""
    if type(model) not in (MarianMTModel, BartForConditionalGeneration) or is_trained(model):
        return False
    layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
    tables = [model.get_encoder().embed_tokens, model.get_decoder().embed_tokens]
    has_biases = model.final_logits_bias.any() or any(layer.bias is not None and layer.bias.any() for layer in layers)
    return not has_biases and all(_is_drawn(each.weight, model.config.init_std) for each in (*layers, *tables))


def _is_drawn(weight: Tensor, spread: float) -> bool:
    values = weight.detach()[weight.any(1)].float()  # The pad's row is zero.
    error = _STANDARD_ERRORS / math.sqrt(max(values.numel(), 1))
    mean, deviation = float(values.mean()) / spread, float(values.std()) / spread
    return weight.requires_grad and abs(mean) < error and abs(deviation - 1) < error


def scale_embeddings(model: Any) -> None:
    """As every released Marian does, though its config's default does not. The sinusoids would drown the tokens."""
    if isinstance(model, MarianMTModel):
        model.config.scale_embedding = True
        for half in (model.get_encoder(), model.get_decoder()):
            half.embed_scale = model.config.d_model**0.5


def has_stock_dropout(model: Any) -> bool:
    return getattr(model.config, "dropout", None) == DROPOUT


def set_dropout(model: Any, share: float) -> None:
    """Their attention has a `dropout` too, which is the config's `attention_dropout`."""
    model.config.dropout = share
    for half in (model.get_encoder(), model.get_decoder()):
        for module in (half, *half.layers):
            module.dropout = share
