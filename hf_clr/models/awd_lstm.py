"""AWD-LSTM (Merity et al. 2017), as ordinary transformers classes."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel, initialization
from transformers.utils import ModelOutput, can_return_tuple

from .._upstream import RecurrentGenerationMixin, fused_lstm
from ..errors import UsageError, require_positive
from .kernels import dropout
from .output_loss import IGNORED_LABEL, output_loss

LayerState = tuple[Tensor, Tensor]

_EMBEDDING_RANGE = 0.1


class AwdLstmConfig(PreTrainedConfig):
    """The settings of an AWD-LSTM. The defaults are those of the Penn Treebank model of Merity et al. (2017).

    A dropout rate or a penalty of zero turns its technique off.

    Args:
        vocab_size: The number of words, with the special ones.
        embedding_size: The width of the embedding and, when it is tied, of the last layer.
        hidden_size: The width of the other layers.
        num_hidden_layers: The number of LSTM layers.
        tie_word_embeddings: The embedding and the softmax share their matrix.
        embedding_dropout: Drops whole words, in the input look-up only.
        input_dropout: On the embedded words.
        hidden_dropout: Between layers.
        output_dropout: After the last layer.
        variational_dropout: Whether the input, hidden and output dropouts each keep one mask for all time steps.
        weight_dropout: On the hidden-to-hidden matrices, with one mask for a whole forward and backward pass.
        activation_penalty: The weight, in the loss, of the mean square of the last layer's output after dropout.
        temporal_penalty: The weight of the mean square of that output's change from step to step, before dropout.
        cache_window: How many recent tokens the cache pointer holds, in `hf-clr evaluate`. The cache pointer raises the
            predicted probability of words that have appeared among them.
        cache_lambda: The cache's share of each probability.
        cache_theta: How sharply the cache prefers similar states.
        bos_token_id: What `generate` starts from, with no prompt.
        eos_token_id: The end of a line, where `generate` stops.
        pad_token_id: What `generate` fills a finished row with.
        use_cache: `generate` carries the LSTM's state from word to word, and does not read the text again.
    """

    model_type = "awd_lstm"
    keys_to_ignore_at_inference = ["cache", "last_hidden_state"]  # noqa: RUF012

    vocab_size: int = 10_000
    embedding_size: int = 400
    hidden_size: int = 1150
    num_hidden_layers: int = 3
    tie_word_embeddings: bool = True
    embedding_dropout: float = 0.1
    input_dropout: float = 0.4
    hidden_dropout: float = 0.3
    output_dropout: float = 0.4
    variational_dropout: bool = True
    weight_dropout: float = 0.5
    activation_penalty: float = 2.0
    temporal_penalty: float = 1.0
    cache_window: int = 2000
    cache_lambda: float = 0.1
    cache_theta: float = 1.0
    bos_token_id: int | None = None
    eos_token_id: int | None = None
    pad_token_id: int | None = None
    use_cache: bool = True

    def __post_init__(self, **kwargs: Any) -> None:
        sizes = ("vocab_size", "embedding_size", "hidden_size", "num_hidden_layers", "cache_window")
        require_positive(**{name: getattr(self, name) for name in sizes})
        for place in ("embedding", "input", "hidden", "output", "weight"):
            self._require_below(f"{place}_dropout", 1)
        self._require_below("cache_lambda", 1)
        for name in ("activation_penalty", "temporal_penalty", "cache_theta"):
            self._require_below(name, math.inf)
        super().__post_init__(**kwargs)

    @property
    def widths(self) -> list[int]:
        """The width of the embedding, and then that of each layer."""
        last = self.embedding_size if self.tie_word_embeddings else self.hidden_size
        return [self.embedding_size, *[self.hidden_size] * (self.num_hidden_layers - 1), last]

    def _require_below(self, name: str, limit: float) -> None:
        if not 0 <= (value := getattr(self, name)) < limit:
            raise UsageError(f"{name} must be 0 or more{' and below 1' if limit == 1 else ''}, not {value}.")


def locked_dropout(inputs: Tensor, rate: float) -> Tensor:
    """Drop features of a (time, row, feature) tensor, with one mask that stays the same over time."""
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
            hidden = new_hidden.where(real[start, :, None], hidden)
            cell = new_cell.where(real[start, :, None], cell)
            stretches.append(outputs)
        return torch.cat(stretches), (hidden, cell)


@dataclass
class AwdLstmOutput(ModelOutput):
    """`cache` is each layer's hidden and cell state. Pass it back in, and the model reads on from there."""

    loss: Tensor | None = None
    logits: Tensor | None = None
    cache: tuple[LayerState, ...] | None = None
    last_hidden_state: Tensor | None = None


class AwdLstmForCausalLM(PreTrainedModel, RecurrentGenerationMixin):
    """A language model made of an embedding, a stack of LSTM layers and an output layer.

    The LSTM layers have dropout on their hidden-to-hidden weights. By default, the embedding and the output layer share
    one matrix.

    Args:
        config: The sizes, the dropouts and the penalties.

    Example:
        >>> import torch
        >>> model = AwdLstmForCausalLM(AwdLstmConfig(vocab_size=50, embedding_size=8, hidden_size=16))
        >>> model(torch.tensor([[3, 1, 4]])).logits.shape
        torch.Size([1, 3, 50])
    """

    config: AwdLstmConfig
    config_class = AwdLstmConfig
    _tied_weights_keys = {"lm_head.weight": "embed_tokens.weight"}  # noqa: RUF012
    # The loss is this batch's mean, which Trainer must scale.
    accepts_loss_kwargs = False

    def __init__(self, config: AwdLstmConfig) -> None:
        super().__init__(config)
        self.embed_tokens = nn.Embedding(config.vocab_size, config.embedding_size)
        self.layers = nn.ModuleList(WeightDropLstm(*sizes) for sizes in pairwise(config.widths))
        self.lm_head = nn.Linear(config.widths[-1], config.vocab_size)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        bound = module.size**-0.5 if isinstance(module, WeightDropLstm) else _EMBEDDING_RANGE
        for name, weight in module.named_parameters(recurse=False):
            initialization.zeros_(weight) if name == "bias" else initialization.uniform_(weight, -bound, bound)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        cache: tuple[LayerState, ...] | None = None,
        labels: Tensor | None = None,
        shift_labels: Tensor | None = None,
        output_logits: bool = True,
        use_cache: bool = True,
        **kwargs: Any,
    ) -> AwdLstmOutput:
        """Predict the next word at each position.

        In training mode, the loss includes the two penalties that `activation_penalty` and `temporal_penalty` set.

        Args:
            input_ids: The token ids, with the shape (batch size, sequence length).
            attention_mask: Zero for padding, which may be on either side.
            cache: The state that an earlier call ended with. By default, zeros.
            labels: As in any causal model: the inputs again, with -100 where there is no loss.
            shift_labels: The word that follows each input token, including the last one. Give it in place of `labels`.
            output_logits: False skips the table of logits, which is most of the memory.
            use_cache: False returns no state, for a caller that passes the whole text each time.

        Returns:
            The `loss` if there are labels, the `logits`, the `cache` and the `last_hidden_state`. To go on with the
            same text, pass that `cache` to the next call.
        """
        config = self.config
        real = None
        if attention_mask is not None and not attention_mask[:, -input_ids.shape[1] :].all():
            real = attention_mask[:, -input_ids.shape[1] :].T.bool()
        hidden = embed_with_dropout(self.embed_tokens, input_ids.T, config.embedding_dropout * self.training)
        states = []
        for index, layer in enumerate(self.layers):
            hidden = self._drop(hidden, config.hidden_dropout if index else config.input_dropout)
            hidden, state = layer(hidden, cache and cache[index], config.weight_dropout * self.training, real)
            states.append(state)
        dropped = self._drop(hidden, config.output_dropout)

        logits = self.lm_head(dropped.transpose(0, 1)) if output_logits else None
        if shift_labels is None and labels is not None:
            shift_labels = functional.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL)
            shift_labels = shift_labels if real is None else shift_labels.masked_fill(~real.T, IGNORED_LABEL)
        loss = None if shift_labels is None else self._cross_entropy(dropped, logits, shift_labels)
        if loss is not None and self.training:
            loss = loss + self._penalties(hidden.float(), dropped.float(), real)
        cache = tuple(states) if use_cache else None
        return AwdLstmOutput(loss=loss, logits=logits, cache=cache, last_hidden_state=hidden.transpose(0, 1))

    def _drop(self, inputs: Tensor, rate: float) -> Tensor:
        drop = locked_dropout if self.config.variational_dropout else functional.dropout
        return drop(inputs, rate) if self.training else inputs

    def _cross_entropy(self, hidden: Tensor, logits: Tensor | None, targets: Tensor) -> Tensor:
        if logits is None:
            head = self.lm_head
            total = output_loss(hidden.flatten(0, 1), head.weight, head.bias, targets.T.flatten(), 0.0)[0]
        else:
            total = functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="sum")
        return total / (targets != IGNORED_LABEL).sum().clamp(min=1)

    def _penalties(self, hidden: Tensor, dropped: Tensor, real: Tensor | None) -> Tensor | float:
        changes = hidden.diff(dim=0)
        if real is not None:
            dropped = dropped[real]
            changes = changes[real[1:] & real[:-1]]
        terms = ((self.config.activation_penalty, dropped), (self.config.temporal_penalty, changes))
        # A window of one word has no change to penalise.
        return sum(weight * values.square().mean() for weight, values in terms if weight and values.numel())


AutoConfig.register(AwdLstmConfig.model_type, AwdLstmConfig)
AutoModelForCausalLM.register(AwdLstmConfig, AwdLstmForCausalLM)
