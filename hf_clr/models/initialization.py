"""Start a fresh Marian nearer to a trained one than transformers' fixed spread of 0.02 does."""

import numpy as np
import torch
from torch import Tensor, nn
from transformers import MarianMTModel

# A weight's spread is this over the root of its inputs, so that each layer has one gain at every width.
_GAIN = 0.5
# A post-norm model learns sooner when each block begins close to the identity.
_BLOCK_OUTPUT_SHARE = 0.5
# An embedding's length, and the share of its variance that the word vectors give. The rest stays random.
_EMBEDDING_LENGTH, _KNOWN_SHARE = 0.75, 0.8
# How much of what cross-attention finds it passes on.
_LOOK_UP_GAIN = 0.8


@torch.no_grad()
def scale_initial_weights(model: MarianMTModel, target_counts: np.ndarray) -> None:
    """Rescale the stock draw to the model's width, and start its output bias at the targets' log frequencies.

    The bias is never trained. It spares the weights the learning of word frequencies.
    """
    scales = {}
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear):
            share = _BLOCK_OUTPUT_SHARE if name.endswith(("out_proj", "fc2")) else 1
            scales[module.weight] = share * _GAIN * module.in_features**-0.5
        elif name.endswith("embed_tokens"):
            scales[module.weight] = _GAIN * model.config.d_model**-0.5
    for weight, spread in scales.items():
        weight *= spread / model.config.init_std
    frequencies = torch.from_numpy(np.log1p(target_counts))
    model.final_logits_bias[0] = frequencies - frequencies.mean()
    model.has_scaled_start = True  # The range test then allows a quick rise.


@torch.no_grad()
def start_from_word_vectors(model: MarianMTModel, vectors: Tensor) -> None:
    """Make a scaled model begin as a rough dictionary. In `vectors`, a word lies beside its translations.

    Each cross-attention starts as a look-up: equal query and key weights attend to the source tokens that resemble the
    target token in meaning and place, and the output weights undo the value weights (after Trockman and Kolter 2023).
    """
    width = model.config.d_model
    known = vectors @ _rotation(width)  # So that no part of the vectors lines up with the sinusoids' quick ones.
    for table in {
        model.model.encoder.embed_tokens.weight,
        model.model.decoder.embed_tokens.weight,
        model.lm_head.weight,
    }:
        table.copy_(_EMBEDDING_LENGTH * ((1 - _KNOWN_SHARE) ** 0.5 * table / _GAIN + _KNOWN_SHARE**0.5 * known))
    for attention in (layer.encoder_attn for layer in model.model.decoder.layers):
        attention.q_proj.weight.copy_(attention.k_proj.weight.copy_(_rotation(width)))
        attention.out_proj.weight.copy_(attention.v_proj.weight.copy_(_LOOK_UP_GAIN**0.5 * _rotation(width)).T)


def _rotation(width: int) -> Tensor:
    return torch.linalg.qr(torch.randn(width, width)).Q
