"""Start a fresh Marian nearer to a trained one than transformers' fixed spread of 0.02 does."""

import numpy as np
import torch
from torch import nn
from transformers import MarianMTModel

# A weight's spread is this over the root of its inputs, so that each layer has one gain at every width.
_GAIN = 0.5
# A post-norm model learns sooner when each block begins close to the identity.
_BLOCK_OUTPUT_SHARE = 0.5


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
