"""How much training a run will do: its epochs, its batch size and its updates. The techniques are chosen for these."""

import math
from dataclasses import dataclass

import numpy as np

from .facts import Facts

# Forward and backward, for each weight and token.
_OPERATIONS_PER_WEIGHT = 6
# The share of a batch that is real tokens. The rest is padding, and room for subword dropout.
_BATCH_FILL = 0.8
# From this many tokens on, a corpus is of WMT's size, and keeps the recipe that is known to be good there.
_LARGE_CORPUS_TOKENS = 2e7

# Up to both of these, a run is brief: it cannot overfit, and all that counts is how soon it learns.
BRIEF_EPOCHS = 2.5
BRIEF_UPDATES = 1500

# The useful epochs are those for a corpus of this many tokens, times the corpus's relative size to a power.
_REFERENCE_TOKENS = 1e5
_FRESH_EPOCHS = 30
_FRESH_POWER = -0.3
_FRESH_EPOCHS_RANGE = (20, 80)
_FINE_TUNING_EPOCHS = 4
_FINE_TUNING_POWER = -0.15
_FINE_TUNING_EPOCHS_RANGE = (1, 6)
_DECODER_ONLY_FACTOR = 0.5
_NEW_LANGUAGE_FACTOR = 3

# The batch sizes, in tokens, below which the optimizer's step would take too much of the time.
SMALLEST_BATCH = 256
_SMALLEST_FINE_TUNING_BATCH = 512
EFFICIENT_BATCH = 1024
# A run of fewer tokens than this needs its updates more than it needs an efficient batch.
_RUN_TOKENS_FOR_AN_EFFICIENT_BATCH = 2e5
_LARGEST_BATCH = 32_768


@dataclass(frozen=True)
class Workload:
    """A run's amount of training.

    Attributes:
        facts: The run's facts.
        slowdown: How many times as long an epoch takes, with the techniques that cost time.
    """

    facts: Facts
    slowdown: float = 1.0

    @property
    def has_budget(self) -> bool:
        return any(self.facts.given.get(name) for name in ("max_minutes", "max_steps", "num_train_epochs"))

    @property
    def has_deadline(self) -> bool:
        return bool(self.facts.given.get("max_minutes"))

    @property
    def has_large_corpus(self) -> bool:
        return self.facts.tokens >= _LARGE_CORPUS_TOKENS

    @property
    def useful_epochs(self) -> float:
        """The epochs after which more rarely help. A small corpus has more of them than a large one."""
        facts = self.facts
        size = facts.tokens / _REFERENCE_TOKENS
        if facts.network.is_fresh:
            return float(np.clip(_FRESH_EPOCHS * size**_FRESH_POWER, *_FRESH_EPOCHS_RANGE))
        epochs = _FINE_TUNING_EPOCHS * size**_FINE_TUNING_POWER
        if not facts.network.has_encoder:
            epochs *= _DECODER_ONLY_FACTOR
        epochs = float(np.clip(round(epochs), *_FINE_TUNING_EPOCHS_RANGE))
        return epochs * _NEW_LANGUAGE_FACTOR if facts.has_new_language else epochs

    @property
    def epochs(self) -> float:
        """The epochs that the user's budget buys, or with no budget the useful ones."""
        facts = self.facts
        if self.has_deadline:
            operations = 60 * facts.given["max_minutes"] * facts.device.speed / self.slowdown
            affordable = operations / (_OPERATIONS_PER_WEIGHT * facts.network.weights * facts.tokens)
            usual_limit = math.inf if facts.network.is_fresh else self.useful_epochs
            return min(affordable, facts.given.get("max_epochs", usual_limit))
        if updates := facts.given.get("max_steps"):
            # A chosen batch has about as many tokens as the run has updates.
            batch = self.given_batch or self._batch_for(updates**2)
            return updates * _BATCH_FILL * batch / facts.tokens
        return facts.given.get("num_train_epochs") or self.useful_epochs

    @property
    def given_batch(self) -> float | None:
        """The tokens of one update, if the user's settings or the trainer decide them."""
        facts = self.facts
        rows = facts.given.get("per_device_train_batch_size", facts.rows_in_a_batch)
        tokens = facts.given.get("max_tokens") or (rows and rows * facts.tokens / facts.pairs)
        if not tokens:
            return None
        return tokens * facts.device.processes * facts.given.get("gradient_accumulation_steps", 1)

    @property
    def batch(self) -> float:
        """The tokens of one update, over all processes."""
        return self.given_batch or self._batch_for(self.epochs * self.facts.tokens)

    @property
    def updates(self) -> float:
        return self.epochs * self.facts.tokens / (_BATCH_FILL * self.batch)

    @property
    def operations(self) -> float:
        return _OPERATIONS_PER_WEIGHT * self.facts.network.weights * self.epochs * self.facts.tokens

    def _batch_for(self, run_tokens: float) -> int:
        """Return the square root of all the tokens that a run trains on, as a power of two within the limits."""
        if self.facts.network.usual_weight:
            smallest = _SMALLEST_FINE_TUNING_BATCH
        elif run_tokens >= _RUN_TOKENS_FOR_AN_EFFICIENT_BATCH:
            smallest = EFFICIENT_BATCH
        else:
            smallest = SMALLEST_BATCH
        root = 2 ** round(math.log2(run_tokens) / 2)
        return int(np.clip(root, smallest, _LARGEST_BATCH))
