"""Facts about any model's weights, and keeping them as they are."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from statistics import median

import torch
from torch import Tensor, nn

from ..runtime.sharding import local

_VALUES_SAMPLED = 1024
# A larger matrix is judged by an even sample of its rows, since a copy of it may take gigabytes.
_MOST_VALUES_MEASURED = 2**22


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
    samples = (matrix[:: matrix.numel() // _MOST_VALUES_MEASURED + 1] for matrix in matrices)
    sizes = [size for sample in samples if (size := float(sample.float().square().mean().sqrt())) > 0]
    return median(sizes) if sizes else None


def weights_fingerprints(model: nn.Module) -> dict[str, str]:
    """Return fingerprints of the weights as they are, and as they would be if they had been loaded in bf16."""
    return {"weights": _fingerprint(model, torch.float32), "weights_in_bf16": _fingerprint(model, torch.bfloat16)}


def _fingerprint(model: nn.Module, dtype: torch.dtype) -> str:
    """From an even sample of each tensor, which any further training changes."""
    digest = hashlib.sha256()
    for name, weight in sorted(model.named_parameters()):
        if weight.ndim > 1 and "embed_positions" not in name:  # Sinusoids are computed, and not stored.
            sample = weight.detach().flatten()[:: max(weight.numel() // _VALUES_SAMPLED, 1)]
            digest.update(sample.to(dtype).float().cpu().numpy().tobytes())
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
