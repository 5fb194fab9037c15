"""Build an optimizer for a model."""

from typing import Any

from torch import nn
from torch.optim import Optimizer
from transformers.pytorch_utils import Conv1D

from ..errors import UsageError, unknown_name
from .muon import RANGES, Muon

OPTIMIZERS = ("muon",)
_SHARED = ("lr", "weight_decay", "betas", "eps")
# What transformers' models, and PEFT's wrappers of them, call the layer that gives their outputs.
_OUTPUT_LAYERS = {"lm_head", "classifier", "score", "qa_outputs", "output_projection", "proj_out"}


def get_optimizer(
    name: str,
    model: nn.Module,
    *,
    lr: float,
    weight_decay: float = 0.0,
    momentum: float = 0.95,
    ns_steps: int = 5,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
) -> Muon:
    """Build one optimizer with one rate: Muon for the hidden matrices, and AdamW for all other weights.

    The hidden matrices are those of the linear and recurrent layers, but for the output layer. In a model that is not
    from transformers, the last linear layer counts as that. Biases and norms take no weight decay.

    Args:
        name: `muon`.
        model: Its trainable weights are the ones that are optimized.
        lr: The rate, on AdamW's scale.
        weight_decay: Decoupled, as AdamW's is.
        momentum: Muon's Nesterov momentum.
        ns_steps: The Newton-Schulz steps that orthogonalise each update.
        betas: AdamW's.
        eps: AdamW's.

    Returns:
        A `torch.optim.Optimizer`, for a plain loop or a Trainer's `optimizers=(optimizer, None)`.

    Example:
        >>> model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
        >>> optimizer = get_optimizer("muon", model, lr=5e-3, weight_decay=0.1)
        >>> [(group["orthogonalize"], len(group["params"])) for group in optimizer.param_groups]
        [(True, 1), (False, 1), (False, 2)]
    """
    if name not in OPTIMIZERS:
        raise unknown_name("optimizer", name, OPTIMIZERS)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in trained if weight.ndim > 1]},
        {"params": [weight for weight in trained if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    return Muon(_split(groups, model), lr, weight_decay, momentum, ns_steps, betas, eps)


def muon_in_place_of(adamw: Optimizer, model: nn.Module, optim_args: str | None) -> Muon:
    """The same groups, rates and weight decay, with Muon's step for the model's hidden matrices."""
    groups = [{name: group[name] for name in ("params", *_SHARED) if name in group} for group in adamw.param_groups]
    shared = {name: adamw.defaults[name] for name in _SHARED if name in adamw.defaults}
    return Muon(_split(groups, model), **shared, **muon_settings(optim_args))


def muon_settings(optim_args: str | None) -> dict[str, Any]:
    """Read and check Trainer's `optim_args`, such as `momentum=0.9,ns_steps=4`."""
    settings = {}
    for name, _, value in (item.partition("=") for item in (optim_args or "").replace(" ", "").split(",") if item):
        if name not in RANGES:
            raise unknown_name("key in Muon's optim_args", name, RANGES)
        try:
            settings[name] = float(value)
        except ValueError:
            raise UsageError(f"{name} in optim_args must be {RANGES[name]}, not {value!r}.") from None
        RANGES[name].check(f"{name} in optim_args", settings[name])
    return settings


def _split(groups: list[dict[str, Any]], model: nn.Module) -> list[dict[str, Any]]:
    hidden = _hidden_matrices(model)
    return [
        {**group, "params": weights, "orthogonalize": is_hidden}
        for group in groups
        for is_hidden in (True, False)
        if (weights := [weight for weight in group["params"] if (weight in hidden) == is_hidden])
    ]


def _hidden_matrices(model: nn.Module) -> set[nn.Parameter]:
    linear = [module for module in model.modules() if isinstance(module, nn.Linear | Conv1D)]
    if hasattr(model, "get_output_embeddings"):
        outputs = [module for name, module in model.named_modules() if name.rpartition(".")[2] in _OUTPUT_LAYERS]
        outputs += filter(None, [model.get_output_embeddings()])  # type: ignore[operator]
    else:
        outputs = [*linear[-1:]]
    ends = [*outputs, *(module for module in model.modules() if isinstance(module, nn.Embedding | nn.EmbeddingBag))]
    others = {weight for module in ends for weight in module.parameters()}
    return {weight for weight in model.parameters() if weight.ndim == 2 and min(weight.shape) > 1} - others
