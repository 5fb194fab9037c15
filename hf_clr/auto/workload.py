"""How much training a run will do: its epochs, its batch size and its updates. The techniques are chosen for these."""

import math
from dataclasses import dataclass, replace

from .curves import power_law, ramp
from .facts import Facts, Needs

# Forward and backward, for each weight and token.
_OPERATIONS_PER_WEIGHT = 6
# The share of a batch that is real tokens. The rest is padding, and room for subword dropout.
_BATCH_FILL = 0.8
# From this many tokens on, a corpus is of WMT's size, and keeps the recipe that is known to be good there.
_LARGE_CORPUS_TOKENS = 2e7

# Up to both of these, a run is brief: it cannot overfit, and all that counts is how soon it learns.
BRIEF_EPOCHS = 2.5
BRIEF_UPDATES = 1500

# The epochs after which more rarely help, by the corpus's tokens. With R-Drop, a run makes fewer in the same time.
_USEFUL_EPOCHS = {4e3: 144, 1e5: 54, 5e5: 20}
_USEFUL_FINE_TUNING_EPOCHS = {7e3: 6, 1e5: 4, 1e9: 1}
_DECODER_ONLY_FACTOR = 0.5
_NEW_LANGUAGE_FACTOR = 3
# A long deadline buys a fresh model at most this many times its useful epochs. No recorded run had over four.
_MOST_MULTIPLE_OF_USEFUL_EPOCHS = 8
# With no budget, a run on a CPU is planned to end within this time. No GPU's speed has been measured to plan with.
_HOURS_WITH_NO_BUDGET = 3

# The share of batches that are back-translated, by the monolingual lines for each real pair.
_MONOLINGUAL_SHARE = {0.01: 0.01, 0.1: 0.1, 1: 0.4, 4: 0.6}
# Real pairs teach more than synthetic ones. So both shares grow with the epochs that the real pairs alone would get.
_MONOLINGUAL_FACTOR = {2.0: 0.05, 16.0: 1}
_SWAPPED_SHARE = {20.0: 0, 50.0: 0.7}
_LEAST_SHARE = 0.01
# Swapping has not been tried on a larger corpus, so it fades out.
_SWAPPING_BY_TOKENS = {1e5: 1, 4e5: 0}
SWAPPING_NEEDS = Needs.FRESH_MODEL | Needs.PLAIN_ROWS | Needs.JOINABLE_ROWS | Needs.STOCK_LOSS

# A sampled softmax scores so many drawn pieces, and about so many that are among the batch's targets.
_DRAWN_PIECES = 1000
_TARGET_PIECES = 500
# It is only an estimate, so it must save at least this share of the work.
_LEAST_SAMPLING_SAVING = 0.1
SAMPLING_NEEDS = Needs.FRESH_MODEL | Needs.FAST_PATH | Needs.STOCK_LOSS

# The batch sizes, in tokens, below which the optimizer's step would take too much of the time.
SMALLEST_BATCH = 256
_SMALLEST_FINE_TUNING_BATCH = 512
EFFICIENT_BATCH = 1024
_LARGEST_BATCH = 32_768
# The least batch size, by all the tokens that a run trains on. A very short run needs its updates more than speed.
_LEAST_BATCH = {6e4: SMALLEST_BATCH, 3e5: EFFICIENT_BATCH}
# Against a deadline, the time that each update takes beyond its tokens counts too, so a larger batch pays.
_LEAST_BATCH_BY_A_DEADLINE = {3e4: SMALLEST_BATCH, 2e5: 1536}
_BATCH_MULTIPLE = 64
# Under a brief deadline, the search and the optimizer leave about this share of the planned updates.
_SHARE_MADE_BY_A_DEADLINE = 2 / 3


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
    def monolingual_share(self) -> float:
        facts = self.facts
        if not facts.monolingual_lines:
            return 0
        if given := facts.given.get("monolingual_share"):
            return given
        share = ramp(facts.monolingual_lines / facts.pairs, _MONOLINGUAL_SHARE)
        return max(round(share * ramp(self._epochs_alone, _MONOLINGUAL_FACTOR), 2), _LEAST_SHARE)

    @property
    def swapped_share(self) -> float:
        facts = self.facts
        if "swapped_share" in facts.given:
            return facts.given["swapped_share"]
        if not facts.meet(SWAPPING_NEEDS):
            return 0
        return round(ramp(Workload(facts).epochs, _SWAPPED_SHARE) * ramp(facts.tokens, _SWAPPING_BY_TOKENS), 2)

    @property
    def sampled_softmax(self) -> int:
        facts = self.facts
        if "sampled_softmax" in facts.given:
            return facts.given["sampled_softmax"]
        # It has not been timed on an accelerator, where drawing a sample waits for the device.
        if facts.device.is_accelerator or not facts.meet(SAMPLING_NEEDS):
            return 0
        pays = self._unscored_weights(_DRAWN_PIECES) >= _LEAST_SAMPLING_SAVING * facts.network.weights
        return _DRAWN_PIECES if pays else 0

    @property
    def real_share(self) -> float:
        """The share of the updates that are on real pairs. Only those count towards the epochs here."""
        return 1 - self.monolingual_share

    @property
    def distinct_tokens(self) -> float:
        """The tokens of the real pairs, and of the monolingual text if its lines are as long."""
        return self.facts.tokens * (1 + self.facts.monolingual_lines / self.facts.pairs)

    @property
    def repeats(self) -> float:
        """How often the model meets the same sentence unchanged, on average. It is this that makes it overfit."""
        unchanged = self.real_share * (1 - self.swapped_share) + self.monolingual_share
        return self.epochs * self.epoch_tokens * unchanged / self.distinct_tokens

    @property
    def epoch_tokens(self) -> float:
        """The tokens of one epoch over the real pairs, with the back-translated ones that come between."""
        return self.facts.tokens / self.real_share

    @property
    def useful_epochs(self) -> float:
        """The epochs after which more rarely help. A small corpus has more of them than a large one."""
        facts = self.facts
        if facts.network.is_fresh:
            return power_law(facts.tokens, _USEFUL_EPOCHS) / self.slowdown
        epochs = power_law(facts.tokens, _USEFUL_FINE_TUNING_EPOCHS)
        if not facts.network.has_encoder:
            epochs = max(epochs * _DECODER_ONLY_FACTOR, 1)
        return round(epochs * _NEW_LANGUAGE_FACTOR if facts.has_new_language else epochs, 1)

    @property
    def most_epochs(self) -> float:
        """The epochs at which a run ends before its deadline. A pretrained model would overfit past its useful ones."""
        return self.useful_epochs * (_MOST_MULTIPLE_OF_USEFUL_EPOCHS if self.facts.network.is_fresh else 1)

    @property
    def affordable_epochs(self) -> float:
        """The epochs that the device can make by the deadline or, with no budget, in a few hours."""
        facts = self.facts
        if self.has_deadline:
            seconds = 60 * facts.given["max_minutes"]
        elif self.has_budget or facts.device.is_accelerator:
            return math.inf
        else:
            seconds = 3600 * _HOURS_WITH_NO_BUDGET
        return seconds * facts.device.speed(facts.network.width) / self._operations_per_epoch

    @property
    def epochs(self) -> float:
        """The epochs that the run will make."""
        facts = self.facts
        if self.has_deadline:
            most = facts.given["max_epochs"] * self.real_share if "max_epochs" in facts.given else self.most_epochs
            return min(self.affordable_epochs, most)
        if updates := facts.given.get("max_steps"):
            return updates * _BATCH_FILL * self.batch / self.epoch_tokens
        if epochs := facts.given.get("num_train_epochs"):
            return epochs * self.real_share
        return min(self.useful_epochs, self.affordable_epochs)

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
        if self.given_batch:
            return self.given_batch
        if (updates := self.facts.given.get("max_steps")) and not self.has_deadline:
            # A chosen batch is the square root of the run's tokens, so those are about its updates squared.
            return self._batch_for(updates**2)
        # R-Drop passes each batch twice, so a smaller one keeps the device as busy, and makes more updates.
        return self._batch_for(self.epochs * self.epoch_tokens, divisor=self.slowdown)

    @property
    def updates(self) -> float:
        return self.epochs * self.epoch_tokens / (_BATCH_FILL * self.batch)

    @property
    def effective_updates(self) -> float:
        """How far a brief run gets, in updates of an efficient batch. An update of a larger batch counts for more."""
        made = self.updates * (_SHARE_MADE_BY_A_DEADLINE if self.has_deadline else 1)
        return made * max(self.batch / EFFICIENT_BATCH, 1)

    @property
    def operations(self) -> float:
        return self.epochs * self._operations_per_epoch

    @property
    def _operations_per_epoch(self) -> float:
        weights = self.facts.network.weights - self._unscored_weights(self.sampled_softmax)
        return _OPERATIONS_PER_WEIGHT * weights * self.epoch_tokens * self.slowdown

    @property
    def _epochs_alone(self) -> float:
        """The epochs of a run with no monolingual text, and no technique that costs time."""
        return Workload(replace(self.facts, monolingual_lines=0)).epochs

    def _unscored_weights(self, samples: int) -> int:
        """Return the weights of the output layer that a sampled softmax leaves out of an update."""
        network = self.facts.network
        return max(network.vocab_size - samples - _TARGET_PIECES, 0) * network.width if samples else 0

    def _batch_for(self, run_tokens: float, divisor: float = 1) -> int:
        """Return the square root of all the tokens that a run trains on, over `divisor`, within a batch's limits."""
        if self.facts.network.usual_weight:
            least: float = _SMALLEST_FINE_TUNING_BATCH
        else:
            least = power_law(run_tokens, _LEAST_BATCH_BY_A_DEADLINE if self.has_deadline else _LEAST_BATCH)
        tokens = min(max(math.sqrt(run_tokens) / divisor, least), _LARGEST_BATCH)
        return _BATCH_MULTIPLE * round(tokens / _BATCH_MULTIPLE)
