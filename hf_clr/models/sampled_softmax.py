"""A training loss that scores only a sample of the vocabulary (Jean et al. 2015).

The output layer is most of a small model's work, and nearly all of that goes on pieces that are not likely at all.
The sample holds each of the batch's targets, and a draw of the other pieces that favours the likely ones. A drawn piece
stands for several that were left out, so the softmax's denominator is still right on average.
"""

import math

import torch
from torch import Tensor

from .output_loss import packed_loss
from .packing import IGNORED_LABEL, Packing

# The model's own predictions at about this many positions say which pieces are likely. So no corpus has to be counted.
_PROBED_TOKENS = 32
# Those are only a few positions, so the draw is flatter than their predictions.
_FLATTENING_POWER = 0.6
# This much is spread evenly, so that every piece has a chance and none can stand for too many.
_EVEN_SHARE = 0.1
# A sample's size is a multiple of this, since some kernels are compiled anew for each shape.
_SIZE_MULTIPLE = 128


@torch.compiler.disable  # Its sample has another size in each batch.
def sampled_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor,
    labels: Tensor,
    packing: Packing,
    smoothing: float,
    consistency: float,
    samples: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Estimate `packed_loss` from the batch's targets and at least `samples` other pieces."""
    is_real = labels != IGNORED_LABEL
    targets = labels[is_real].unique()
    size = _SIZE_MULTIPLE * math.ceil((len(targets) + samples) / _SIZE_MULTIPLE)
    if size >= len(weight):
        return packed_loss(hidden, weight, bias, labels, packing, smoothing, consistency)

    pieces, stands_for = draw_pieces(_likelihoods(hidden, weight, bias), targets, size)
    weight = weight.index_select(0, pieces)
    bias = bias.index_select(0, pieces)
    places = torch.searchsorted(pieces, labels.contiguous()).where(is_real, IGNORED_LABEL)
    total, losses, nll = packed_loss(hidden, weight, bias + stands_for.log(), places, packing, 0, consistency)

    # Smoothing goes by the sample too. The exact mean logit would lift a piece in updates where nothing holds it down.
    extras = smoothing * _above_mean_logit(hidden, weight, bias, packing.pack(places, IGNORED_LABEL), stands_for)
    return total + extras.sum(), losses + packing.unpack(extras.detach()).sum(1), nll


def draw_pieces(likelihoods: Tensor, certain: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Draw `size` pieces by priority sampling (Duffield et al. 2007), with all of `certain` among them.

    Returns:
        The pieces in rising order, and how many pieces each stands for. A sum over the sample, weighted by those
        numbers, is an unbiased estimate of the sum over all pieces.
    """
    likelihoods = likelihoods.index_fill(0, certain, math.inf)
    priorities, order = (likelihoods / (1 - torch.rand_like(likelihoods))).topk(size + 1)
    pieces = order[:size].sort().values
    return pieces, (priorities[size] / likelihoods[pieces]).clamp(min=1)


def _above_mean_logit(hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, stands_for: Tensor) -> Tensor:
    """Return how far each label's logit is above the mean logit of the whole vocabulary."""
    shares = stands_for / stands_for.sum()
    rows = labels.clamp(min=0)
    weight_gaps = weight.index_select(0, rows) - (shares[:, None] * weight).sum(0)
    bias_gaps = bias.index_select(0, rows) - (shares * bias).sum()
    return ((hidden * weight_gaps).sum(1) + bias_gaps) * (labels != IGNORED_LABEL)


@torch.no_grad()
def _likelihoods(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    probed = hidden[torch.randint(len(hidden), (_PROBED_TOKENS,), device=hidden.device)]
    mean = torch.addmm(bias, probed, weight.T).float().softmax(1).mean(0)
    return (mean + _EVEN_SHARE / len(mean)) ** _FLATTENING_POWER
