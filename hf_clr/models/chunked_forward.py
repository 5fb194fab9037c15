"""The loss of any model whose output layer is a plain or a capped projection, without its table of logits."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from .._upstream import has_hooks
from .kinds import generates_text, is_decoder_only
from .output_loss import IGNORED_LABEL, packed_loss
from .packing import Packing, real_slots
from .probe import exactly
from .token_tables import vocab_size

_INPUTS = {"input_ids", "attention_mask", "labels", "decoder_input_ids", "decoder_attention_mask", "position_ids"}
# Large enough for a cap on the logits to show.
_PROBE_SCALE = 10


class _ReachedOutputLayer(Exception):
    """Ends a forward pass early, with the layer's input."""


def supports_batch(batch: Mapping[str, Any]) -> bool:
    return {"input_ids", "labels"} <= batch.keys() <= _INPUTS and all(ids is not None for ids in batch.values())


def targets_of(model: PreTrainedModel, labels: Tensor) -> Tensor:
    """The token that each position predicts."""
    return functional.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL) if is_decoder_only(model) else labels


@torch.no_grad()
def supports_model(model: PreTrainedModel, batch: Mapping[str, Tensor]) -> bool:
    """Put random logits in the output layer's place, and see that the model's loss is just their cross-entropy.

    The config may name a cap, which is then applied first. The loss differs where the model scales its logits,
    adds a term of its own, or has a learned prompt.
    """
    layer: Any = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    # PEFT's wrapper, for a few trained rows, has the whole table as its weight.
    if not (type(layer) is nn.Linear or type(layer).__name__ == "TrainableTokensWrapper") or has_hooks(layer):
        return False
    row = {name: ids[:1] for name, ids in batch.items()}
    probes = []

    def probe(_: nn.Module, inputs: Any, logits: Tensor) -> Tensor:
        probes.append(_PROBE_SCALE * torch.randn_like(logits).float())
        return probes[-1].clone()

    with layer.register_forward_hook(probe):
        loss = model(**row)[0]
    targets = targets_of(model, row["labels"])
    if len(probes) != 1 or probes[0].shape[:2] != targets.shape:
        return False
    logits = probes[0][0] + _further_bias(model)
    if cap := _logit_cap(model):
        logits = cap * torch.tanh(logits / cap)
    expected = functional.cross_entropy(logits, targets[0])
    return bool(torch.isclose(loss.float(), expected, rtol=2e-6, atol=0))


def held_logits(model: PreTrainedModel) -> int:
    """Return how many logits the loss holds for each token: the whole vocabulary, unless it can be chunked."""
    takes_ids = (generates_text(model) or is_decoder_only(model)) and model.main_input_name == "input_ids"
    if not takes_ids or any(hasattr(weight, "to_local") for weight in model.parameters()):  # Sharded ones cannot run.
        return 0
    ids = torch.tensor([[1, 2]], device=model.device)
    with exactly(model):
        return 0 if supports_model(model, {"input_ids": ids, "labels": ids}) else vocab_size(model)


def forward(
    model: PreTrainedModel, own: Any, smoothing: float, consistency: float, /, **batch: Tensor
) -> tuple[Tensor, ...]:
    """Do what `fast_marian.forward` does, for any model. Its `own` forward runs as far as the output layer."""
    targets = targets_of(model, batch["labels"])
    hidden = final_states(model, own, batch)
    return loss_of_states(model, hidden, targets, real_slots(targets != IGNORED_LABEL), smoothing, consistency)


def final_states(model: PreTrainedModel, own: Any, batch: Mapping[str, Tensor]) -> Tensor:
    """Run the model's `own` forward as far as the output layer, and return that layer's input."""

    def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        raise _ReachedOutputLayer(*inputs)

    try:
        with model.get_output_embeddings().register_forward_pre_hook(stop):
            own(**batch)
    except _ReachedOutputLayer as reached:
        (hidden,) = reached.args
    return hidden


def loss_of_states(
    model: PreTrainedModel, hidden: Tensor, targets: Tensor, slots: Tensor, smoothing: float, consistency: float
) -> tuple[Tensor, ...]:
    """Return `packed_loss` for the model's output layer. `slots` are the places of the real targets."""
    layer = model.get_output_embeddings()
    weight = layer.weight
    bias = getattr(layer, "bias", None)
    bias = _further_bias(model) + (weight.new_zeros(len(weight)) if bias is None else bias)
    packing = Packing.of(targets.shape, slots)
    return packed_loss(packing.pack(hidden), weight, bias, targets, packing, smoothing, consistency, _logit_cap(model))


def _logit_cap(model: PreTrainedModel) -> float | None:
    return getattr(model.config.get_text_config(), "final_logit_softcapping", None) if is_decoder_only(model) else None


def _further_bias(model: PreTrainedModel) -> Tensor | int:
    """BART and Marian keep theirs outside the layer."""
    return model.final_logits_bias[0] if hasattr(model, "final_logits_bias") else 0
