"""Read a stream with a model, and score every token."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..models.output_loss import IGNORED_LABEL, output_loss
from ..training.processes import map_across_processes

_BLOCK_TOKENS = 1024
_ROW_TOKENS = 256
_COLUMNS = 16
# An LSTM that has read this many words is in much the same state as one that has read them all.
_CONTEXT = 200


class Block(NamedTuple):
    """For each (row, time): the last layer's output, the word that follows, and the model's NLL of that word."""

    hidden: Tensor
    targets: Tensor
    nll: Tensor


@torch.no_grad()
def read_blocks(model: Any, inputs: Tensor, targets: Tensor) -> Iterator[Block]:
    """The state starts at zero, and is carried from block to block."""
    model.eval()
    cache, steps = None, max(_BLOCK_TOKENS // len(inputs), 1)
    for words, following in zip(*(ids.to(model.device).split(steps, 1) for ids in (inputs, targets)), strict=True):
        output = model(words, cache=cache, output_logits=False)
        hidden, cache = output.last_hidden_state.float(), output.cache
        nll = output_loss(hidden.flatten(0, 1), model.lm_head.weight, model.lm_head.bias, following.flatten(), 0.0)[2]
        yield Block(hidden, following, nll.view_as(following))


class ValidationStream:
    """A stream that is read in columns, several times quicker than in one piece.

    Each column first reads the words before it, so the NLL is close to the exact one and owes nothing to a batch size.
    To the range test it is a data set whose rows are short passages.
    """

    def __init__(self, ids: Tensor) -> None:
        self.ids = ids

    def __len__(self) -> int:
        return -(-(len(self.ids) - 1) // _ROW_TOKENS)

    def select(self, rows: Sequence[int]) -> "ValidationStream":
        passages = self.ids[1:].split(_ROW_TOKENS)
        return ValidationStream(torch.cat([self.ids[:1], *(passages[row] for row in rows)]))

    def nll(self, model: Any, is_shared: bool = True) -> float:
        """With `is_shared`, every process must call this, and each reads its own columns."""
        tokens = len(self.ids) - 1
        size = max(-(-tokens // _COLUMNS), 2 * _CONTEXT)

        def totals(starts: Sequence[int]) -> list[float]:
            if not starts:
                return []
            inputs, targets = [], []
            for start in starts:
                context = min(start, _CONTEXT)
                column = self.ids[start - context : start + size + 1]
                inputs.append(column[:-1])
                targets.append(torch.cat([column.new_full([context], IGNORED_LABEL), column[context + 1 :]]))
            blocks = read_blocks(model, pad_sequence(inputs, True), pad_sequence(targets, True, IGNORED_LABEL))
            return torch.stack([block.nll.sum(1).cpu().double() for block in blocks]).sum(0).tolist()

        starts = range(0, tokens, size)
        return sum(map_across_processes(totals, starts) if is_shared else totals(starts)) / tokens
