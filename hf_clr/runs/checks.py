"""A recipe's training arguments, each tried by itself before any work.

A library's error counts as the user's mistake only here, where nothing but the user's setting can have caused it.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, TypeVar

import torch
import transformers
from accelerate.utils import DynamoBackend
from torch.utils.data import DataLoader
from transformers.integrations import INTEGRATION_TO_CALLBACK, get_available_reporting_integrations
from transformers.training_args import OptimizerNames, trainer_log_levels
from transformers.utils import is_liger_kernel_available

from ..config.declaring import Range
from ..config.values import pick
from ..errors import UsageError, first_line, require_extra, unknown_name
from ..runtime.devices import missing_precisions
from ..runtime.sharding import asks_for_fsdp
from ..trainer.arguments import CLRArgumentsMixin
from ..trainer.loaders import worker_options
from .recipe import Recipe
from .sharded_arguments import LAUNCH_ADVICE, for_sharding

_TRIAL_RATE = 1e-3
_TRIAL_UPDATES = 10**6
_LONGEST_MESSAGE = 600

Arguments = TypeVar("Arguments", bound=CLRArgumentsMixin)


def build_arguments(recipe: Recipe, kind: type[Arguments], **fallbacks: Any) -> Arguments:
    """Return a recipe's training arguments. `fallbacks` stand for what it leaves unset or off, and are not stored."""
    values = deepcopy(pick(recipe.values, kind))
    values |= {name: value for name, value in fallbacks.items() if not values.get(name)}
    # Without use_cpu, a launcher's processes on a machine with no accelerator would each think themselves alone.
    values.setdefault("use_cpu", not torch.accelerator.is_available())
    # The run does its own choosing and uploading.
    values |= {"output_dir": str(recipe.folder.path), "auto_recipe": False, "push_to_hub": False, "hub_token": None}
    device = torch.device("cpu") if values["use_cpu"] else torch.accelerator.current_accelerator(check_available=True)
    values |= {name: False for name in missing_precisions(device or torch.device("cpu")) if name not in recipe.given}
    if os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true" or values.get("deepspeed"):
        raise UsageError(f"hf-clr does not run under DeepSpeed. To shard a model, {LAUNCH_ADVICE}.")
    try:
        args = kind(**values)
    except (ValueError, TypeError, ImportError) as error:
        raise UsageError(f"{' '.join(str(error).split()).rstrip('.')[:_LONGEST_MESSAGE]}.") from error
    if asks_for_fsdp(args):
        args = for_sharding(args, recipe.task)
    _require_finite({"lr_scheduler_kwargs": args.lr_scheduler_kwargs})  # As a flag, it was text until now.
    _try_optimizer(args)
    _try_schedule(args)
    _try_loader(args)
    _try_compiler(args)
    _require_log_levels(args)
    _require_trackers(args.report_to)
    return args.with_values(named_by_user=set(recipe.given))


@contextmanager
def _trying(setting: str, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise UsageError(f"Cannot use {setting}: {first_line(error)}.") from error


def _require_finite(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if isinstance(value, float):
            Range().check(name, value)
        elif isinstance(value, dict):
            _require_finite(value)


def _try_optimizer(args: CLRArgumentsMixin) -> None:
    """The arguments have refused an unknown name. Of the known ones, only transformers' need other packages."""
    name = args.optimizer_name
    if name not in [stock.value for stock in OptimizerNames]:
        return
    try:
        transformers.Trainer.get_optimizer_cls_and_kwargs(args)
    except (ImportError, ValueError) as error:
        if isinstance(error, ImportError) or not args.optim_target_modules:  # Those are looked up in the model.
            raise UsageError(f"Cannot use optim {name}: {first_line(error)}.") from error


def _try_schedule(args: CLRArgumentsMixin) -> None:
    """Several stock schedules need `lr_scheduler_kwargs`, and each takes only its own."""
    name = args.schedule_name
    if name in [stock.value for stock in transformers.SchedulerType]:
        optimizer = torch.optim.SGD([torch.zeros(1)], args.learning_rate or _TRIAL_RATE)
        with _trying(f"lr_scheduler_type {name}", ValueError, TypeError):
            transformers.get_scheduler(name, optimizer, 0, _TRIAL_UPDATES, args.lr_scheduler_kwargs)


def _try_loader(args: CLRArgumentsMixin) -> None:
    with _trying("these dataloader settings", ValueError):
        DataLoader(torch.utils.data.TensorDataset(torch.zeros(1)), **worker_options(args))


def _try_compiler(args: CLRArgumentsMixin) -> None:
    backends = [name.lower() for name in DynamoBackend.list()]
    if args.torch_compile_backend and args.torch_compile_backend.lower() not in backends:
        raise unknown_name("torch_compile_backend", args.torch_compile_backend, backends)
    if args.torch_compile_mode:
        with _trying("torch_compile_mode", RuntimeError):
            torch.compile(torch.nn.Identity(), mode=args.torch_compile_mode)
    if args.use_liger_kernel and not is_liger_kernel_available():
        raise UsageError("use_liger_kernel needs liger-kernel, which is not installed.")


def _require_log_levels(args: CLRArgumentsMixin) -> None:
    for name in ("log_level", "log_level_replica"):
        if getattr(args, name) not in trainer_log_levels:
            raise unknown_name(name, getattr(args, name), trainer_log_levels)


def _require_trackers(trackers: list[str]) -> None:
    for name in trackers:
        if name not in INTEGRATION_TO_CALLBACK:
            raise unknown_name("tracker in report_to", name, INTEGRATION_TO_CALLBACK)
        if name == "wandb":
            require_extra("wandb", "wandb", "report_to=wandb")
        elif name not in get_available_reporting_integrations():
            raise UsageError(f"report_to names {name}, which is not installed.")
