"""Start a fresh Marian nearer to a trained one than transformers' fixed spread of 0.02 does."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import MarianMTModel

# A weight's spread is this over the root of its inputs, so that each layer has one gain at every width.
_GAIN = 0.5
# A post-norm model learns sooner when each block begins close to the identity.
_BLOCK_OUTPUT_SHARE = 0.5
# An embedding's length, and the share of its variance that the word vectors give. The rest stays random.
_EMBEDDING_LENGTH = 0.75
_KNOWN_SHARE = 0.8
# How much of what cross-attention finds it passes on.
_LOOK_UP_GAIN = 0.8

# A target token is counted with the source tokens that lie this near to its own place in the sentence.
_BAND = 3
# It keeps a rare neighbour from seeming too informative.
_CONTEXT_SMOOTHING = 0.75
# Low, so that the first few directions do not drown the rest.
_SINGULAR_VALUE_POWER = 0.25
_OVERSAMPLING = 16
_ITERATIONS = 3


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


@torch.no_grad()
def start_from_word_vectors(model: MarianMTModel, vectors: Tensor) -> None:
    """Make a scaled model begin as a rough dictionary. In `vectors`, a word lies beside its translations.

    Each cross-attention starts as a look-up: equal query and key weights attend to the source tokens that resemble the
    target token in meaning and place, and the output weights undo the value weights (after Trockman and Kolter 2023).
    """
    width = model.config.d_model
    known = (vectors @ _rotation(width)).to(model.device)  # So that none lines up with the quick sinusoids.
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


class Sentences(NamedTuple):
    """One side of a corpus: all its token ids end to end, and each sentence's length."""

    ids: np.ndarray
    lengths: np.ndarray


def word_vectors(sources: Sentences, targets: Sentences, vocab_size: int, width: int) -> Tensor:
    """A row of unit length for each token that occurs, and else of zeros.

    Half of a row says which tokens stand before and after it, which groups the parts of speech. The other half says
    which tokens stand opposite it in a pair, which puts a word beside its translations.
    """
    ids = np.concatenate([sources.ids, targets.ids]).astype(np.int64)
    # The token that ends a sentence also begins the next.
    before = ids[:-1]
    after = ids[1:]
    sides = [_information(*pair, vocab_size, _CONTEXT_SMOOTHING) for pair in ((before, after), (after, before))]
    usage, _ = _factors(torch.cat(sides, 1).coalesce(), width // 2)
    as_source, as_target = _factors(_information(*_opposites(sources, targets), vocab_size, 1), width - width // 2)
    vectors = torch.cat([functional.normalize(half) for half in (usage, as_source + as_target)], 1)
    occurs = torch.from_numpy(np.bincount(ids, minlength=vocab_size) > 0)
    return functional.normalize(vectors - vectors[occurs].mean(0)) * occurs[:, None]


def _opposites(sources: Sentences, targets: Sentences) -> tuple[np.ndarray, np.ndarray]:
    """The source and target tokens that lie near the diagonal of each pair."""
    pair = np.repeat(np.arange(len(targets.lengths)), targets.lengths)
    place = np.arange(len(pair)) - (targets.lengths.cumsum() - targets.lengths)[pair]
    length = sources.lengths[pair, None]
    start = (sources.lengths.cumsum() - sources.lengths)[pair, None]
    near = ((place + 0.5) / targets.lengths[pair] * length[:, 0]).astype(int)[:, None] + np.arange(-_BAND, _BAND + 1)
    is_inside = (near >= 0) & (near < length)
    return sources.ids[(start + near)[is_inside]].astype(np.int64), np.repeat(targets.ids, is_inside.sum(1))


def _information(tokens: np.ndarray, contexts: np.ndarray, size: int, smoothing: float) -> Tensor:
    """A sparse matrix: the log of how much oftener than by chance each token meets each context, where it does."""
    cells, counts = np.unique(tokens * size + contexts, return_counts=True)
    rows, columns = np.divmod(cells, size)
    chance = np.bincount(contexts, minlength=size) ** smoothing
    values = np.log(counts * chance.sum() / (np.bincount(tokens, minlength=size)[rows] * chance[columns]))
    where = torch.from_numpy(np.stack([rows, columns])[:, values > 0])
    positive = torch.from_numpy(values[values > 0])
    return torch.sparse_coo_tensor(where, positive.float(), (size, size), is_coalesced=True, check_invariants=False)


def _factors(matrix: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """The rows' and the columns' vectors. The first direction tells only how frequent a token is, and is left out."""
    left, values, right = torch.svd_lowrank(matrix, min(rank + _OVERSAMPLING, len(matrix)), _ITERATIONS)
    kept = slice(1, rank + 1)
    padding = (0, max(rank + 1 - len(values), 0))
    weights = values[kept] ** _SINGULAR_VALUE_POWER
    return functional.pad(left[:, kept] * weights, padding), functional.pad(right[:, kept] * weights, padding)
