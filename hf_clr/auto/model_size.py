"""The choices that come before there is a model: the vocabulary and the shape from scratch, and LoRA in fine-tuning.

Only `hf-clr train` makes these, since a script brings its model. `benchmarks.auto.trials` has their trials.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..models.shapes import count_weights
from .curves import power_law
from .facts import Device, Facts, Network
from .plan import Choice, to_two_digits
from .workload import EFFICIENT_BATCH, Workload

# The vocabulary is this factor times the corpus's characters to this power. Too few pieces lose, as too many do.
_VOCABULARY_FACTOR = 14
_VOCABULARY_POWER = 0.4
_VOCABULARY_RANGE = (300, 32_000)

# The weights of the layers that a corpus can fill, by its estimated tokens. A larger model would only overfit sooner.
_FILLED_WEIGHTS = {
    1e5: count_weights("tiny", vocab_size=0),
    4.5e5: count_weights("small", vocab_size=0),
    4e6: count_weights("iwslt", vocab_size=0),
    2e7: count_weights("base", vocab_size=0),
}
# Where time is short, the model is made small enough to get this many epochs.
_FEWEST_EPOCHS = 8
# Both sides' characters, for each token of a pair's longer side.
_CHARACTERS_PER_TOKEN = 8

# Without it, a rounding error could keep a corpus from a shape that it just fills.
_ROUNDING_ROOM = 1.001

# Each shape has up to about a fifth more weights than the one before. A name gives the layers, width and feed-forward.
LADDER = (
    *("tiny", "3x128x640", "3x128x768", "3x160x576", "3x160x768", "3x192x640", "3x192x832", "3x224x768", "3x224x1024"),
    *("small", "3x256x1280", "4x256x1024", "4x256x1280", "4x320x1024", "4x320x1280", "5x320x1152", "5x320x1536"),
    *("5x384x1280", "6x384x1216", "6x384x1536", "6x448x1344", "iwslt", "6x512x1536", "base"),
)

LORA_RANK = 16
_MOST_SHARDS = 64


def choose_vocabulary(characters: int) -> Choice:
    """Choose `vocab_size` for a corpus with so many characters on both sides.

    >>> [choose_vocabulary(characters).value for characters in (260_000, 3_800_000, 1_300_000_000)]
    [2100, 6000, 32000]
    """
    size = to_two_digits(np.clip(_VOCABULARY_FACTOR * characters**_VOCABULARY_POWER, *_VOCABULARY_RANGE))
    return Choice(size, f"so that each piece is seen often in {characters:,} characters")


def choose_shape(pairs: int, characters: int, vocab_size: int, device: Device, given: Mapping[str, Any]) -> Choice:
    """Choose the largest `architecture` that the corpus fills, and for which there is time to make enough epochs."""
    estimated_tokens = characters / _CHARACTERS_PER_TOKEN
    filled = power_law(estimated_tokens, _FILLED_WEIGHTS) * _ROUNDING_ROOM
    candidates = [name for name in LADDER if count_weights(name, vocab_size=0) <= filled]
    for name in reversed(candidates):
        network = Network.of_shape(name, vocab_size)
        if Workload(Facts(pairs, estimated_tokens, network, device, given)).affordable_epochs >= _FEWEST_EPOCHS:
            break
    lacking = "data" if name == candidates[-1] else "time"
    return Choice(name, f"{network.weights / 1e6:.2g} million weights; a larger model needs more {lacking}")


def choose_lora_rank(network: Network, device: Device) -> Choice | None:
    """Choose LoRA only where training all the weights does not fit in memory."""
    if network.fits(device, EFFICIENT_BATCH, checkpoints=True):
        return None
    return Choice(LORA_RANK, f"training all weights does not fit in {device.memory / 1e9:.0f} GB")


def with_adapters(network: Network, rank: int) -> Network:
    """Describe the model with LoRA adapters of this rank, which add two thin matrices to each of its own."""
    return replace(network, trained=2 * rank * network.weights // network.width, footprint=None)


def fewest_shards(network: Network, device: Device) -> int | None:
    """Return over how many such devices the model must be sharded to fit, or None if no usual number would do."""
    if not device.is_accelerator:  # Its processes would share the one memory.
        return None
    for shards in range(2, _MOST_SHARDS + 1):
        if network.fits(replace(device, processes=shards, shards=shards), EFFICIENT_BATCH, checkpoints=True):
            return shards
    return None
