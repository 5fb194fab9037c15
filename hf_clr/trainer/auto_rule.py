"""Choose a recipe from a corpus's size, a budget and a device. Nothing here reads, times or trains.

The trials behind the constants are in `benchmarks/auto/`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..models.shapes import count_weights
from ..optim.table import OPTIMIZERS, PROFILES

# Nominal speeds, in operations a second, so that the choice is the same on a busy machine. The GPU's is an estimate.
_CORE_SPEED, _CORE_SCALING, _GPU_SPEED = 4e10, 0.8, 1e13
# A corpus of fewer tokens than this does not fill the next shape.
_SHAPES = {"tiny": 2e5, "small": 2e6, "iwslt": 2e7, "base": math.inf}
_FEWEST_PASSES_FOR_A_SHAPE = 5
_LARGE_CORPUS = 2e7
_CHARACTERS_PER_PAIR_TOKEN = 8
_BATCH_FILL = 0.8  # The rest is padding, and room for subword dropout.
_MOST_TOKENS_PER_DEVICE = 4096
_FINE_TUNING_PASSES = 3


class Choice(NamedTuple):
    value: Any
    reason: str


Choices = dict[str, Choice]


@dataclass(frozen=True)
class Device:
    """`threads` are those of each process, on a CPU."""

    is_accelerator: bool
    processes: int = 1
    threads: int = 1

    @property
    def speed(self) -> float:
        return self.processes * (_GPU_SPEED if self.is_accelerator else _CORE_SPEED * self.threads**_CORE_SCALING)


@dataclass(frozen=True)
class Situation:
    """All that the choice may know.

    Attributes:
        pairs: The training pairs.
        tokens: Those of one pass, counting each pair's longer side.
        weights: Those that each token is multiplied by.
        given: The user's settings, by name.
    """

    pairs: int
    tokens: float
    weights: int
    device: Device
    given: Mapping[str, Any]
    is_fresh: bool = True

    @property
    def given_batch(self) -> float | None:
        """The tokens of one update."""
        rows = self.given.get("per_device_train_batch_size")
        each = self.given.get("max_tokens") or (rows and rows * self.tokens / self.pairs)
        return each and each * self.device.processes * self.given.get("gradient_accumulation_steps", 1)

    @property
    def given_passes(self) -> float | None:
        """What the user's budget buys."""
        if minutes := self.given.get("max_minutes"):
            return 60 * minutes * self.device.speed / (6 * self.weights * self.tokens)
        if updates := self.given.get("max_steps"):  # A chosen batch has about as many tokens as the run has updates.
            return updates * _BATCH_FILL * (self.given_batch or _batch(updates**2)) / self.tokens
        return self.given.get("num_train_epochs")

    @property
    def passes(self) -> float:
        repaid = float(np.clip(30 * (self.tokens / 1e5) ** -0.3, 20, 80)) if self.is_fresh else _FINE_TUNING_PASSES
        return self.given_passes or repaid

    @property
    def batch(self) -> float:
        return self.given_batch or _batch(self.passes * self.tokens)

    @property
    def updates(self) -> float:
        return self.passes * self.tokens / (_BATCH_FILL * self.batch)


def two_digits(count: float) -> int:
    return max(int(float(f"{count:.2g}")), 1)


def choose_vocabulary(characters: int) -> Choice:
    """`characters` are those of both sides.

    >>> [choose_vocabulary(characters).value for characters in (260_000, 3_800_000, 1_300_000_000)]
    [2100, 6000, 32000]
    """
    size = two_digits(np.clip(14 * characters**0.4, 300, 32_000))
    return Choice(size, f"so that each piece is seen often in {characters:,} characters")


def choose_shape(pairs: int, characters: int, vocabulary: int, device: Device, given: Mapping[str, Any]) -> Choice:
    """The largest that the corpus fills, if a deadline leaves it enough passes."""
    tokens, shapes = characters / _CHARACTERS_PER_PAIR_TOKEN, [*_SHAPES]
    filled = next(index for index, name in enumerate(shapes) if tokens < _SHAPES[name])
    for name in reversed(shapes[: filled + 1]):
        passes = Situation(pairs, tokens, count_weights(name, vocabulary), device, given).passes
        if "max_minutes" not in given or passes >= _FEWEST_PASSES_FOR_A_SHAPE:
            break
    limit = "the corpus fills" if name == shapes[filled] else "the time allows"
    return Choice(name, f"{count_weights(name, vocabulary) / 1e6:.2g} million weights, the most that {limit}")


def choose_training(situation: Situation) -> Choices:
    """For a translator. The caller leaves out what the user gave, and what the model or the trainer cannot take."""
    choices = {} if situation.given_batch else _split_batch(situation)
    if not situation.is_fresh:
        return choices
    if situation.given_passes is None:
        reason = f"about {situation.passes:.0f} passes, which a corpus of this size repays"
        choices["max_steps"] = Choice(two_digits(situation.updates), reason)
    return choices | _optimization(situation) | _regularisers(situation)


def as_stored(choices: Choices) -> dict[str, Any]:
    return {name: choice._asdict() for name, choice in choices.items()}


def from_stored(stored: Mapping[str, Any]) -> Choices:
    return {name: Choice(**choice) for name, choice in stored.items()}


def describe(choices: Choices) -> str:
    width = max(len(f"{name} {choice.value}") for name, choice in choices.items())
    lines = (f"  {f'{name} {value}':<{width}}  {reason}" for name, (value, reason) in choices.items())
    return "\n".join(["Chosen for this corpus and budget:", *lines])


def _batch(run_tokens: float) -> int:
    """The root of the run's tokens, as a power of two."""
    return 2 ** int(np.clip(round(math.log2(run_tokens) / 2), 8, 15))


def _split_batch(situation: Situation) -> Choices:
    each = situation.batch / situation.device.processes
    steps = situation.given.get("gradient_accumulation_steps") or math.ceil(each / _MOST_TOKENS_PER_DEVICE)
    size = int(np.clip(each / steps, 256, _MOST_TOKENS_PER_DEVICE))
    choices = {"max_tokens": Choice(size, "the batch grows with the run's length")}
    if steps > 1:
        choices["gradient_accumulation_steps"] = Choice(steps, f"for updates of {situation.batch:,.0f} tokens")
    return choices


def _optimization(situation: Situation) -> Choices:
    optim = situation.given.get("optim", "muon")
    if not (optim in OPTIMIZERS or optim.startswith("adamw")):  # Ours share AdamW's scale. The rest do not.
        return {}
    # At the usual peak, this makes the weights forget within about two passes.
    decay = np.clip(80 * situation.batch / situation.tokens * min(situation.passes / 10, 1), 0.1, 1)
    choices = {
        "optim": Choice("muon", "it learns sooner than AdamW from scratch"),
        "initialization": Choice("lexical", "the model starts as a rough dictionary of the corpus"),
        "weight_decay": Choice(float(f"{decay:.1g}"), "more for a small corpus that is seen many times"),
        "label_smoothing_factor": Choice(0.1, "the usual one in translation"),
        "adam_beta2": Choice(0.98, "the usual one in translation"),
    }
    needs_slow_rise = PROFILES.get(optim, PROFILES["adam"]).needs_slow_rise
    if not (needs_slow_rise and situation.given.get("initialization") == "stock") and _is_rise_open(situation.given):
        choices["rise_fraction"] = Choice(0.1, "this start needs little warm-up")
    return choices


def _is_rise_open(given: Mapping[str, Any]) -> bool:
    has_rise = given.get("lr_scheduler_type", "triangular") in ("triangular", "sine")
    return has_rise and "rise_fraction" not in str(given.get("lr_scheduler_kwargs"))


def _regularisers(situation: Situation) -> Choices:
    """Consistency training halves the passes that a given time buys, and wins from about 25 on."""
    passes = situation.passes if situation.tokens < _LARGE_CORPUS else min(situation.passes, 10)
    reason = f"for about {situation.passes:,.{situation.passes < 10:d}f} passes"
    dropout = 0.1 if passes <= 60 else 0.2
    if passes <= 2.5 and not situation.given.get("consistency_weight"):
        dropout = 0.0
    choices = {"dropout": Choice(dropout, reason)}
    if passes > 10:
        choices["subword_dropout"] = Choice(0.1, reason)
    if passes > 25 and situation.given.get("dropout") != 0:
        choices["consistency_weight"] = Choice(1.0, reason)
    return choices
