"""Count a model's memory in training, for the batches that a run may take. Where memory is plentiful, count nothing."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn
from transformers import GradientCheckpointingLayer, PreTrainedModel

from ..auto.facts import Device, Facts, Needs, Network
from ..auto.footprint import BatchPeak
from ..auto.table import make_plan, workload_of
from ..auto.techniques.batch_size import largest_batch
from ..auto.workload import SMALLEST_BATCH
from ..errors import first_line
from ..models.fake_batches import Pass, count_batch
from ..models.half_weights import HALF_TYPES
from ..models.packing import IGNORED_LABEL
from .arguments import CLRArgumentsMixin

logger = logging.getLogger(__name__)

# A run is counted unless this many times its rough estimate would fit.
_MARGIN_OF_THE_ESTIMATE = 3
# Each batch that is counted has this many times the tokens of the last.
_SIZE_STEP = 4
# The bytes of state for each trained weight, by a part of the optimizer's name. Any other counts as AdamW.
_STATE_BYTES = {"sgd": 0, "adafactor": 0, "4bit": 1, "8bit": 2, "lion": 4}
_ADAMW_STATE_BYTES = 8
# A half-precision weight that is trained has a remainder and, during a step, float32 twins of itself and its gradient.
_TWIN_BYTES = 10
# Beside a batch's tensors lie the allocator's gaps and the kernels' workspaces: this share of its bytes and so many
# more, but at most as much again. Both are fitted to a CPU, on `benchmarks.models.memory`.
_GAP_SHARE = 0.2
_WORKSPACE_BYTES = 330e6

Rows = Sequence[Mapping[str, Any]]


def with_counted_memory(
    facts: Facts, model: Callable[[], PreTrainedModel], args: CLRArgumentsMixin, sample: Rows
) -> Facts:
    """Return the facts with the network's footprint. `model` gives the model as it will be trained, if it is needed."""
    tokens = largest_batch(workload_of(facts))
    if has_plenty_of_room(facts.network, facts.device, tokens):
        return facts
    is_chunked = facts.meet(Needs.STOCK_LOSS) and not facts.network.held_logits
    how = pass_of(sample, args, is_chunked, will_mix="bf16" in make_plan(facts).choices)
    count = partial(counted, model=model(), args=args, how=how, sizes=list(_sizes_up_to(tokens)))
    network = count(facts.network, checkpoints=bool(args.activation_checkpointing))
    if not (args.activation_checkpointing or network.fits(facts.device, tokens, checkpoints=False)):
        network = count(network, checkpoints=True)
    return replace(facts, network=network)


def has_plenty_of_room(network: Network, device: Device, tokens: float) -> bool:
    """Return whether batches of so many tokens fit, however far out the rough estimate is."""
    return _MARGIN_OF_THE_ESTIMATE * network.memory(device, tokens, checkpoints=False) <= device.memory


def pass_of(sample: Rows, args: CLRArgumentsMixin, can_chunk: bool, will_mix: bool = False) -> Pass:
    """Describe the costliest batch of these rows, which is one of the longest."""
    labels = [np.asarray(row["labels"]) for row in sample if len(row["labels"])]
    has_prompts = all(own[0] == IGNORED_LABEL for own in labels)
    return Pass(
        length=max(len(row[side]) for row in sample for side in ("input_ids", "labels")),
        target_share=max(float(np.mean(own != IGNORED_LABEL)) for own in labels) if has_prompts else 1.0,
        is_chunked=can_chunk and args.fast_path and not args.torch_compile,
        is_mixed=will_mix or args.mixed_precision != "no",
    )


def weighed(network: Network, model: PreTrainedModel, args: CLRArgumentsMixin) -> Network:
    """Return the network with the true bytes of its weights, gradients and optimizer. Its batches stay as they were."""
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    state_bytes = next((size for name, size in _STATE_BYTES.items() if name in args.optimizer_name), _ADAMW_STATE_BYTES)
    twins = _TWIN_BYTES * sum(weight.numel() for weight in trained if weight.dtype in HALF_TYPES)
    footprint = replace(
        network.tensors,
        weights=sum(tensor.nbytes for tensor in [*model.parameters(), *model.buffers()]),
        gradients=sum(weight.nbytes for weight in trained),
        optimizer=state_bytes * sum(weight.numel() for weight in trained) + twins,
        gathered=_gathered_bytes(model),
    )
    return replace(network, footprint=footprint)


def counted(
    network: Network,
    model: PreTrainedModel,
    args: CLRArgumentsMixin,
    how: Pass,
    sizes: Sequence[float],
    checkpoints: bool,
) -> Network:
    """Return the network with a footprint that is counted on batches of these sizes.

    Args:
        network: The model's description.
        model: The model, with any adapters. It may be on the meta device.
        args: They name the optimizer.
        how: How a batch is run.
        sizes: The batches' tokens. One that has too few for a row has one row.
        checkpoints: Whether the batches are checkpointed. The figures for the other way stay as they were.
    """
    footprint = weighed(network, model, args).tensors
    row_counts = sorted({max(int(size // how.length), 1) for size in sizes})
    is_checkpointed = checkpoints and model.supports_gradient_checkpointing
    try:
        counts = [BatchPeak(rows * how.length, *count_batch(model, rows, how, is_checkpointed)) for rows in row_counts]
    except Exception as error:  # A model's code may need real values, and can fail in any way without them.
        logger.info("The memory of a batch is estimated, since it cannot be counted: %s.", first_line(error))
    else:
        peaks = [_with_gaps(count, footprint.gradients) for count in counts]
        footprint = replace(footprint, checkpointed=peaks) if checkpoints else replace(footprint, plain=peaks)
    return replace(network, footprint=footprint)


def _with_gaps(count: BatchPeak, gradients: float) -> BatchPeak:
    batch = max(count.accumulating - gradients, 0)
    gaps = min(_GAP_SHARE * batch + _WORKSPACE_BYTES, batch)
    return BatchPeak(count.tokens, count.alone + gaps, count.accumulating + gaps)


def _sizes_up_to(tokens: float) -> Iterator[float]:
    size = SMALLEST_BATCH
    while size < tokens:
        yield size
        size *= _SIZE_STEP
    yield tokens


def _gathered_bytes(model: nn.Module) -> int:
    """FSDP has whole the weights outside the layers, those of one layer and those of the next, with their gradients."""

    def size(module: nn.Module) -> int:
        return sum(weight.nbytes * (2 if weight.requires_grad else 1) for weight in module.parameters())

    layers = [size(module) for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    return size(model) - sum(layers) + 2 * max(layers, default=0)
