"""Give each update the workload's batch size, in as few batches as the memory allows."""

import math

from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import EFFICIENT_BATCH, SMALLEST_BATCH, Workload

# A CPU gains no speed from a batch of more tokens.
_LARGEST_CPU_BATCH = 4096


def largest_batch(workload: Workload) -> float:
    """Return the most tokens that one pass on one device may have to hold."""
    tokens = _tokens_of_a_batch(workload)
    if not workload.given_batch:
        tokens = min(max(tokens, SMALLEST_BATCH), _most_useful_tokens(workload))
    return tokens * workload.slowdown


def _most_useful_tokens(workload: Workload) -> float:
    return math.inf if workload.facts.device.is_accelerator else _LARGEST_CPU_BATCH


def _tokens_of_a_batch(workload: Workload) -> float:
    facts = workload.facts
    return workload.batch / facts.device.processes / facts.given.get("gradient_accumulation_steps", 1)


def _choose(workload: Workload) -> Choices:
    facts = workload.facts
    tokens = _tokens_of_a_batch(workload)
    choices = {}

    def fits(size: float, checkpoints: bool) -> bool:
        # R-Drop, which is what slows a run, takes as much more memory as time.
        return facts.network.fits(facts.device, size * workload.slowdown, checkpoints)

    checkpoints = facts.given.get("activation_checkpointing", facts.given.get("gradient_checkpointing"))
    if checkpoints is None:
        # Down to an efficient batch, splitting costs less time than checkpointing does.
        needed = tokens if workload.given_batch else min(tokens, EFFICIENT_BATCH)
        checkpoints = facts.meet(Needs.CHECKPOINTING) and not fits(needed, False)
        if checkpoints:
            choices["activation_checkpointing"] = Choice(True, "a batch does not fit in memory otherwise")
    if workload.given_batch:
        return choices

    largest = _most_useful_tokens(workload)
    tokens = max(tokens, SMALLEST_BATCH)
    parts = 1
    while tokens > SMALLEST_BATCH and (tokens > largest or not fits(tokens, checkpoints)):
        tokens /= 2
        parts *= 2
    choices["max_tokens"] = Choice(int(tokens), "the batch size, which is larger for a longer run")
    if parts > 1:
        choices["gradient_accumulation_steps"] = Choice(parts, f"so that an update has {workload.batch:,.0f} tokens")
    return choices


TECHNIQUE = Technique(
    settings=("max_tokens", "gradient_accumulation_steps", "activation_checkpointing"),
    needs=Needs.NOTHING,
    choose=_choose,
    trial="In a brief run on Multi30k, 1,024 tokens beat 2,048. On IWSLT14, 512 were slower and worse.",
    raised=("activation_checkpointing",),  # R-Drop may come on, and need more memory.
)
