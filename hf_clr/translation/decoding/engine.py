"""What runs a model on token ids, and the limit on length that every engine keeps."""

from typing import Protocol

from transformers import GenerationConfig

from .batches import Batcher

# A translation that runs this far past its source is a loop, and would hold up its whole batch.
_LENGTH_FACTOR, _LENGTH_MARGIN = 3, 10


class Engine(Protocol):
    """Targets, on their way in and out, have no start token and no end token."""

    generation: GenerationConfig
    max_positions: int
    vocab_size: int
    batcher: Batcher

    def generate(self, sources: list[list[int]], max_length: int, count: int = 1) -> list[list[int]]:
        """`count` targets for each source in turn, each within that source's own `length_limit`."""

    def log_probabilities(self, sources: list[list[int]], targets: list[list[int]]) -> list[list[float]]:
        """Of each token of each target, and then of the end token."""


def length_limit(source: list[int], max_length: int) -> int:
    """As `generate` counts it, with the start token."""
    return min(_LENGTH_FACTOR * len(source) + _LENGTH_MARGIN, max_length)


def longest_target(limit: int, generation: GenerationConfig) -> int:
    """A limit counts the start token, and the end token if the model forces one there."""
    return limit - 1 - (generation.forced_eos_token_id is not None)
