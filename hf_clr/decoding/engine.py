"""The interface for running a model on token ids, and the limit on length."""

from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import ArrayLike

from .batches import Batcher

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedConfig

# These are assumed for a config that does not give its shape.
_USUAL_LAYERS = 12
_USUAL_WIDTH = 1024

# A translation that runs this far past its source is a loop, and would hold up its whole batch.
USUAL_LENGTH_RATIO = 3.0
_LENGTH_MARGIN = 10
# A corpus's own ratio leaves this much room above that of all but its most uneven pairs.
_RATIO_PERCENTILE = 99
_RATIO_HEADROOM = 1.5


def cache_width(config: "PreTrainedConfig") -> int:
    """Return how many numbers the decoder keeps for each token: a key and a value in each layer."""
    config = config if config.is_encoder_decoder else config.get_text_config()
    counts = (getattr(config, name, None) for name in ("decoder_layers", "num_decoder_layers", "num_hidden_layers"))
    layers = next((count for count in counts if count), _USUAL_LAYERS)
    return 2 * layers * getattr(config, "hidden_size", _USUAL_WIDTH)


class Engine(Protocol):
    """Runs a model on token ids. Targets, on their way in and out, have no start token and no end token.

    `generation` is the model's own config. Each search is given the one that it is to follow.
    """

    has_encoder: bool
    generation: "GenerationConfig"
    max_positions: int
    vocab_size: int
    batcher: Batcher

    def for_search(self, generation: "GenerationConfig", work: int) -> "Engine":
        """Return the quickest engine for one search: mostly this one. `work` is its source tokens times its beams."""
        return self

    def generate(
        self,
        sources: list[list[int]],
        generation: "GenerationConfig",
        count: int = 1,
        ratio: float = USUAL_LENGTH_RATIO,
    ) -> list[list[int]]:
        """Return `count` targets for each source in turn, each within that source's own `length_limit`."""

    def log_probabilities(self, sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
        """Return the log-probability of each token of each target, and then of its end token."""


def length_limit(source: list[int], max_length: int, ratio: float = USUAL_LENGTH_RATIO) -> int:
    """Return the most tokens for a source's translation. Like `generate`, it counts the start token.

    `ratio` is the most target tokens for each of the source's.
    """
    return int(min(ratio * len(source) + _LENGTH_MARGIN, max_length))


def corpus_length_ratio(source_lengths: ArrayLike, target_lengths: ArrayLike) -> float:
    """Return the `ratio` for `length_limit` that lets a model write targets as long as those of these pairs."""
    ratios = (np.asarray(target_lengths, float) - _LENGTH_MARGIN) / np.maximum(source_lengths, 1)
    high_ratio = float(np.percentile(ratios, _RATIO_PERCENTILE))
    return max(round(_RATIO_HEADROOM * high_ratio, 1), USUAL_LENGTH_RATIO)


def longest_target(limit: int, generation: "GenerationConfig") -> int:
    """Return a target's most tokens under a limit, which also counts the start token and any forced end token."""
    special_tokens = 1 if generation.forced_eos_token_id is None else 2
    return limit - special_tokens
