"""A recipe's training arguments, tried before any work: their numbers, optimizer, schedule and trackers."""

import os
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
import transformers
from transformers.integrations import INTEGRATION_TO_CALLBACK, get_available_reporting_integrations
from transformers.training_args import OptimizerNames

from ..config.declaring import Range
from ..config.values import pick
from ..errors import UsageError, first_line, require_extra, unknown_name
from ..runtime.devices import missing_precisions
from .recipe import Recipe

_TRIAL_RATE, _TRIAL_UPDATES = 1e-3, 10**6


def build_arguments(recipe: Recipe, kind: type, **fallbacks: Any) -> Any:
    """`fallbacks` stand for what the recipe leaves unset or off, and are not stored."""
    values = deepcopy(pick(recipe.values, kind))
    values |= {name: value for name, value in fallbacks.items() if not values.get(name)}
    # Without use_cpu, a launcher's processes on a machine with no accelerator would each think themselves alone.
    values.setdefault("use_cpu", not torch.accelerator.is_available())
    # The run does its own choosing and uploading.
    values |= {"output_dir": str(recipe.folder.path), "auto_recipe": False, "push_to_hub": False, "hub_token": None}
    device = torch.device("cpu") if values["use_cpu"] else torch.accelerator.current_accelerator(check_available=True)
    values |= {name: False for name in missing_precisions(device or torch.device("cpu")) if name not in recipe.given}
    is_sharded = any(os.environ.get(f"ACCELERATE_USE_{name}") == "true" for name in ("FSDP", "DEEPSPEED"))
    if is_sharded or values.get("fsdp") or values.get("deepspeed"):
        raise UsageError("hf-clr scores and saves a whole model, so it does not run under FSDP or DeepSpeed. Use DDP.")
    try:
        args = kind(**values)
    except (ValueError, TypeError, ImportError) as error:
        raise UsageError(f"{' '.join(str(error).split()).rstrip('.')[:600]}.") from error
    _require_finite({"lr_scheduler_kwargs": args.lr_scheduler_kwargs})  # As a flag, it was text until now.
    _try_optimizer(args)
    _try_schedule(args)
    _require_trackers(args.report_to)
    return args


def _require_finite(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if isinstance(value, float):
            Range().check(name, value)
        elif isinstance(value, dict):
            _require_finite(value)


def _try_optimizer(args: Any) -> None:
    """The arguments have refused an unknown name. Of the known ones, only transformers' need other packages."""
    name = getattr(args.optim, "value", args.optim)
    if name in [stock.value for stock in OptimizerNames]:
        try:
            transformers.Trainer.get_optimizer_cls_and_kwargs(args)
        except (ImportError, ValueError) as error:
            if isinstance(error, ImportError) or not args.optim_target_modules:  # Those are looked up in the model.
                raise UsageError(f"Cannot use optim {name}: {first_line(error)}.") from error


def _try_schedule(args: Any) -> None:
    """Several stock schedules need `lr_scheduler_kwargs`, and each takes only its own."""
    name = getattr(args.lr_scheduler_type, "value", args.lr_scheduler_type)
    if name in [stock.value for stock in transformers.SchedulerType]:
        optimizer = torch.optim.SGD([torch.zeros(1)], args.learning_rate or _TRIAL_RATE)
        try:
            transformers.get_scheduler(name, optimizer, 0, _TRIAL_UPDATES, args.lr_scheduler_kwargs)
        except (ValueError, TypeError) as error:
            raise UsageError(f"Cannot use lr_scheduler_type {name}: {first_line(error)}.") from error


def _require_trackers(trackers: list[str]) -> None:
    for name in trackers:
        if name not in INTEGRATION_TO_CALLBACK:
            raise unknown_name("tracker in report_to", name, INTEGRATION_TO_CALLBACK)
        if name == "wandb":
            require_extra("wandb", "wandb", "report_to=wandb")
        elif name not in get_available_reporting_integrations():
            raise UsageError(f"report_to names {name}, which is not installed.")
