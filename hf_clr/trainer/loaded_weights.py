"""See that a model really holds a checkpoint's weights once Trainer has loaded them, and load what it missed.

Trainer copies the weights whose names match, and at most warns of the rest. But `save_pretrained` writes some models
under their older names, or with their experts apart.
"""

import copy
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..errors import TrainingError, first_line
from ..runtime.sharding import reshard, whole
from ..storage.manifest import WEIGHT_SAMPLES_FILE

_VALUES_IN_A_SAMPLE = 16


def save_samples(model: nn.Module, checkpoint: Path, writes: bool = True) -> None:
    """Store a few values of each trained weight beside the weights themselves, for `require_samples` to check.

    For a sharded model every process must call this, and one `writes`.
    """
    samples = _samples(model)
    if writes:
        save_file(samples, checkpoint / WEIGHT_SAMPLES_FILE)


def complete_loading(model: nn.Module, checkpoint: Path) -> None:
    """Finish loading a checkpoint into a model that is not sharded, and raise if it then has other weights."""
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper.
    stored_names = _stored_names(checkpoint)
    if isinstance(model, PreTrainedModel) and stored_names and _lacking(model, stored_names):
        stored_names = _load_through_transformers(model, checkpoint)
        if lacking := _lacking(model, stored_names):
            raise _not_loaded(checkpoint, f"it lacks {len(lacking)} of the trained weights, such as {lacking[0]}")
    require_samples(model, checkpoint)


def require_samples(model: nn.Module, checkpoint: Path) -> None:
    """Raise unless the model has the values that `save_samples` stored. It may be sharded."""
    if (checkpoint / WEIGHT_SAMPLES_FILE).is_file():
        stored = load_file(checkpoint / WEIGHT_SAMPLES_FILE)
        held = _samples(model)
        if wrong := [name for name in held if name in stored and not _agree(held[name], stored[name])]:
            cause = f"{len(wrong)} of its {len(held)} trained weights are not as they were saved, such as {wrong[0]}"
            raise _not_loaded(checkpoint, f"{cause}. If you changed them yourself, delete its {WEIGHT_SAMPLES_FILE}")


def _not_loaded(checkpoint: Path, cause: str) -> TrainingError:
    return TrainingError(f"Cannot load the weights of {checkpoint}: {cause}. The checkpoint is left as it was.")


def _samples(model: nn.Module) -> dict[str, Tensor]:
    reshard(model)
    samples = {}
    for name, weight in getattr(model, "_orig_mod", model).named_parameters():
        if weight.requires_grad and weight.is_floating_point() and not weight.is_meta:
            # An odd stride, so that the values do not all come from one column.
            stride = weight.numel() // _VALUES_IN_A_SAMPLE | 1
            samples[name] = whole(weight).detach().flatten()[::stride].to("cpu", copy=True).contiguous()
    return samples


def _agree(held: Tensor, stored: Tensor) -> bool:
    """The model may have been loaded in another precision than it was saved in."""
    return held.shape == stored.shape and torch.allclose(held, stored.to(held.dtype), rtol=0, atol=0, equal_nan=True)


def _stored_names(checkpoint: Path) -> set[str]:
    """Return the names in the files of a whole model. Adapters have none."""
    names = set()
    for path in checkpoint.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            names.update(file.keys())
    return names


def _lacking(model: PreTrainedModel, stored_names: set[str]) -> list[str]:
    """Return the trained weights that are stored under none of their names. Some, as sinusoids, are never stored."""
    supplied = stored_names | {*(getattr(model, "_keys_to_ignore_on_save", None) or ())}
    found = {weight for name, weight in model.named_parameters(remove_duplicate=False) if name in supplied}
    return [name for name, weight in model.named_parameters() if weight.requires_grad and weight not in found]


def _load_through_transformers(model: PreTrainedModel, checkpoint: Path) -> set[str]:
    """Load with `from_pretrained`, which undoes what saving did. Return the names of the weights that it found."""
    try:
        config = copy.deepcopy(model.config)
        stored, report = type(model).from_pretrained(checkpoint, config=config, dtype="auto", output_loading_info=True)
    except Exception as error:  # A class of the user's own may raise what it likes.
        raise _not_loaded(checkpoint, first_line(error)) from error
    # Of weights that transformers has tied, only one was in the file.
    weights = {name: weight for name, weight in stored.named_parameters() if name not in report["missing_keys"]}
    buffers = {name: buffer for name, buffer in stored.named_buffers() if name not in report["missing_keys"]}
    model.load_state_dict(weights | buffers, strict=False)
    return set(weights)
