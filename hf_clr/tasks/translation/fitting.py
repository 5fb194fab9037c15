"""Fit a pretrained model into the device's memory, or say what would make it fit."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from transformers import PreTrainedModel

from ...auto.facts import Device, Network
from ...auto.model_size import LORA_RANK, choose_lora_rank, fewest_shards
from ...auto.plan import Choice
from ...auto.workload import EFFICIENT_BATCH, SMALLEST_BATCH
from ...errors import UsageError
from ...models.adapters import widen_tables, wrap_in_lora
from ...models.fake_batches import Pass
from ...models.kinds import max_positions
from ...models.pretrained import outline, stored_type
from ...trainer.arguments import CLRArgumentsMixin
from ...trainer.counting import Rows, counted, has_plenty_of_room, pass_of, weighed
from ...trainer.measuring import measure_device, measure_network

logger = logging.getLogger(__name__)

# The weights are loaded before the corpus is read, so their precision is chosen for rows of this length.
_USUAL_LENGTH = 128


@dataclass(frozen=True)
class Fit:
    """The form in which a model is trained.

    Attributes:
        name: The model's.
        rank: That of its adapters, or None to train all its weights.
        dtype: The type that its matrices are held in. Only frozen ones are in half precision.
        choice: The rank with its reason, if it was not given.
    """

    name: str
    rank: int | None = None
    dtype: torch.dtype = torch.float32
    choice: Choice | None = None

    def outline(self, has_new_tokens: bool = False) -> PreTrainedModel:
        """Return the model as it will be trained, on the meta device."""
        model = outline(self.name, self.dtype)
        if not self.rank:
            return model
        if has_new_tokens:
            widen_tables(model)
        with torch.device("meta"):
            return wrap_in_lora(model, self.rank, [0] if has_new_tokens else ())


def choose_fit(name: str, args: CLRArgumentsMixin, rank: int | None, is_automatic: bool) -> Fit:
    """Choose from the model's config alone, and refuse a model that cannot fit. Only `is_automatic` may add LoRA."""
    device = measure_device(args)
    is_mixed = args.mixed_precision != "no" or (is_automatic and device.has_bf16)

    def measure(fit: Fit, may_refuse: bool = False) -> Network:
        return _measure(fit, args, device, is_mixed, may_refuse)

    def too_large(fit: Fit, network: Network) -> Network | None:
        """Describe the model if even the smallest batch's tensors are more than the memory."""
        if network.fits(device, EFFICIENT_BATCH, checkpoints=True):
            return None
        network = measure(fit, may_refuse=True)
        least = network.tensors.peak(SMALLEST_BATCH, checkpoints=True, accumulates=False, shards=device.shards)
        return network if least > device.memory else None

    whole = Fit(name)
    choice = None
    if not rank:
        network = measure(whole)
        if is_automatic:
            choice = choose_lora_rank(network, device)
        elif refused := too_large(whole, network):
            adapted = measure(Fit(name, LORA_RANK, torch.bfloat16), may_refuse=True)
            raise UsageError(_refusal_of_whole(name, refused, adapted, device))
        if not choice:
            return whole

    fit = Fit(name, rank or LORA_RANK, stored_type(name), choice)
    network = measure(fit)
    is_rounded = fit.dtype == torch.float32 and not network.fits(device, EFFICIENT_BATCH, checkpoints=True)
    if is_rounded:
        fit = replace(fit, dtype=torch.bfloat16)
        network = measure(fit)
    if refused := too_large(fit, network):
        raise UsageError(_refusal_with_lora(name, refused, device))
    if is_rounded:
        logger.info("The frozen weights are rounded to bf16, since in float32 they would leave too little memory.")
    return fit


def require_room_for_batch(
    name: str, model: PreTrainedModel, args: CLRArgumentsMixin, read_rows: Callable[[], tuple[Rows, int]]
) -> None:
    """Refuse a batch size that cannot fit. `read_rows` gives a sample of the training rows, and their full count."""
    device = measure_device(args)
    network = measure_network(model)
    most_tokens = args.max_tokens or args.per_device_train_batch_size * 2 * max_positions(model.config)
    if has_plenty_of_room(network, device, most_tokens):
        return
    sample, rows = read_rows()
    how = pass_of(sample, args, can_chunk=not network.held_logits)
    tokens = min(args.max_tokens or args.per_device_train_batch_size * how.length, rows * how.length)
    checkpoints = bool(args.activation_checkpointing)
    network = counted(network, model, args, how, [tokens], checkpoints)
    needed = network.tensors.peak(tokens, checkpoints, args.gradient_accumulation_steps > 1, device.shards)
    if needed <= device.memory:
        return

    network = counted(network, model, args, how, [min(SMALLEST_BATCH, tokens), tokens], checkpoints=True)
    smaller = tokens
    while smaller > SMALLEST_BATCH and not network.fits(device, smaller, checkpoints=True):
        smaller //= 2
    flags = [] if checkpoints else ["--activation_checkpointing"]
    if smaller < tokens:
        steps = args.gradient_accumulation_steps * round(tokens / smaller)
        flags += [f"--max_tokens {smaller}", f"--gradient_accumulation_steps {steps}"]
    remedy = f"Give {' '.join(flags)}." if flags else "Leave out the longest pairs."
    raise UsageError(f"A batch of {tokens:,} tokens through {name} {_shortfall(needed, device)}. {remedy}")


def _measure(fit: Fit, args: CLRArgumentsMixin, device: Device, is_mixed: bool, may_refuse: bool) -> Network:
    """Describe the model with checkpointing, and count its memory if that may run short."""
    model = fit.outline()
    network = measure_network(model)
    if has_plenty_of_room(network, device, EFFICIENT_BATCH):
        return network
    network = weighed(network, model, args)
    tensors = network.tensors
    has_no_room = (tensors.weights + tensors.gradients + tensors.optimizer) / device.shards > device.memory
    # So large a model is slow to count. But a refusal needs the count, to say how many accelerators would do.
    if has_no_room and not (may_refuse and device.is_accelerator):
        return network
    sizes = [SMALLEST_BATCH, EFFICIENT_BATCH] if may_refuse else [EFFICIENT_BATCH]
    how = Pass(min(_USUAL_LENGTH, max_positions(model.config)), is_mixed=is_mixed)
    return counted(network, model, args, how, sizes, checkpoints=True)


def _refusal_of_whole(name: str, whole: Network, adapted: Network, device: Device) -> str:
    remedies = []
    if adapted.fits(device, SMALLEST_BATCH, checkpoints=True):
        remedies.append(f"Give --lora_rank {LORA_RANK}.")
    elif advice := _how_to_shard(adapted, device):
        remedies.append(f"With --lora_rank {LORA_RANK}, {advice}.")
    else:
        return _refusal_with_lora(name, adapted, device)
    if advice := _how_to_shard(whole, device):
        remedies.append(f"To train all its weights, {advice}.")
    needed = whole.memory(device, SMALLEST_BATCH, checkpoints=True)
    return f"Training all of {name} {_shortfall(needed, device)}. {' '.join(remedies)}"


def _refusal_with_lora(name: str, network: Network, device: Device) -> str:
    needed = network.memory(device, SMALLEST_BATCH, checkpoints=True)
    billions = network.weights / 1e9
    problem = f"{name} has {billions:,.1f} billion weights, and even with LoRA it {_shortfall(needed, device)}"
    if advice := _how_to_shard(network, device):
        return f"{problem}. To make it fit, {advice}."
    return f"{problem}, which takes a model of up to about {billions * device.memory / needed:.2g} billion."


def _shortfall(needed: float, device: Device) -> str:
    return f"needs about {needed / 1e9:,.1f} GB, and this device has {device.memory / 1e9:,.1f} GB"


def _how_to_shard(network: Network, device: Device) -> str | None:
    shards = fewest_shards(network, device)
    if not shards:
        return None
    launch = f"accelerate launch --config_file recipes/accelerate/fsdp.yaml --num_processes {shards}"
    return f"shard it over {shards} such devices with `{launch}`"
