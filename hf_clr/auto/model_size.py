"""The choices that come before there is a model: the vocabulary and the shape from scratch, and LoRA in fine-tuning.

Only `hf-clr train` makes these, since a script brings its model. `benchmarks.auto.trials` has their trials.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .facts import Device, Facts, Network
from .plan import Choice, to_two_digits
from .workload import EFFICIENT_BATCH, SMALLEST_BATCH, Workload

# The vocabulary is this factor times the corpus's characters to this power. Too few pieces lose, as too many do.
_VOCABULARY_FACTOR = 14
_VOCABULARY_POWER = 0.4
_VOCABULARY_RANGE = (300, 32_000)

# Each shape is for a corpus of up to so many tokens, which is too few to fill the next.
_MOST_TOKENS = {"tiny": 2e5, "small": 2e6, "iwslt": 2e7, "base": math.inf}
_FEWEST_EPOCHS_FOR_A_SHAPE = 5
# Both sides' characters, for each token of a pair's longer side.
_CHARACTERS_PER_TOKEN = 8

_LORA_RANK = 16


def choose_vocabulary(characters: int) -> Choice:
    """Choose `vocab_size` for a corpus with so many characters on both sides.

    >>> [choose_vocabulary(characters).value for characters in (260_000, 3_800_000, 1_300_000_000)]
    [2100, 6000, 32000]
    """
    size = to_two_digits(np.clip(_VOCABULARY_FACTOR * characters**_VOCABULARY_POWER, *_VOCABULARY_RANGE))
    return Choice(size, f"so that each piece is seen often in {characters:,} characters")


def choose_shape(pairs: int, characters: int, vocab_size: int, device: Device, given: Mapping[str, Any]) -> Choice:
    """Choose the largest `architecture` that the corpus fills, and for which a deadline leaves enough epochs."""
    tokens = characters / _CHARACTERS_PER_TOKEN
    filled = next(name for name, most in _MOST_TOKENS.items() if tokens < most)
    candidates = [name for name, most in _MOST_TOKENS.items() if most <= _MOST_TOKENS[filled]]
    for name in reversed(candidates):
        network = Network.of_shape(name, vocab_size)
        workload = Workload(Facts(pairs, tokens, network, device, given))
        if not workload.has_deadline or workload.epochs >= _FEWEST_EPOCHS_FOR_A_SHAPE:
            break
    lacking = "data" if name == filled else "time"
    return Choice(name, f"{network.weights / 1e6:.2g} million weights; a larger model needs more {lacking}")


def choose_lora_rank(network: Network, device: Device) -> Choice | None:
    """Choose LoRA only where training all the weights does not fit in memory."""
    if network.fits(device, EFFICIENT_BATCH, checkpoints=True):
        return None
    return Choice(_LORA_RANK, f"training all weights does not fit in {device.memory / 1e9:.0f} GB")


def with_adapters(network: Network, rank: int) -> Network:
    """Describe the model with LoRA adapters of this rank, which add two thin matrices to each of its own."""
    return replace(network, trained=2 * rank * network.weights // network.width)


def least_memory(network: Network, device: Device) -> float:
    """Estimate the bytes that training takes with every saving: LoRA, checkpointing and the smallest batch."""
    return with_adapters(network, _LORA_RANK).memory(device, SMALLEST_BATCH, checkpoints=True)
