"""The optimizers. A new one is a file with an `OptimizerSpec`, and a line in `OPTIMIZERS`."""

from typing import Any

from torch import nn
from torch.optim import Optimizer
from transformers import Trainer

from ..errors import unknown_name
from .full_precision import keep_small_steps
from .muon import MUON
from .spec import OptimizerProfile

# By the name that `optim` takes, which must be part of the class's own.
OPTIMIZERS = {"muon": MUON}
PROFILES = {
    # Adam's rate is the size of a step. So is that of RMSprop, Adafactor, Lion and most others.
    "adam": OptimizerProfile(1e-5, 1e-1, "first", 5e-5, needs_slow_rise=True),
    # SGD's multiplies the gradient, and with tight clipping it must be huge. Clipped steps stay safe on the plateau.
    "sgd": OptimizerProfile(1e-3, 1e3, "second", 1e-2),
    **{name: spec.profile for name, spec in OPTIMIZERS.items()},
}
_SHARED = ("lr", "weight_decay", "betas", "eps")
# Where accelerate, Schedule-Free, SAM and Lookahead keep the optimizer that they wrap.
_WRAPPED = ("optimizer", "base", "base_optimizer", "_base_optimizer")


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
) -> Optimizer:
    """Build one optimizer with one rate: Muon for the hidden matrices, and AdamW for all other weights.

    The hidden matrices are those of linear, recurrent and convolutional layers and of stacked experts. Embeddings and
    output layers are not among them. In a model that is not from transformers, the last linear layer counts as the
    output layer. Biases and norms take no weight decay.

    Args:
        name: `muon`.
        model: Its trainable weights are the ones that are optimized.
        lr: The learning rate of all the weights. Muon's steps are scaled to the size of AdamW's, so one rate serves
            both.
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
    settings = {"lr": lr, "weight_decay": weight_decay, "betas": betas, "eps": eps}
    own = {
        key: value
        for key, value in {"momentum": momentum, "ns_steps": ns_steps}.items()
        if key in OPTIMIZERS[name].settings
    }
    optimizer = OPTIMIZERS[name].build(model, groups, **settings, **own)
    keep_small_steps(optimizer)
    return optimizer


def in_place_of(
    adamw: Optimizer, name: str, model: nn.Module, optim_args: str | None, bf16: bool, stored_sizes: list[int] | None
) -> Optimizer:
    """Build one of our optimizers with the same groups, rates and weight decay. `OptimizerSpec` explains the rest."""
    groups = [{key: group[key] for key in ("params", *_SHARED) if key in group} for group in adamw.param_groups]
    shared = {key: adamw.defaults[key] for key in _SHARED if key in adamw.defaults}
    spec = OPTIMIZERS[name]
    return spec.build(model, groups, **shared, bf16=bf16, stored_sizes=stored_sizes, **spec.read_settings(optim_args))


def has_adamw_scale(optim: str) -> bool:
    """Return whether the optimizer of this name takes AdamW's rates and weight decay."""
    return optim in OPTIMIZERS or optim.startswith("adamw")


def kind_of(optimizer: Any) -> str:
    """The key of an optimizer's profile. It goes by name, since few variants of SGD derive from torch's."""
    for name in _WRAPPED:
        if hasattr(inner := getattr(optimizer, name, None), "param_groups"):
            return kind_of(inner)
    return _kind_named(" ".join(kind.__name__.lower() for kind in type(optimizer).__mro__))


def kind_for(trainer: Trainer) -> str:
    """Return the kind of optimizer that a Trainer has, or will build."""
    if trainer.optimizer is not None:
        return kind_of(trainer.optimizer)
    given = trainer.optimizer_cls_and_kwargs
    return _kind_named(repr(given[0]).lower() if given else str(getattr(trainer.args.optim, "value", "")))


def _kind_named(names: str) -> str:
    return next((kind for kind in (*OPTIMIZERS, *PROFILES) if kind in names), "adam")
