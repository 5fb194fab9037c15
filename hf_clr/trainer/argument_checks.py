"""Refuse training arguments that are each valid, but cannot hold together."""

import os
import warnings
from typing import Any, TypeAlias

from transformers import TrainingArguments

from ..errors import UsageError
from .averaging import refuse_cycle

# A `CLRArgumentsMixin`, which imports this module and so cannot be named here.
Arguments: TypeAlias = Any

_OPEN_ENDED_SCHEDULES = ("constant", "constant_with_warmup", "inverse_sqrt")


def check_combinations(args: Arguments) -> None:
    """Raise `UsageError` for arguments that rule each other out, and warn of any that has no effect."""
    if args.warmup_epochs is not None and args.warmup_steps:
        raise UsageError("warmup_steps and warmup_epochs each size the warm-up: give only one.")
    if args.early_stopping_patience and args.eval_strategy == "no":
        raise UsageError("early_stopping_patience needs evaluations: set eval_strategy to epoch or steps.")
    if args.max_tokens is not None:
        _check_token_batches(args)
    _check_launch(args)
    _check_averaging(args)
    _check_deadline(args)
    _check_monolingual(args)


def _check_launch(args: Arguments) -> None:
    launched = int(os.environ.get("WORLD_SIZE", 1))
    if launched != args.world_size:
        raise UsageError(
            f"The launcher started {launched} processes (WORLD_SIZE), but this one sees {args.world_size}. "
            "Without GPUs, set use_cpu."
        )


def _check_averaging(args: Arguments) -> None:
    method = args.weight_averaging
    if method == "nt_asgd":
        refuse_cycle(args.is_cyclical)
    if method == "nt_asgd" and args.eval_strategy == "no":
        raise UsageError("nt_asgd needs a validation set, and an eval_strategy of epoch or steps.")
    if args.averaging_patience is not None and method != "nt_asgd":
        warnings.warn(f"averaging_patience is for nt_asgd, and weight_averaging is {method}.", stacklevel=5)


def _check_deadline(args: Arguments) -> None:
    if args.max_minutes is None:
        if args.max_epochs:
            raise UsageError("max_epochs applies only under max_minutes. Give num_train_epochs.")
        return
    if args.max_steps > 0 or args.num_train_epochs != args.stock_epochs:
        raise UsageError("max_minutes sets the run's length: leave out max_steps and num_train_epochs.")
    if not args.is_cyclical and args.lr_scheduler_type not in _OPEN_ENDED_SCHEDULES:
        raise UsageError("max_minutes needs lr_scheduler_type=triangular, another cycle, or a schedule with no end.")
    has_share = 0 < args.warmup_steps < 1
    sized = args.step_size or args.step_size_epochs or args.warmup_steps
    if has_share or (args.is_cyclical and (sized or (args.warmup_epochs and args.lr_scheduler_type == "full_cosine"))):
        raise UsageError(
            "max_minutes fits whole cycles into that time. Leave out the step size and the warm-up. You may "
            "give num_cycles."
        )


def _check_monolingual(args: Arguments) -> None:
    if not args.monolingual_file:
        return
    if args.two_way_share:
        raise UsageError("two_way_share cannot apply: back-translated sources are no text to learn to write.")
    if not (args.max_tokens or args.auto_recipe):
        raise UsageError("monolingual_file needs max_tokens or auto_recipe.")


def _check_token_batches(args: Arguments) -> None:
    if clashing := args.token_batch_clashes():
        raise UsageError(f"max_tokens makes the batches itself: leave {', '.join(clashing)} at the default.")
    sizes = ("per_device_train_batch_size", "per_device_eval_batch_size")
    if unused := [name for name in sizes if getattr(args, name) != getattr(TrainingArguments, name)]:
        warnings.warn(f"max_tokens sizes the batches, in place of {' and '.join(unused)}.", stacklevel=5)
