"""Weights that are spread over the processes. Under FSDP2 each process has some of the rows of each weight."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim import SGD
from torch.utils.hooks import RemovableHandle
from transformers import GradientCheckpointingLayer, Trainer, TrainingArguments

from ..errors import UsageError


def asks_for_fsdp(args: TrainingArguments) -> bool:
    """Return whether the arguments or the launcher ask for FSDP. This is known before there is a trainer."""
    return bool(args.fsdp) or os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"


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


def is_whole_or_sharded_by_us(trainer: Trainer) -> bool:
    """Return whether the trainer was given whole weights, which only `shard` may since have spread."""
    return not (is_sharded_otherwise(trainer) or is_sharded_on_loading(trainer))


def shard(trainer: Trainer) -> None:
    """Under FSDP2, do now what `train()` would, since it replaces every weight and cannot be undone."""
    if not uses_fsdp2(trainer):
        return
    model = trainer.model
    if not any(hasattr(module, "reshard") for module in model.modules()):
        _require_same_layers(trainer)
        plugin = trainer.accelerator.state.fsdp_plugin
        # Some models, such as Marian, do not name their layers for accelerate, and would be gathered all at once.
        layers = {type(module).__name__ for module in model.modules() if isinstance(module, GradientCheckpointingLayer)}
        if layers and not plugin.transformer_cls_names_to_wrap:
            plugin.transformer_cls_names_to_wrap = sorted(layers)
        with _hidden_tables(model):
            # accelerate takes a model only with an optimizer, which it points at the new weights.
            trainer.accelerator.prepare(model, trainer.optimizer or SGD(model.parameters()))
    reshard(model)


def _require_same_layers(trainer: Trainer) -> None:
    """Every process must skip the same layers. On a CPU, dropout draws from the same stream, so they would not."""
    config = getattr(trainer.model, "config", None)
    drops_layers = any(getattr(config, f"{half}_layerdrop", 0) for half in ("encoder", "decoder"))
    if drops_layers and trainer.args.device.type == "cpu":
        raise UsageError("A model with layer drop cannot be sharded on a CPU. Use DDP.")


@contextmanager
def _hidden_tables(model: nn.Module) -> Iterator[None]:
    """Keep accelerate from gathering the embeddings and the output layer apart from the model as a whole.

    It cannot do that for a table that is tied three ways, and the chunked loss reads the output layer's weight.
    """
    names = ("get_input_embeddings", "get_output_embeddings")
    vars(model).update(dict.fromkeys(names, lambda: None))
    try:
        yield
    finally:
        for name in names:
            delattr(model, name)


def reshard(model: nn.Module) -> None:
    """A forward pass with no backward pass leaves gathered copies in the place of some weights."""
    for module in model.modules():
        if hasattr(module, "reshard"):
            module.reshard()  # type: ignore[operator]


def plain_class(module: nn.Module) -> type:
    """Return the class that the module had before FSDP2 gave it one of its own."""
    return next(kind for kind in type(module).__mro__ if issubclass(kind, nn.Module) and not hasattr(kind, "reshard"))


def own_parts(model: nn.Module) -> list[Tensor]:
    """This process's part of each trained weight."""
    reshard(model)
    return [local(weight) for weight in model.parameters() if weight.requires_grad]


def whole_weights(model: nn.Module) -> Iterator[Tensor]:
    """Yield each weight in turn, gathered if it is sharded. Every process must read them all."""
    reshard(model)
    return map(whole, model.parameters())


def local(tensor: Tensor) -> Tensor:
    """This process's part of a tensor. Writing to it changes the tensor."""
    return tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor  # type: ignore[attr-defined]


def whole(tensor: Tensor) -> Tensor:
    """Gather a sharded tensor. Every process must ask for it."""
    return tensor.detach().full_tensor() if hasattr(tensor, "full_tensor") else tensor  # type: ignore[attr-defined]


def spread_like(values: Tensor, weight: Tensor) -> Tensor:
    """Shard a tensor that every process has whole, as this weight is sharded. Nothing is sent."""
    if not hasattr(weight, "device_mesh"):
        return values
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(values, weight.device_mesh, weight.placements, src_data_rank=None)  # type: ignore[attr-defined]


def own_rows(weight: Tensor, rows: Sequence[int]) -> list[int]:
    """Return where this process's part of a weight has any of these rows."""
    held = local(spread_like(torch.arange(len(weight)), weight)).cpu()
    return torch.isin(held, torch.tensor(rows)).nonzero().flatten().tolist()


def withhold_gradient(weight: Tensor, dimension: int, indices: Sequence[int]) -> RemovableHandle:
    """Give some rows or columns of a weight no gradient, until the handle is removed. The weight may be sharded."""
    own = own_rows(weight, indices) if dimension == 0 else indices
    places = torch.tensor(own, dtype=torch.long, device=weight.device)

    def clear(weight: Tensor) -> None:
        assert weight.grad is not None
        local(weight.grad).index_fill_(dimension, places, 0)

    return weight.register_post_accumulate_grad_hook(clear)


def keep_optimizer_fresh(trainer: Trainer) -> None:
    """To save or load a sharded optimizer that has no state yet, torch takes a step, which Adam would count."""
    if trainer.is_fsdp_enabled and trainer.state.global_step == 0:
        trainer.optimizer.state.clear()
