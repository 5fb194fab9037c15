"""Read a stream with a model: exact perplexity, with and without the cache pointer (Grave et al. 2017)."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from ...models.output_loss import IGNORED_LABEL, output_loss
from ...runtime.processes import map_across_processes
from ...runtime.progress import progress_bar

_BLOCK_TOKENS = 1024
_ROW_TOKENS = 256
_COLUMNS = 16
# An LSTM that has read this many words is in much the same state as one that has read them all.
_CONTEXT = 200

_QUERY_ROWS = 256
_THETAS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.45, 0.66, 1.0, 1.5)
_LAMBDAS = [share / 100 for share in range(31)]


class Block(NamedTuple):
    """For each (row, time): the last layer's output, the word that follows, and the model's NLL of that word."""

    hidden: Tensor
    targets: Tensor
    nll: Tensor


@torch.no_grad()
def read_blocks(model: PreTrainedModel, inputs: Tensor, targets: Tensor) -> Iterator[Block]:
    """The state starts at zero, and is carried from block to block."""
    model.eval()
    cache = None
    steps = max(_BLOCK_TOKENS // len(inputs), 1)
    for words, following in zip(*(ids.to(model.device).split(steps, 1) for ids in (inputs, targets)), strict=True):
        output = model(words, cache=cache, output_logits=False)
        hidden = output.last_hidden_state.float()
        cache = output.cache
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

    def nll(self, model: PreTrainedModel, is_shared: bool = True) -> float:
        """Measure the NLL. With `is_shared`, every process must call this, and each reads its own columns."""
        tokens = len(self.ids) - 1
        size = max(-(-tokens // _COLUMNS), 2 * _CONTEXT)

        def totals(starts: Sequence[int]) -> list[float]:
            if not starts:
                return []
            inputs = []
            targets = []
            for start in starts:
                context = min(start, _CONTEXT)
                column = self.ids[start - context : start + size + 1]
                inputs.append(column[:-1])
                targets.append(torch.cat([column.new_full([context], IGNORED_LABEL), column[context + 1 :]]))
            blocks = read_blocks(model, pad_sequence(inputs, True), pad_sequence(targets, True, IGNORED_LABEL))
            return torch.stack([block.nll.sum(1).cpu().double() for block in blocks]).sum(0).tolist()

        starts = range(0, tokens, size)
        return sum(map_across_processes(totals, starts) if is_shared else totals(starts)) / tokens


class Cache:
    """The last `window` pairs of a state and the word that followed it.

    A word's probability is the sum of `softmax_i(theta * h . h_i)` over the pairs that hold it.
    """

    def __init__(self, window: int, thetas: Sequence[float]) -> None:
        self.window = window
        self.thetas = thetas
        self._kept: tuple[Tensor, Tensor] | None = None

    def read(self, hidden: Tensor, words: Tensor) -> Tensor:
        """Return each word's probability for each theta, given only the pairs before it. The first word's is NaN."""
        keys = hidden
        values = words
        if self._kept is not None:
            keys = torch.cat([self._kept[0], hidden])
            values = torch.cat([self._kept[1], words])
        self._kept = keys[-self.window :], values[-self.window :]
        places = torch.arange(len(keys), device=keys.device)
        ages = places[-len(words) :, None] - places
        is_outside = (ages < 1) | (ages > self.window)
        holds_word = words[:, None] == values
        similarity = hidden @ keys.T
        weights = ((theta * similarity).masked_fill_(is_outside, -math.inf).softmax(1) for theta in self.thetas)
        return torch.stack([(weight * holds_word).sum(1) for weight in weights])


def perplexities(model: PreTrainedModel, ids: Tensor, progress: bool = False) -> dict[str, float]:
    """Over every token, read in one piece. The cache's settings are those of the model's config."""
    config = model.config
    totals = torch.zeros(2, dtype=torch.float64)
    for nll, cached in _read(model, ids, [config.cache_theta], progress):
        totals += torch.stack([nll.sum(), _mixed_nll(nll, cached[0], config.cache_lambda).sum()])
    nll = totals / (len(ids) - 1)
    return {"nll": float(nll[0]), "perplexity": float(nll[0].exp()), "cache_perplexity": float(nll[1].exp())}


def fit_cache(
    model: PreTrainedModel, ids: Tensor, share: float | None, theta: float | None, progress: bool = False
) -> None:
    """Put in the config the lambda (`share`) and the theta that suit this stream best. One that is given stays."""
    shares = _LAMBDAS if share is None else [share]
    thetas = _THETAS if theta is None else [theta]
    totals = torch.zeros(len(shares), len(thetas), dtype=torch.float64)
    if totals.numel() > 1:
        for nll, cached in _read(model, ids, thetas, progress):
            totals += torch.stack([_mixed_nll(nll, cached, share).sum(1) for share in shares])
    row, column = divmod(int(totals.argmin()), len(thetas))
    model.config.cache_lambda = shares[row]
    model.config.cache_theta = thetas[column]


def _mixed_nll(nll: Tensor, cached: Tensor, share: float) -> Tensor:
    mixed = -torch.logaddexp(math.log1p(-share) - nll, (share * cached).log())
    return mixed.where(~cached.isnan(), nll)


def _read(
    model: PreTrainedModel, ids: Tensor, thetas: Sequence[float], progress: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    cache = Cache(model.config.cache_window, thetas)
    with progress_bar(
        desc="Scoring", total=len(ids) - 1, unit=" tokens", delay=2, leave=False, disable=not progress
    ) as bar:
        for block in read_blocks(model, ids[None, :-1], ids[None, 1:]):
            for hidden, words, nll in zip(*(part[0].split(_QUERY_ROWS) for part in block), strict=True):
                yield nll.cpu().double(), cache.read(hidden, words).cpu().double()
                bar.update(len(words))
