"""Two fixed costs of the libraries, which hundreds of tiny runs would each pay. Cutting them changes no result."""

import gc

from transformers.models.marian.modeling_marian import MarianSinusoidalPositionalEmbedding

_compute_sinusoids = MarianSinusoidalPositionalEmbedding.create_weight
_sinusoids = {}


def _remembered_sinusoids(embedding):
    """transformers computes the table number by number, each time that it builds or loads a Marian model."""
    kind = (embedding.weight.shape, embedding.weight.dtype, embedding.weight.device)
    if kind not in _sinusoids:
        _sinusoids[kind] = _compute_sinusoids(embedding)
    return _sinusoids[kind].clone()


def freeze_imports():
    """Each `train()` collects garbage, and need not walk the libraries that are imported by now."""
    gc.collect()
    gc.freeze()


def cut_overheads():
    MarianSinusoidalPositionalEmbedding.create_weight = _remembered_sinusoids
    gc.set_threshold(50_000)  # By default, Python looks for garbage after every few hundred objects.
    freeze_imports()
