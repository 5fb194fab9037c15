"""Weights that are spread over the processes. Under FSDP2 each process has a plain part of each weight."""

from torch import Tensor, nn
from torch.optim import SGD
from transformers import Trainer


def is_sharded(trainer: Trainer) -> bool:
    is_planned = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled or trainer.args.parallelism_config is not None
    return is_planned or is_sharded_on_loading(trainer)


def is_sharded_on_loading(trainer: Trainer) -> bool:
    """By `from_pretrained(distributed_config=...)`. Trainer cannot checkpoint such a model's optimizer."""
    return getattr(trainer, "is_distributed_loading_by_transformers", False)


def uses_fsdp2(trainer: Trainer) -> bool:
    """And nothing else, so that each process has batches of its own."""
    if is_sharded_on_loading(trainer):
        return trainer.model.config.distributed_config.dp_size == trainer.args.world_size
    plugin = getattr(trainer.accelerator.state, "fsdp_plugin", None)
    is_second = trainer.is_fsdp_enabled and getattr(plugin, "fsdp_version", 1) == 2
    return is_second and trainer.args.parallelism_config is None


def is_sharded_otherwise(trainer: Trainer) -> bool:
    """By FSDP1, DeepSpeed or tensor parallelism."""
    return is_sharded(trainer) and not uses_fsdp2(trainer)


def shard(trainer: Trainer) -> None:
    """Do now what `train()` would, since it replaces every weight and cannot be undone."""
    if not any(hasattr(module, "reshard") for module in trainer.model.modules()):
        # accelerate takes a model only with an optimizer, which it points at the new weights.
        trainer.accelerator.prepare(trainer.model, trainer.optimizer or SGD(trainer.model.parameters()))


def own_parts(model: nn.Module) -> list[Tensor]:
    """This process's part of each trained weight. A forward pass with no backward pass leaves some of them whole."""
    for module in model.modules():
        if hasattr(module, "reshard"):
            module.reshard()  # type: ignore[operator]
    return [local(weight) for weight in model.parameters() if weight.requires_grad]


def local(tensor: Tensor) -> Tensor:
    return tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor  # type: ignore[attr-defined]


def keep_optimizer_fresh(trainer: Trainer) -> None:
    """To save or load a sharded optimizer that has no state yet, torch takes a step, which Adam would count."""
    if trainer.is_fsdp_enabled and trainer.state.global_step == 0:
        trainer.optimizer.state.clear()
