"""What a run needs of FSDP's settings, checked before any work."""

from dataclasses import replace
from typing import TypeVar

import torch
from accelerate import DistributedType, FullyShardedDataParallelPlugin

from ..config.recipes import TRANSLATION
from ..errors import UsageError, first_line
from ..trainer.arguments import CLRArgumentsMixin

LAUNCH_ADVICE = "start it with `accelerate launch --config_file recipes/accelerate/fsdp.yaml`"

Arguments = TypeVar("Arguments", bound=CLRArgumentsMixin)


def for_sharding(args: Arguments, task: str) -> Arguments:
    """Refuse what a sharded run cannot do, and return the arguments that it trains with."""
    if task != TRANSLATION:
        raise UsageError("Only translation models are trained under FSDP. Use DDP.")
    if args.use_cpu and torch.accelerator.is_available():
        raise UsageError("FSDP shards on this machine's accelerators, so use_cpu cannot apply.")
    if args.weight_averaging != "none":
        raise UsageError("Weight averaging needs whole weights, so it does not run under FSDP.")
    if args.save_only_model and args.load_best_model_at_end:
        raise UsageError("Under FSDP, load_best_model_at_end needs whole checkpoints. Leave out save_only_model.")
    _require_usable_plugin(args)
    if args.distributed_state.distributed_type == DistributedType.NO:
        raise UsageError(f"FSDP needs several processes: {LAUNCH_ADVICE}.")

    # Else each process would hold whole gradients from one batch of an update to the next.
    config = args.accelerator_config
    accumulation = {"sync_each_batch": True} | (config.gradient_accumulation_kwargs or {})
    return args.with_values(accelerator_config=replace(config, gradient_accumulation_kwargs=accumulation))


def _require_usable_plugin(args: CLRArgumentsMixin) -> None:
    try:
        plugin = FullyShardedDataParallelPlugin(**args.fsdp_plugin_args or {})
    except (ValueError, RuntimeError) as error:
        raise UsageError(f"Cannot use these FSDP settings: {first_line(error)}.") from error
    # Each setting's name, its value, and the value that it must have.
    settings = [
        ("fsdp_version", plugin.fsdp_version, 2),
        # The other kind of checkpoint is no model, and is loaded by an unsafe pickle.
        ("fsdp_state_dict_type", plugin.state_dict_type.name, "FULL_STATE_DICT"),
        # It leaves all processes but one with no weights, and each checks the model as it adds tokens and adapters.
        ("fsdp_cpu_ram_efficient_loading", bool(plugin.cpu_ram_efficient_loading), False),
        # It draws dropout's masks anew for the backward pass. The `activation_checkpointing` argument does not.
        ("fsdp_activation_checkpointing", bool(plugin.activation_checkpointing), False),
    ]
    if wrong := [f"{name}: {needed}" for name, value, needed in settings if value != needed]:
        raise UsageError(
            f"A sharded run needs {', '.join(wrong)} in accelerate's config. Set that, or {LAUNCH_ADVICE}."
        )
