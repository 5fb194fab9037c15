"""Facts about any model's weights, and keeping them as they are."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from statistics import median

import torch
from torch import Tensor, nn

from ..runtime.sharding import local

_VALUES_SAMPLED = 1024


def is_trained(model: nn.Module) -> bool:
    """Every norm starts at exactly 1, 0 or -1, and training moves it. A name tells less: a bare config has one too."""
    norms = [module for module in model.modules() if "Norm" in type(module).__name__]
    weights = [local(weight) for norm in norms for weight in norm.parameters(recurse=False)]
    if not weights:
        return bool(getattr(model, "name_or_path", None))
    return any(((weight != 0) & (weight.abs() != 1)).any() for weight in weights)


def usual_weight(weights: Iterable[Tensor]) -> float | None:
    """The root mean square of the median matrix. Half of an adapter starts at zero, and is left out."""
    matrices = (local(weight).detach() for weight in weights if weight.ndim > 1 and weight.is_floating_point())
    sizes = [size for matrix in matrices if (size := float(matrix.float().square().mean().sqrt())) > 0]
    return median(sizes) if sizes else None


def weights_fingerprint(model: nn.Module) -> str:
    """From an even sample of each tensor, which any further training changes."""
    digest = hashlib.sha256()
    for name, weight in sorted(model.named_parameters()):
        if weight.ndim > 1 and "embed_positions" not in name:  # Sinusoids are computed, and not stored.
            sample = weight.detach().flatten()[:: max(weight.numel() // _VALUES_SAMPLED, 1)]
            digest.update(sample.float().cpu().numpy().tobytes())
    return digest.hexdigest()[:24]


@contextmanager
def restored_precision(model: nn.Module) -> Iterator[None]:
    """Undo a cast of the model in place. The originals wait on the CPU, since the cast is meant to save memory."""
    slots = [
        (module, name, tensor.device, tensor.detach().cpu())
        for module in model.modules()
        for name, tensor in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        if tensor.dtype == torch.float32
    ]
    try:
        yield
    finally:
        for module, name, device, original in slots:
            getattr(module, name).data = original.to(device)
