"""The interface for running a model on token ids, the limit on length, and batches that fit in memory."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from transformers import GenerationConfig, PreTrainedConfig

from ..errors import UsageError

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

# Source tokens times beams. A CPU is quickest while a step's scores fit its cache.
_CPU_BATCH_TOKENS = 4096
_ACCELERATOR_BATCH_TOKENS = 32768
_BATCH_BYTES = 2**30
_SHARE_OF_FREE_GPU_MEMORY = 0.5
# A step holds the logits, their logarithms, those plus the beams' scores, and a processor's copy.
_FLOAT_BYTES = 4
_COPIES_OF_LOGITS = 4
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "bad_alloc", "failed to allocate", "alloc_failed")

# These are assumed for a config that does not give its shape.
_USUAL_LAYERS = 12
_USUAL_WIDTH = 1024
# Rounding must not cost a batch its last row.
_ROUNDING_SLACK = 1e-9

# A translation that runs this far past its source is a loop, and would hold up its whole batch.
USUAL_LENGTH_RATIO = 3.0
_LENGTH_MARGIN = 10
# A corpus's own ratio leaves this much room above that of all but its most uneven pairs.
_RATIO_PERCENTILE = 99
_RATIO_HEADROOM = 1.5


def cache_width(config: PreTrainedConfig) -> int:
    """Return how many numbers the decoder keeps for each token: a key and a value in each layer."""
    config = config if config.is_encoder_decoder else config.get_text_config()
    counts = (getattr(config, name, None) for name in ("decoder_layers", "num_decoder_layers", "num_hidden_layers"))
    layers = next((count for count in counts if count), _USUAL_LAYERS)
    return 2 * layers * getattr(config, "hidden_size", _USUAL_WIDTH)


class Batcher:
    """Groups rows into batches that fit in memory.

    A row's cost is the share of one batch that it takes, in tokens or in memory, whichever is more.
    """

    def __init__(self, vocab_size: int, cache_width: int, device: torch.device) -> None:
        self._logit_bytes = vocab_size * _FLOAT_BYTES * _COPIES_OF_LOGITS
        self._cache_bytes = cache_width * _FLOAT_BYTES
        self._tokens = _CPU_BATCH_TOKENS if device.type == "cpu" else _ACCELERATOR_BATCH_TOKENS
        self._bytes: float = _BATCH_BYTES
        if device.type == "cuda" and torch.cuda.is_available():
            self._bytes = _SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]
        self._fill = 1.0

    def search_cost(self, source_tokens: int, target_tokens: int, beams: int) -> float:
        """Return the cost of searching for one source's translation."""
        memory = self._logit_bytes + (source_tokens + target_tokens) * self._cache_bytes
        return beams * max(source_tokens / self._tokens, memory / self._bytes)

    def scoring_cost(self, tokens: int) -> float:
        """Return the cost of scoring a given target, whose logits are all in memory at once."""
        return tokens * max(1 / self._tokens, (self._logit_bytes + self._cache_bytes) / self._bytes)

    def run(self, work: Callable[[list[int]], Result], costs: Sequence[float]) -> Iterator[tuple[list[int], Result]]:
        """Yield each batch's row numbers, with the result of `work` on them. The costliest rows go first."""
        order = sorted(range(len(costs)), key=lambda row: -costs[row])
        start = 0
        while start < len(order):
            cost = costs[order[start]]
            batch_size = max(int(self._fill / cost + _ROUNDING_SLACK), 1)
            rows = order[start : start + batch_size]
            try:
                result = work(rows)
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if len(rows) == 1:
                    raise UsageError(
                        "Out of memory on a single sentence. Lower --num_beams, or choose another --device."
                    ) from None
                self._fill = len(rows) // 2 * cost
                logger.warning("Out of memory with %d sentences a batch. Going on with half.", len(rows))
            else:
                start += len(rows)
                yield rows, result


def _is_out_of_memory(error: Exception) -> bool:
    is_typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_typed or any(words in str(error).lower() for words in _OUT_OF_MEMORY)


class Engine(Protocol):
    """Runs a model on token ids. Targets, on their way in and out, have no start token and no end token.

    `generation` is the model's own config. Each search is given the one that it is to follow.
    """

    has_encoder: bool
    generation: GenerationConfig
    max_positions: int
    vocab_size: int
    batcher: Batcher

    def generate(
        self, sources: list[list[int]], generation: GenerationConfig, count: int = 1, ratio: float = USUAL_LENGTH_RATIO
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


def longest_target(limit: int, generation: GenerationConfig) -> int:
    """Return a target's most tokens under a limit, which also counts the start token and any forced end token."""
    special_tokens = 1 if generation.forced_eos_token_id is None else 2
    return limit - special_tokens
