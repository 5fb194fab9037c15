"""What the size of a model's weights says of its peak: an estimate for when there is no range test, and limits for one.

The trials behind the constants are in `benchmarks/defaults.md`.
"""

import math

from torch import Tensor, nn
from transformers import Trainer

from ..models.kinds import generates_text, is_decoder_only
from ..models.weights import is_trained, usual_weight
from ..optim.table import kind_for
from ..runtime.processes import on_main_process
from ..runtime.sharding import whole_weights
from .rule import Limits

# An adaptive optimizer's rate is a usual weight over the model's width, times whichever of these apply.
_ADAPTER_FACTOR = 3
_SHORT_FINE_TUNING_FACTOR = 2
_FRESH_FACTOR = 17
# That rate is the size of a step, which must stay within this share of a usual weight.
_LARGEST_STEP = 0.2
# The norm of SGD's clipped update is this share of the norm of the weights, and at most the second.
_SGD_STEP = 0.1
_LARGEST_SGD_STEP = 2
# A model of which a smaller share is trained has adapters, or a frozen body.
_MOST_OF_A_MODEL = 0.5
# A Trainer whose default is below this, such as TRL's DPOTrainer, must keep its model close to where it began.
_LOWEST_USUAL_DEFAULT = 1e-5
# From the lexical start, Muon's estimate suits a run of up to this many updates. It is lowered for a longer run.
_SHORT_RUN_UPDATES = 200
# Searches in longer runs found about this share of the estimate, so it is lowered no further.
_LEAST_SHARE_OF_ESTIMATE = 0.5
# A run of more updates than this is worth a search.
_LONGEST_ESTIMATED_RUN = 1500


def estimate_peak(trainer: Trainer, is_short: bool = False) -> float | None:
    """The peak that the weights suggest. `is_short` is for a run that cannot afford a search.

    It is None for a model with no matrix, and under SGD unless the model is fresh and its gradients are clipped.
    """
    if trainer.args.stock_learning_rate < _LOWEST_USUAL_DEFAULT:
        return trainer.args.stock_learning_rate
    return _agreed(_sgd_peak(trainer) if kind_for(trainer) == "sgd" else _adaptive_peak(trainer.model, is_short))


def brief_muon_peak(trainer: Trainer, updates: int) -> float | None:
    """Estimate Muon's peak for a brief run from the lexical start. For any other run, return None."""
    is_lexical = trainer.args.initialization == "lexical" and not is_trained(trainer.model)
    if not is_lexical or kind_for(trainer) != "muon" or updates > _LONGEST_ESTIMATED_RUN:
        return None
    peak = estimate_peak(trainer, is_short=True)
    share = min(max(math.sqrt(_SHORT_RUN_UPDATES / updates), _LEAST_SHARE_OF_ESTIMATE), 1)
    return peak and _two_digits(peak * share)


def peak_limits(trainer: Trainer) -> Limits:
    """Return limits on the peak where a sweep misleads. Under clipped SGD, the loss rises at rates that a run bears."""
    if kind_for(trainer) == "sgd":
        return Limits(lowest=_agreed(_sgd_peak(trainer)) or 0)
    if writes_text(trainer.model):
        return Limits()
    return Limits(highest=_agreed(_highest_peak(trainer.model)) or math.inf)


def fine_tuning_peak(usual: float, width: int, trained_share: float) -> float:
    """Estimate a pretrained model's peak from the size of its usual weight, and the share of weights that train."""
    return usual / width * (_ADAPTER_FACTOR if trained_share < _MOST_OF_A_MODEL else 1)


def writes_text(model: nn.Module) -> bool:
    """Return whether the model can generate, with or without an encoder."""
    return generates_text(model) or is_decoder_only(model)


def _agreed(peak: float | None) -> float | None:
    """Until DDP has begun, each process may have a fresh model of its own."""
    return on_main_process(lambda: peak)


def _sgd_peak(trainer: Trainer) -> float | None:
    """The size of an update is known only with clipping, and for the stock optimizer, which has no momentum."""
    model = trainer.model
    args = trainer.args
    is_stock = trainer.optimizer is None and not trainer.optimizer_cls_and_kwargs and not args.optim_args
    if not (is_stock and args.optim == "sgd" and args.max_grad_norm) or is_trained(model):
        return None
    usual = usual_weight(whole_weights(model))
    if usual is None:
        return None
    norm = usual * math.sqrt(sum(weight.numel() for weight in model.parameters()))
    return _two_digits(min(_SGD_STEP * norm, _LARGEST_SGD_STEP) / args.max_grad_norm)


def _adaptive_peak(model: nn.Module, is_short: bool) -> float | None:
    usual = usual_weight(whole_weights(model))
    if usual is None:
        return None
    # The second longest side is the width, whether the matrix is an embedding, a kernel or a stack of experts.
    width = sorted(max(_matrices(model), key=Tensor.numel).shape)[-2]
    if is_trained(model):
        peak = fine_tuning_peak(usual, width, _trained_share(model)) * (_SHORT_FINE_TUNING_FACTOR if is_short else 1)
    else:
        peak = usual / width * _FRESH_FACTOR
    return _two_digits(min(peak, _LARGEST_STEP * usual))


def _highest_peak(model: nn.Module) -> float | None:
    """A loss over a few rows' labels can go on falling, or dip by luck, at rates that harm a whole run."""
    if not is_trained(model):
        usual = usual_weight(whole_weights(model))
        return usual and _LARGEST_STEP * usual
    if _is_text_encoder(model) and _trained_share(model) >= _MOST_OF_A_MODEL:
        return _adaptive_peak(model, is_short=True)
    return None


def _is_text_encoder(model: nn.Module) -> bool:
    """A text encoder is known by its largest matrix, which is its vocabulary's."""
    largest = max(_matrices(model), key=Tensor.numel, default=None)
    tables = (module.weight for module in model.modules() if isinstance(module, nn.Embedding))
    return any(table is largest for table in tables)


def _matrices(model: nn.Module) -> list[Tensor]:
    return [weight for weight in model.parameters() if weight.ndim > 1 and weight.is_floating_point()]


def _trained_share(model: nn.Module) -> float:
    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    return trained / sum(weight.numel() for weight in model.parameters())


def _two_digits(rate: float) -> float:
    return float(f"{rate:.2g}")
