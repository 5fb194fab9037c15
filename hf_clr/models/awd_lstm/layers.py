"""The LSTM layer and the dropouts that make it an AWD-LSTM."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..._upstream import fused_lstm
from ..kernels import dropout

LayerState = tuple[Tensor, Tensor]


def locked_dropout(inputs: Tensor, rate: float) -> Tensor:
    """For (time, row, feature): one mask for each row and feature, which stays the same over time."""
    return inputs * functional.dropout(inputs.new_ones(inputs.shape[1:]), rate) if rate else inputs


def embed_with_dropout(embedding: nn.Embedding, ids: Tensor, rate: float) -> Tensor:
    """A word that is dropped is dropped wherever it occurs. Masking the result spares a copy of the table."""
    vectors = embedding(ids)
    return vectors * functional.dropout(vectors.new_ones(embedding.num_embeddings, 1), rate)[ids] if rate else vectors


class WeightDropLstm(nn.Module):
    """One layer, with the parameters of an `nn.LSTM`.

    The dropped matrix is an argument of the kernel, and never an attribute that `.to()` or a reload could lose.
    """

    def __init__(self, input_size: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.weight_ih = nn.Parameter(torch.empty(4 * size, input_size))
        self.weight_hh = nn.Parameter(torch.empty(4 * size, size))
        self.bias_ih = nn.Parameter(torch.empty(4 * size))
        self.bias_hh = nn.Parameter(torch.empty(4 * size))

    def forward(
        self, inputs: Tensor, state: LayerState | None, rate: float, real: Tensor | None = None
    ) -> tuple[Tensor, LayerState]:
        """`inputs` is (time, row, feature). Where `real` (time, row) is False, the state passes through unchanged."""
        recurrent = dropout(self.weight_hh, rate) if rate else self.weight_hh
        weights = [self.weight_ih, recurrent, self.bias_ih, self.bias_hh]
        hidden, cell = state or inputs.new_zeros(2, inputs.shape[1], self.size)
        if real is None:
            outputs, hidden, cell = fused_lstm(inputs, hidden, cell, weights)
            return outputs, (hidden, cell)

        # The kernel knows no padding, so it runs once for each stretch in which no row starts or ends.
        changes = (real[1:] != real[:-1]).any(1).nonzero().flatten() + 1
        stretches = []
        for start, end in pairwise([0, *changes.tolist(), len(inputs)]):
            outputs, new_hidden, new_cell = fused_lstm(inputs[start:end], hidden, cell, weights)
            hidden, cell = new_hidden.where(real[start, :, None], hidden), new_cell.where(real[start, :, None], cell)
            stretches.append(outputs)
        return torch.cat(stretches), (hidden, cell)
