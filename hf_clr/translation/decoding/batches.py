"""Batches that fit in memory, and that halve when they turn out not to."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from ...errors import UsageError

logger = logging.getLogger(__name__)
Result = TypeVar("Result")

# Source tokens times beams. A CPU is quickest while a step's scores fit its cache.
_CPU_BATCH_TOKENS, _ACCELERATOR_BATCH_TOKENS = 4096, 32768
_BATCH_BYTES, _SHARE_OF_FREE_GPU_MEMORY = 2**30, 0.5
# A step holds the logits, their logarithms, those plus the beams' scores, and a processor's copy.
_FLOAT_BYTES, _COPIES_OF_LOGITS = 4, 4
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "bad_alloc", "failed to allocate", "alloc_failed")


def cache_width(config: Any) -> int:
    """How many numbers the decoder keeps for each token: a key and a value in each layer."""
    layers = getattr(config, "decoder_layers", None) or getattr(config, "num_decoder_layers", None) or 12
    return 2 * layers * getattr(config, "d_model", 1024)


class Batcher:
    """A row's cost is the share of one batch that it takes, in tokens or in memory, whichever is more."""

    def __init__(self, vocab_size: int, cache_width: int, device: torch.device) -> None:
        self._logit_bytes, self._cache_bytes = vocab_size * _FLOAT_BYTES * _COPIES_OF_LOGITS, cache_width * _FLOAT_BYTES
        self._tokens = _CPU_BATCH_TOKENS if device.type == "cpu" else _ACCELERATOR_BATCH_TOKENS
        self._bytes: float = _BATCH_BYTES
        if device.type == "cuda" and torch.cuda.is_available():
            self._bytes = _SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]
        self._fill = 1.0

    def search_cost(self, source_tokens: int, target_tokens: int, beams: int) -> float:
        memory = self._logit_bytes + (source_tokens + target_tokens) * self._cache_bytes
        return beams * max(source_tokens / self._tokens, memory / self._bytes)

    def scoring_cost(self, tokens: int) -> float:
        """A given target's logits are all there at once."""
        return tokens * max(1 / self._tokens, (self._logit_bytes + self._cache_bytes) / self._bytes)

    def run(self, work: Callable[[list[int]], Result], costs: Sequence[float]) -> Iterator[tuple[list[int], Result]]:
        """Each batch's row numbers, with what `work` made of them. The costliest go first."""
        order, start = sorted(range(len(costs)), key=lambda row: -costs[row]), 0
        while start < len(order):
            cost = costs[order[start]]
            rows = order[start : start + max(int(self._fill / cost + 1e-9), 1)]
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
