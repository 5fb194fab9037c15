"""Build an optimizer for a model."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from ..errors import UsageError, unknown_name
from .full_precision import keep_small_steps
from .muon import RANGES, Muon

OPTIMIZERS = ("muon",)
_SHARED = ("lr", "weight_decay", "betas", "eps")
# What transformers' models, and PEFT's wrappers of them, call the layer that gives their outputs.
_OUTPUT_LAYERS = {"lm_head", "classifier", "score", "qa_outputs", "output_projection", "proj_out"}
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_LAYERS = (nn.Linear, Conv1D, nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention, *_CONVOLUTIONS)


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

    The hidden matrices are those of linear, recurrent and convolutional layers and of stacked experts, but for
    embeddings and output layers. In a model that is not from transformers, the last linear layer counts as the output
    layer. Biases and norms take no weight decay.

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
    optimizer = Muon(_split(groups, model), lr, weight_decay, momentum, ns_steps, betas, eps)
    keep_small_steps(optimizer)
    return optimizer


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
    """Muon's matrices, then its convolutions, whose kernels count as inputs, then AdamW's weights."""
    hidden = _hidden_weights(model)
    kernels = {module.weight for module in model.modules() if isinstance(module, _CONVOLUTIONS)} & hidden
    kinds: list[tuple[dict[str, bool], Callable[[Tensor], bool]]] = [
        ({"orthogonalize": True}, lambda weight: weight in hidden and weight not in kernels),
        ({"orthogonalize": True, "flatten": True}, lambda weight: weight in kernels),
        ({"orthogonalize": False}, lambda weight: weight not in hidden),
    ]
    return [
        {**group, "params": weights, **options}
        for group in groups
        for options, belongs in kinds
        if (weights := [*filter(belongs, group["params"])])
    ]


def _hidden_weights(model: nn.Module) -> set[Tensor]:
    """All matrices, stacks of them and kernels, but for those at the model's two ends."""
    ends = {weight for module in (*_embeddings(model), *_output_layers(model)) for weight in module.parameters()}
    in_blocks = {weight for each in model.modules() if isinstance(each, nn.ModuleList) for weight in each.parameters()}
    hidden: set[Tensor] = set()
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            # A bare matrix outside the repeated blocks is a table of positions, tokens or the like.
            is_layer = isinstance(module, _LAYERS) or weight in in_blocks
            if is_layer and weight not in ends and len(weight.shape) > 1 and sum(size > 1 for size in weight.shape) > 1:
                hidden.add(weight)
    return hidden


def _embeddings(model: nn.Module) -> list[nn.Module]:
    """With any adapter that is wrapped round one, and with a layer that embeds patches or features."""
    found: list[nn.Module] = []
    for name, module in model.named_modules():
        is_table = isinstance(getattr(module, "base_layer", module), nn.Embedding | nn.EmbeddingBag)
        if is_table or "embed" in name.rpartition(".")[2].lower():
            found.append(module)
    return found


def _output_layers(model: nn.Module) -> list[nn.Module]:
    def last_linear(module: nn.Module) -> list[nn.Module]:
        return [each for each in module.modules() if isinstance(each, nn.Linear | Conv1D)][-1:]

    if not hasattr(model, "get_output_embeddings"):
        return last_linear(model)
    found = [module for name, module in model.named_modules() if name.rpartition(".")[2] in _OUTPUT_LAYERS]
    found += filter(None, [model.get_output_embeddings()])  # type: ignore[operator]
    for task_model in model.modules():
        # Whatever a transformers model has beside its base model is a head.
        if isinstance(task_model, PreTrainedModel) and task_model.base_model is not task_model:
            heads = (child for child in task_model.children() if child is not task_model.base_model)
            found += [layer for head in heads for layer in last_linear(head)]
    return found
