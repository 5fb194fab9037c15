"""AWD-LSTM as a transformers causal language model."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel, initialization
from transformers.utils import ModelOutput, can_return_tuple

from ..._upstream import RecurrentGenerationMixin
from ..output_loss import IGNORED_LABEL, output_loss
from .config import AwdLstmConfig
from .layers import LayerState, WeightDropLstm, embed_with_dropout, locked_dropout

_EMBEDDING_RANGE = 0.1


@dataclass
class AwdLstmOutput(ModelOutput):
    """`cache` is each layer's hidden and cell state. Pass it back in, and the model reads on from there."""

    loss: Tensor | None = None
    logits: Tensor | None = None
    cache: tuple[LayerState, ...] | None = None
    last_hidden_state: Tensor | None = None


class AwdLstmForCausalLM(PreTrainedModel, RecurrentGenerationMixin):
    """A stack of weight-dropped LSTM layers between an embedding and a softmax, which share their matrix.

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
        """In training mode the loss includes the two penalties.

        Args:
            input_ids: (row, time).
            attention_mask: Zero for padding, which may be on either side.
            cache: The state that an earlier call ended with. By default, zeros.
            labels: As in any causal model: the inputs again, with -100 where there is no loss.
            shift_labels: In place of `labels`, the word that follows each input, the last one too.
            output_logits: False skips the table of logits, which is most of the memory.
            use_cache: False returns no state, for a caller that passes the whole text each time.

        Returns:
            The `loss` if there are labels, the `logits`, the `cache` to read on from, and the `last_hidden_state`.
        """
        config, real = self.config, None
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
            dropped, changes = dropped[real], changes[real[1:] & real[:-1]]
        terms = ((self.config.activation_penalty, dropped), (self.config.temporal_penalty, changes))
        # A window of one word has no change to penalise.
        return sum(weight * values.square().mean() for weight, values in terms if weight and values.numel())
