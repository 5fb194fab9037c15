"""Two changes to the `lexical` start of a model with the position channel. The model stays a plain Marian.

The plain start predicts the last target word again, as tied embeddings do, and looks up the source word that was just
translated. `stop_echo` mends the first. `look_up_next_word` mends the second, which pays only in a very brief run.
"""

import numpy as np
import torch
from torch import Tensor
from transformers import MarianMTModel

from .position_channel import NARROWEST, NARROWEST_HEAD, channel_of, reading

# How much of a head's score comes from the match, and from each sinusoid of the channel. The quick ones give none.
_MATCH_GAIN = 0.75
_DIAGONAL_GAINS = (0, 0, 0.45, 0.9, 1.5, 1.5)
# How much less cross-attention passes on than with the plain start.
_OUTPUT_SHARE = 0.7
# Frequent words count for more in finding the embeddings' main directions, but not in proportion.
_FREQUENCY_POWER = 0.25


@torch.no_grad()
def stop_echo(model: MarianMTModel) -> None:
    """Keep the output layer from predicting the last target word again.

    Half of the signs are flipped at the end. Cross-attention flips them too, so only what it found comes through.
    """
    width = model.config.d_model
    layers = model.get_decoder().layers
    signs = torch.where(_is_free(width) & (torch.randperm(width) < width // 2), -1.0, 1.0).to(model.device)
    layers[-1].final_layer_norm.weight *= signs
    for layer in layers:
        layer.encoder_attn.out_proj.weight *= _OUTPUT_SHARE * signs[:, None]


@torch.no_grad()
def look_up_next_word(model: MarianMTModel, target_counts: np.ndarray) -> None:
    """Start cross-attention on the source word after the one that was just translated.

    In the encoder, each word takes a note of the word before it. Each head of cross-attention matches the last target
    word against those notes, and favours the diagonal.
    """
    width = model.config.d_model

    # A word is known by the embeddings' strongest directions, and noted in their weakest, where it disturbs least.
    noting = model.get_encoder().layers[0].self_attn
    directions = _directions(model.lm_head.weight, target_counts, _is_free(width))
    size = min(noting.head_dim, len(directions) // 2)
    word = directions[:size]
    note = directions[-size:]
    noting.v_proj.weight[:size] = word  # The first head is on the word before.
    noting.out_proj.weight[:, :size] = note.T

    gains = torch.tensor(_DIAGONAL_GAINS * 2)
    diagonal = (gains[:, None] * reading(width, 0))[gains > 0]
    for attention in (layer.encoder_attn for layer in model.get_decoder().layers):
        # Attention divides its scores by the root of a head's width, and a match grows with the model's.
        scale = (attention.head_dim / NARROWEST_HEAD) ** 0.25
        match_gain = _MATCH_GAIN * scale * (NARROWEST / width) ** 0.5
        matched = min(size, attention.head_dim - len(diagonal))
        for projection, directions_read in ((attention.q_proj, word), (attention.k_proj, note)):
            heads = projection.weight.view(attention.num_heads, attention.head_dim, width)
            heads[:, :matched] = match_gain * directions_read[:matched]
            heads[:, -len(diagonal) :] = scale * diagonal


def _is_free(width: int) -> Tensor:
    """Return which dimensions are outside the channel."""
    return torch.ones(width, dtype=torch.bool).index_fill(0, channel_of(width), False)


def _directions(embeddings: Tensor, counts: np.ndarray, is_free: Tensor) -> Tensor:
    """Return the main directions of the target words' embeddings, outside the channel, from strongest to weakest."""
    weighted = embeddings.cpu()[:, is_free].double() * torch.from_numpy(counts)[:, None] ** _FREQUENCY_POWER
    directions = torch.zeros(weighted.shape[1], len(is_free))
    directions[:, is_free] = torch.linalg.eigh(weighted.T @ weighted).eigenvectors.T.flip(0).float()
    return directions
