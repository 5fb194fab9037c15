"""Tell a Marian or a BART that transformers has only just drawn, and adjust it."""

import math

import torch
from torch import Tensor, nn
from transformers import BartForConditionalGeneration, MarianMTModel, PreTrainedConfig, PreTrainedModel, set_seed

from ..runtime.sharding import plain_class
from .marian import DROPOUT
from .weights import is_trained

_STANDARD_ERRORS = 6
# What configs call their main dropout, the likeliest first.
_DROPOUT_NAMES = ("dropout_rate", "dropout", "resid_pdrop", "attention_dropout")


def is_marian_or_bart(model: nn.Module) -> bool:
    """Return whether the model is of exactly one of these classes, whose layers we know."""
    return plain_class(model) in (MarianMTModel, BartForConditionalGeneration)


def has_scaled_start(model: nn.Module) -> bool:
    """Return whether an untrained model has the `scaled` or the `lexical` start, which both set its output bias."""
    return is_marian_or_bart(model) and not is_trained(model) and bool(model.get_buffer("final_logits_bias").any())


def is_stock_draw(model: PreTrainedModel) -> bool:
    """Return whether the weights are just as transformers draws them. Any doubt, such as a frozen weight, means no."""
    if not is_marian_or_bart(model) or is_trained(model):
        return False
    layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
    tables = [model.get_encoder().embed_tokens, model.get_decoder().embed_tokens]
    has_biases = model.final_logits_bias.any() or any(layer.bias is not None and layer.bias.any() for layer in layers)
    return not has_biases and all(_is_drawn(each.weight, model.config.init_std) for each in (*layers, *tables))


def _is_drawn(weight: Tensor, spread: float) -> bool:
    values = weight.detach()[weight.any(1)].float()  # The pad's row is zero.
    error = _STANDARD_ERRORS / math.sqrt(max(values.numel(), 1))
    mean = float(values.mean()) / spread
    deviation = float(values.std()) / spread
    return weight.requires_grad and abs(mean) < error and abs(deviation - 1) < error


@torch.no_grad()
def draw_again(model: PreTrainedModel, seed: int) -> None:
    """Give a fresh model the stock draw of this seed, so that its start depends on nothing else."""
    set_seed(seed)
    model.load_state_dict(type(model)(model.config).state_dict())
    if model.config.pad_token_id is not None:
        for half in (model.get_encoder(), model.get_decoder()):
            half.embed_tokens.weight[model.config.pad_token_id] = 0


def scale_embeddings(model: PreTrainedModel) -> None:
    """Scale a Marian's embeddings, as every released one does. Otherwise the sinusoids would drown the tokens."""
    if isinstance(model, MarianMTModel):
        model.config.scale_embedding = True
        for half in (model.get_encoder(), model.get_decoder()):
            half.embed_scale = model.config.d_model**0.5


def has_drowned_tokens(model: PreTrainedModel) -> bool:
    """Return whether this is a Marian with unscaled embeddings, which is `MarianConfig`'s default."""
    return isinstance(model, MarianMTModel) and not model.config.scale_embedding


def dropout_name(config: PreTrainedConfig) -> str | None:
    return next((name for name in _DROPOUT_NAMES if hasattr(config, name)), None)


def has_stock_dropout(model: PreTrainedModel) -> bool:
    return is_marian_or_bart(model) and model.config.dropout == DROPOUT


def set_dropout(model: PreTrainedModel, share: float) -> None:
    """Set a Marian's or a BART's main dropout. The `dropout` of its attention is another setting, and stays."""
    model.config.dropout = share
    for half in (model.get_encoder(), model.get_decoder()):
        for module in (half, *half.layers):
            module.dropout = share
