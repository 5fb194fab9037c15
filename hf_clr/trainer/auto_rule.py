"""Choose a recipe from a corpus's size, a budget and a device. Nothing here reads, times or trains.

The trials behind the constants are in `benchmarks/auto/`.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._upstream import CHECKPOINTING
from ..optim.table import PROFILES, has_adamw_scale
from ..range_test.estimate import fine_tuning_peak
from .situation import Device, Network, Situation

# A corpus of fewer tokens than this does not fill the next shape.
_SHAPES = {"tiny": 2e5, "small": 2e6, "iwslt": 2e7, "base": math.inf}
_FEWEST_PASSES_FOR_A_SHAPE = 5
_CHARACTERS_PER_PAIR_TOKEN = 8
# One batch's tokens. Below the second, checkpointing costs less than splitting. A CPU gains nothing past the third.
_FEWEST_TOKENS, _EFFICIENT_TOKENS, _MOST_CPU_TOKENS = 256, 1024, 4096
# A CPU compiles a bf16 kernel for each shape of batch, which a run of fewer operations does not repay.
_FEWEST_OPERATIONS_FOR_BF16 = 1e12
_LORA_RANK = 16
_RATE_SETTINGS = {"learning_rate", "base_lr", "auto_find_lr"}
# At the rate that suits its weights, a smaller corpus is memorised.
_TOKENS_FOR_THE_WHOLE_RATE = 3e6
# The search's 100 updates and its readings are then at most a fifth of the run, even on a device slower than its kind.
_FEWEST_UPDATES_FOR_A_SEARCH = 1500
# It has not been tried on a larger corpus.
_MOST_TOKENS_FOR_JOINING = 2e5
# A run within both of these is brief: it cannot overfit, and all that counts is how soon it learns.
_BRIEF_PASSES, _BRIEF_UPDATES = 2.5, 1500
# These suit no longer run, and no other optimizer or schedule.
FOR_A_BRIEF_RUN = frozenset({"hold_fraction", "optim_args"})
_WIDEST_FOR_THREE_STEPS = 128
_SETTINGS_THAT_RULE_OUT_A_HOLD = {"rise_fraction", "step_size", "step_size_epochs", "num_cycles", "lr_scheduler_kwargs"}


class Choice(NamedTuple):
    value: Any
    reason: str


Choices = dict[str, Choice]


def two_digits(count: float) -> int:
    return max(int(float(f"{count:.2g}")), 1)


def choose_vocabulary(characters: int) -> Choice:
    """`characters` are those of both sides. Too few pieces lose, as too many do.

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
        network = Network.of_shape(name, vocabulary)
        passes = Situation(pairs, tokens, network, device, given).plain_passes
        if "max_minutes" not in given or passes >= _FEWEST_PASSES_FOR_A_SHAPE:
            break
    limit = "data" if name == shapes[filled] else "time"
    return Choice(name, f"{network.weights / 1e6:.2g} million weights: a larger model needs more {limit}")


def choose_adapters(network: Network, device: Device) -> Choices:
    """LoRA, where the whole model cannot be trained."""
    if network.fits(device, _EFFICIENT_TOKENS, checkpoints=True):
        return {}
    return {"lora_rank": Choice(_LORA_RANK, f"training all weights does not fit in {device.memory / 1e9:.0f} GB")}


def with_adapters(network: Network, rank: int) -> Network:
    return replace(network, trained=2 * rank * network.weights // network.width)


def least_memory(network: Network, device: Device) -> float:
    """The bytes that training takes, with every saving."""
    return with_adapters(network, _LORA_RANK).memory(device, _FEWEST_TOKENS, checkpoints=True)


def choose_training(situation: Situation) -> Choices:
    """For a translator. The caller leaves out what the user gave, and what the model or the trainer cannot take."""
    choices, network = _batching(situation) | _precision(situation), situation.network
    if network.is_fresh:
        return choices | _length(situation) | _optimization(situation) | _regularisers(situation)
    if network.usual_weight:
        return choices | _length(situation) | _fine_tuning(situation, network.usual_weight)
    return choices


def as_stored(choices: Choices) -> dict[str, Any]:
    return {name: choice._asdict() for name, choice in choices.items()}


def from_stored(stored: Mapping[str, Any]) -> Choices:
    return {name: Choice(**choice) for name, choice in stored.items()}


def describe(choices: Choices) -> str:
    width = max(len(f"{name} {choice.value}") for name, choice in choices.items())
    lines = (f"  {f'{name} {value}':<{width}}  {reason}" for name, (value, reason) in choices.items())
    return "\n".join(["Chosen for this corpus and budget:", *lines])


def _batching(situation: Situation) -> Choices:
    """An update's tokens, in as few batches as the memory allows."""
    network, device, given = situation.network, situation.device, situation.given
    steps = given.get("gradient_accumulation_steps")
    size = situation.batch / device.processes / (steps or 1)
    least = size if situation.given_batch else min(size, _EFFICIENT_TOKENS)
    asked = given.get(CHECKPOINTING, given.get("gradient_checkpointing"))
    checkpoints = not network.fits(device, least, checkpoints=False) if asked is None else asked
    choices = {CHECKPOINTING: Choice(True, "a batch does not fit otherwise")} if checkpoints and not asked else {}
    if situation.given_batch:
        return choices
    most, parts = math.inf if device.is_accelerator else _MOST_CPU_TOKENS, 1
    while size > _FEWEST_TOKENS and (size > most or not network.fits(device, size, checkpoints)):
        size, parts = size / 2, parts * 2
    choices["max_tokens"] = Choice(max(int(size), _FEWEST_TOKENS), "the batch grows with the run's length")
    if parts > 1:
        choices["gradient_accumulation_steps"] = Choice(parts, f"for updates of {situation.batch:,.0f} tokens")
    return choices


def _precision(situation: Situation) -> Choices:
    device, choices = situation.device, {}
    is_repaid = device.is_accelerator or situation.operations >= _FEWEST_OPERATIONS_FOR_BF16
    if device.has_bf16 and is_repaid and not situation.given.keys() & {"fp16", "mixed_precision"}:
        choices["bf16"] = Choice(True, "this device has it natively")
    if device.has_tf32:
        choices["tf32"] = Choice(True, "for the products that stay in float32")
    return choices


def _length(situation: Situation) -> Choices:
    reason = f"about {situation.repaid_passes:.0f} passes, which a corpus of this size repays"
    if situation.given_passes is None:
        return {"max_steps": Choice(two_digits(situation.updates), reason)}
    if "max_minutes" in situation.given and not situation.network.is_fresh:
        return {"max_epochs": Choice(situation.repaid_passes, "more would overfit a corpus of this size")}
    return {}


def _fine_tuning(situation: Situation, usual_weight: float) -> Choices:
    given, network = situation.given, situation.network
    choices: Choices = {}  # With smoothing, the validation loss could not be compared with the starting model's.
    if _is_rise_open(given):
        choices["rise_fraction"] = Choice(0.1, "a trained model needs little warm-up")
    is_open = has_adamw_scale(given.get("optim", "adamw")) and not given.keys() & _RATE_SETTINGS
    if is_open and situation.updates < _FEWEST_UPDATES_FOR_A_SEARCH:
        rate = fine_tuning_peak(usual_weight, network.width, network.trained / network.weights)
        if not situation.has_new_language:
            rate *= np.clip((situation.tokens / _TOKENS_FOR_THE_WHOLE_RATE) ** (1 / 3), 0.25, 1)
        reason = f"for these weights and this corpus: about {situation.updates:,.0f} updates do not repay a search"
        choices["learning_rate"] = Choice(float(f"{rate:.2g}"), reason)
    return choices


def _optimization(situation: Situation) -> Choices:
    optim = situation.given.get("optim", "muon")
    if not has_adamw_scale(optim):
        return {}
    # At the usual peak, this makes the weights forget within about two passes.
    decay = np.clip(80 * situation.batch / situation.tokens * min(situation.passes / 10, 1), 0.1, 1)
    choices = {
        "optim": Choice("muon", "this optimizer learns sooner than AdamW from scratch"),
        "initialization": Choice("lexical", "the model starts as a rough dictionary of the corpus"),
        "weight_decay": Choice(float(f"{decay:.1g}"), "it grows with the passes over a small corpus"),
        "label_smoothing_factor": Choice(0.1, "the usual one in translation"),
        "adam_beta2": Choice(0.98, "the usual one in translation"),
    }
    needs_slow_rise = PROFILES.get(optim, PROFILES["adam"]).needs_slow_rise
    if not (needs_slow_rise and situation.given.get("initialization") == "stock") and _is_rise_open(situation.given):
        choices["rise_fraction"] = Choice(0.1, "the rate can rise quickly from this initialization")
    return choices | (_haste(situation) if optim == "muon" else {})


def _haste(situation: Situation) -> Choices:
    if situation.passes > _BRIEF_PASSES or situation.updates > _BRIEF_UPDATES:
        return {}
    steps = ",ns_steps=3" if situation.network.width <= _WIDEST_FOR_THREE_STEPS else ""
    choices = {"optim_args": Choice(f"momentum=0.9{steps}", "Muon then learns sooner in a brief run")}
    if _is_rise_open(situation.given) and not any(map(situation.given.get, _SETTINGS_THAT_RULE_OUT_A_HOLD)):
        choices["hold_fraction"] = Choice(0.35, "a brief run gains from more time at the peak")
    return choices


def _is_rise_open(given: Mapping[str, Any]) -> bool:
    has_rise = given.get("lr_scheduler_type", "triangular") in ("triangular", "sine")
    return has_rise and "rise_fraction" not in str(given.get("lr_scheduler_kwargs"))


def _regularisers(situation: Situation) -> Choices:
    passes = min(situation.passes, 6) if situation.is_large else situation.passes
    reason = f"for about {situation.passes:,.{situation.passes < 10:d}f} passes over the corpus"
    dropout = 0.1 if passes <= 60 else 0.2
    if passes <= _BRIEF_PASSES and not situation.given.get("consistency_weight"):
        dropout = 0.0
    choices = {"dropout": Choice(dropout, reason)}
    if passes > 6:
        choices["subword_dropout"] = Choice(0.1, "splitting words at random delays overfitting")
    if passes > 6 and situation.tokens < _MOST_TOKENS_FOR_JOINING:
        choices["joined_share"] = Choice(0.4, "so that it does not stop early on longer sentences than its own")
    if situation.repays_consistency:
        choices["consistency_weight"] = Choice(1.0, "each batch is passed twice, and the two outputs must agree")
    if passes > 20 and (situation.has_consistency or "max_minutes" not in situation.given):
        choices["two_way_share"] = Choice(0.5, "the first half of the run also learns the reverse direction")
    return choices
