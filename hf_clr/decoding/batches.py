"""Group rows into batches that fit in memory, and hand them to an engine's workers."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import TypeVar

from ..errors import UsageError

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

# Source tokens times beams. A CPU is quickest while a step's scores fit its cache.
_CPU_BATCH_TOKENS = 4096
# Scoring holds the logits of every token at once, so fewer fit.
_CPU_SCORING_TOKENS = 512
_ACCELERATOR_BATCH_TOKENS = 32768
_BATCH_BYTES = 2**30
_SHARE_OF_FREE_GPU_MEMORY = 0.5
# A step holds the logits, their logarithms, those plus the beams' scores, and a processor's copy.
_FLOAT_BYTES = 4
_COPIES_OF_LOGITS = 4
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "bad_alloc", "failed to allocate", "alloc_failed")
# Rounding must not cost a batch its last row.
_ROUNDING_SLACK = 1e-9


class Batcher:
    """Groups rows into batches that fit in memory.

    A row's cost is the share of one batch that it takes, in tokens or in memory, whichever is more.

    Args:
        vocab_size: The number of logits at each step.
        cache_width: How many numbers the decoder keeps for each token.
        device: As torch names it.
        workers: How many batches the engine can run at once. Threads that call together share them.
    """

    def __init__(self, vocab_size: int, cache_width: int, device: str, workers: int = 1) -> None:
        self._logit_bytes = vocab_size * _FLOAT_BYTES * _COPIES_OF_LOGITS
        self._cache_bytes = cache_width * _FLOAT_BYTES
        is_cpu = device.startswith("cpu")
        self._tokens = _CPU_BATCH_TOKENS if is_cpu else _ACCELERATOR_BATCH_TOKENS
        self._scoring_tokens = _CPU_SCORING_TOKENS if is_cpu else _ACCELERATOR_BATCH_TOKENS
        self._bytes = _batch_bytes(device)
        self.workers = workers
        # One entry for each thread that is running batches now.
        self._callers: list[None] = []
        self._fill = 1.0

    def search_cost(self, source_tokens: int, target_tokens: int, beams: int) -> float:
        """Return the cost of searching for one source's translation."""
        memory = self._logit_bytes + (source_tokens + target_tokens) * self._cache_bytes
        return beams * max(source_tokens / self._tokens, memory / self._bytes)

    def scoring_cost(self, tokens: int) -> float:
        """Return the cost of scoring a given target, whose logits are all in memory at once."""
        return tokens * max(1 / self._scoring_tokens, (self._logit_bytes + self._cache_bytes) / self._bytes)

    def run(self, work: Callable[[list[int]], Result], costs: Sequence[float]) -> Iterator[tuple[list[int], Result]]:
        """Yield each batch's row numbers, with the result of `work` on them. The costliest rows go first."""
        self._callers.append(None)
        try:
            yield from self._run(work, costs, max(self.workers // len(self._callers), 1))
        finally:
            self._callers.pop()

    def _run(
        self, work: Callable[[list[int]], Result], costs: Sequence[float], workers: int
    ) -> Iterator[tuple[list[int], Result]]:
        order = sorted(range(len(costs)), key=lambda row: -costs[row])
        done = 0
        while done < len(order):
            batches = self._split(order[done:], costs, workers)
            results = _map(work, batches, self.workers)
            for rows in batches:
                try:
                    result = next(results)
                except (RuntimeError, MemoryError) as error:
                    if not _is_out_of_memory(error):
                        raise
                    self._halve(len(rows), costs[rows[0]])
                    break
                done += len(rows)
                yield rows, result

    def _split(self, order: list[int], costs: Sequence[float], workers: int) -> list[list[int]]:
        """Cut the rows into batches. Little work is cut finer, so that each of these workers has a share."""
        share = sum(costs[row] for row in order) / workers
        batches = []
        start = 0
        while start < len(order):
            size = max(int(self._fill / costs[order[start]] + _ROUNDING_SLACK), 1)
            rows = order[start : start + size]
            if workers > 1:
                rows = _up_to(share, rows, costs)
            batches.append(rows)
            start += len(rows)
        return batches

    def _halve(self, rows: int, cost: float) -> None:
        if rows == 1:
            raise UsageError(
                "Out of memory on a single sentence. Lower --num_beams, or choose another --device."
            ) from None
        self._fill = rows // 2 * cost
        logger.warning("Out of memory with %d sentences a batch. Going on with half as many.", rows)


def _map(work: Callable[[list[int]], Result], batches: list[list[int]], workers: int) -> Iterator[Result]:
    if min(workers, len(batches)) == 1:
        yield from map(work, batches)
        return
    # After an error or an interrupt, `map` cancels the batches that have not begun.
    with ThreadPoolExecutor(workers) as threads:
        yield from threads.map(work, batches)


def _up_to(share: float, rows: list[int], costs: Sequence[float]) -> list[int]:
    """Return the first rows, as far as the one with which their cost reaches the share."""
    totals = accumulate(costs[row] for row in rows)
    return rows[: sum(total < share - _ROUNDING_SLACK for total in totals) + 1]


def _batch_bytes(device: str) -> float:
    if device.startswith("cuda"):
        import torch

        if torch.cuda.is_available():
            return _SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]
    return _BATCH_BYTES


def _is_out_of_memory(error: Exception) -> bool:
    is_typed = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"  # The second is torch's.
    return is_typed or any(words in str(error).lower() for words in _OUT_OF_MEMORY)
