"""The sizes and the switches of an AWD-LSTM."""

import math
from typing import Any

from transformers import PreTrainedConfig

from ...errors import UsageError, require_positive


class AwdLstmConfig(PreTrainedConfig):
    """The defaults are the paper's Penn Treebank model. A rate or a penalty of zero turns its technique off.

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
        variational_dropout: Those three keep one mask for all of a row's time steps.
        weight_dropout: On the hidden-to-hidden matrices, with one mask for a whole forward and backward pass.
        activation_penalty: Times the mean square of the last layer's output, after dropout.
        temporal_penalty: Times the mean square of that output's change from step to step, before dropout.
        cache_window: The tokens that the cache pointer looks back over, in `hf-clr evaluate`.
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
        """Of the embedding, and then of each layer."""
        last = self.embedding_size if self.tie_word_embeddings else self.hidden_size
        return [self.embedding_size, *[self.hidden_size] * (self.num_hidden_layers - 1), last]

    def _require_below(self, name: str, limit: float) -> None:
        if not 0 <= (value := getattr(self, name)) < limit:
            raise UsageError(f"{name} must be 0 or more{' and below 1' * (limit == 1)}, not {value}.")
