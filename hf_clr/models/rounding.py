"""Put a trained model back in its base's half precision, without losing what it learnt.

LoRA changes most weights by less than the gap between two bf16 numbers, so rounding to the nearest would undo much of
it. Stochastic rounding keeps each change on average, and its errors cancel over a matrix.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .half_weights import compute_in_float32, matrix_layers
from .probe import exactly

_FLOAT32_FRACTION_BITS = 23
# Rounding may move the rows' losses by this share of what training moved them.
_MOST_LOST = 0.05

Rows = Sequence[Mapping[str, Sequence[int]]]


def rounded_without_bias(exact: Tensor, dtype: torch.dtype, generator: torch.Generator) -> Tensor:
    """Round each float32 number to one of its two neighbours in `dtype`, so that it is unchanged on average.

    A number that `dtype` can hold stays as it is.
    """
    dropped_bits = _FLOAT32_FRACTION_BITS + round(math.log2(torch.finfo(dtype).eps))
    gap = 2**dropped_bits
    bits = torch.randint(gap, exact.shape, generator=generator, dtype=torch.int32, device=exact.device)
    return bits.add_(exact.view(torch.int32)).bitwise_and_(-gap).view(torch.float32).to(dtype)


def round_weights(model: PreTrainedModel, dtype: torch.dtype) -> None:
    """Round the float32 matrices. Those of linear layers and embeddings are then held in `dtype`."""
    generator = torch.Generator(model.device).manual_seed(0)
    held_in_half = {layer.weight for layer in matrix_layers(model)}
    for weight in model.parameters():
        if weight.dtype == torch.float32 and weight.ndim > 1:
            rounded = rounded_without_bias(weight.data, dtype, generator)
            weight.data = rounded if weight in held_in_half else rounded.float()


def round_unless_it_loses(model: PreTrainedModel, dtype: torch.dtype, rows: Rows, before: Tensor) -> bool:
    """Round a float32 model to `dtype` if it then has all that it learnt of these rows, and return whether it has.

    `before` are the `row_losses` of the model as it was before training.
    """
    after = row_losses(model, rows)
    exact = {weight: weight.data for weight in model.parameters()}
    round_weights(model, dtype)
    compute_in_float32(model)
    is_unchanged = all(torch.equal(weight.data.float(), own) for weight, own in exact.items())
    if is_unchanged or (row_losses(model, rows) - after).abs().mean() <= _MOST_LOST * (after - before).abs().mean():
        return True
    for weight, own in exact.items():
        weight.data = own
    return False


def row_losses(model: PreTrainedModel, rows: Rows) -> Tensor:
    """Return each row's loss."""
    batches = ({name: torch.tensor([ids], device=model.device) for name, ids in row.items()} for row in rows)
    with exactly(model):
        return torch.stack([model(**batch).loss for batch in batches])


def save_in(model: nn.Module, dtype: torch.dtype) -> None:
    """Have the model's files hold in `dtype` all that it can hold exactly, such as its float32 norms."""

    def narrow(_: nn.Module, state: dict[str, Tensor], *rest: Any) -> None:
        for name, tensor in state.items():
            if tensor.dtype == torch.float32 and torch.equal(tensor.to(dtype).float(), tensor):
                state[name] = tensor.to(dtype)

    model.register_state_dict_post_hook(narrow)
