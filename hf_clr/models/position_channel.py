"""The position channel: twelve of a Marian's dimensions carry only position, and each head starts on a neighbour.

Marian adds its sinusoids to the embeddings, where the words drown them, so attention takes many updates to find which
token is next to which. With the channel it knows that from the first update. The model stays a plain Marian.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle

import torch
from torch import Tensor
from transformers import MarianMTModel, PreTrainedModel

from ..runtime.sharding import withhold_gradient

# The channel's sinusoids, counted from the quickest, in a model of the narrowest width. Each has a sine and a cosine.
_FREQUENCIES = (0, 2, 4, 7, 11, 16)
NARROWEST = 128
_SINUSOID_BASE = 10_000
# Each head's neighbour, in turn.
_ENCODER_OFFSETS = (-1, 1, -2, 2)
_DECODER_OFFSETS = (-1, -2, -1, -3)
# How sharply each of those heads attends, if it has this many dimensions.
_GAINS = (3.0, 3.0, 1.8, 1.8)
NARROWEST_HEAD = 32


def has_room_for_channel(model: PreTrainedModel) -> bool:
    """Return whether the model is a Marian that can spare the dimensions."""
    if type(model) is not MarianMTModel:
        return False
    config = model.config
    heads = max(config.encoder_attention_heads, config.decoder_attention_heads)
    return config.d_model >= NARROWEST and config.d_model % 2 == 0 and config.d_model // heads >= NARROWEST_HEAD


@torch.no_grad()
def open_channel(model: MarianMTModel) -> None:
    """Clear the channel in a fresh model, and point each head of its self-attention at a neighbour."""
    width = model.config.d_model
    channel = channel_of(width).to(model.device)
    for weight, dimension in _writers(model).items():
        weight.index_fill_(dimension, channel, 0)

    for half, offsets in ((model.get_encoder(), _ENCODER_OFFSETS), (model.get_decoder(), _DECODER_OFFSETS)):
        for attention in (layer.self_attn for layer in half.layers):
            # Attention divides its scores by the root of a head's width.
            scale = (attention.head_dim / NARROWEST_HEAD) ** 0.25
            for head, offset, gain in zip(range(attention.num_heads), cycle(offsets), cycle(_GAINS), strict=False):
                rows = slice(head * attention.head_dim, head * attention.head_dim + len(channel))
                attention.k_proj.weight[rows] = gain * scale * reading(width, 0)
                attention.q_proj.weight[rows] = gain * scale * reading(width, offset)


def has_open_channel(model: MarianMTModel) -> bool:
    """Return whether nothing but the sinusoids reaches the channel."""
    channel = channel_of(model.config.d_model).to(model.device)
    return not any(weight.index_select(dimension, channel).any() for weight, dimension in _writers(model).items())


@contextmanager
def keeping_channel_clear(model: MarianMTModel) -> Iterator[None]:
    """While the model trains, give no gradient to the weights that would write into the channel."""
    channel = channel_of(model.config.d_model).tolist()
    with ExitStack() as hooks:
        for weight, dimension in _writers(model).items():
            if weight.requires_grad:
                hooks.enter_context(withhold_gradient(weight, dimension, channel))
        yield


def _frequencies(width: int) -> Tensor:
    """A wider model has more sinusoids, of which the channel takes those with the same wavelengths."""
    return (torch.tensor(_FREQUENCIES) * width / NARROWEST).round().long()


def channel_of(width: int) -> Tensor:
    """Return the channel's dimensions. Marian has its sines in the first half of the width, and then its cosines."""
    return torch.cat([_frequencies(width), width // 2 + _frequencies(width)])


def _writers(model: MarianMTModel) -> dict[Tensor, int]:
    """Return each weight that adds to the hidden states, with its dimension that runs along them."""
    writers = {}
    for name, module in model.named_modules():
        if name.endswith("embed_tokens"):
            writers[module.weight] = 1
        elif name.endswith(("out_proj", "fc2")):
            writers[module.weight] = 0
            writers[module.bias] = 0
    return writers


def reading(width: int, offset: int) -> Tensor:
    """Return the matrix that takes the hidden state at a position to the channel at `offset` from that position."""
    angles = offset * _SINUSOID_BASE ** (-_frequencies(width) / (width / 2))
    cosines = angles.cos().diag()
    sines = angles.sin().diag()
    turn = torch.cat([torch.cat([cosines, sines], 1), torch.cat([-sines, cosines], 1)])
    return turn @ torch.eye(width)[channel_of(width)]
