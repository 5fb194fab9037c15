"""A range test that leaves no trace."""

import copy
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, Subset
from tqdm.auto import tqdm
from transformers import DefaultFlowCallback, SchedulerType, Trainer, TrainerCallback, TrainerControl
from transformers.trainer_callback import CallbackHandler

from .._upstream import borrowed_model, detach_copy
from ..errors import UsageError, require_positive
from ..randomness import preserved_rng
from ..schedules.sizing import count_epoch_updates
from .callback import QUIET_ARGUMENTS, RangeTestCallback
from .result import RangeTestResult

# The sweep replaces the rate, but optimizers refuse to be built without one.
_PLACEHOLDER_RATE = 1e-3
_VALIDATION_ROWS = (8, 96)
_SEARCH_ARGUMENTS = {
    **QUIET_ARGUMENTS,
    "learning_rate": _PLACEHOLDER_RATE,
    "lr_scheduler_type": SchedulerType.CONSTANT,
    "lr_scheduler_kwargs": {},
    "warmup_steps": 0,
    "warmup_epochs": None,
    "auto_find_lr": False,
    "early_stopping_patience": None,
    "weight_averaging": "none",
    "push_to_hub": False,
}


def find_learning_rate(trainer: Trainer, *, validation_rows: int | None = None, **settings: Any) -> RangeTestResult:
    """Run a range test on any Trainer, and restore everything: training afterwards equals training alone.

    The Trainer's callbacks do not take part, and no file is written.

    Args:
        trainer: Set up for the real run, whose length sets the cost of the search and bears on the peak.
        validation_rows: With `loss="validation"`, the size of the fixed slice of `eval_dataset` that is read. By
            default as many rows as are trained on between two readings, from 8 to 96.
        settings: `start_lr`, `end_lr`, `num_updates`, `mode`, `loss` and `num_epochs`, as in `Sweep`. The loss is
            the validation loss if the Trainer has an `eval_dataset`.
    """
    # A fixed slice shows the turn far more clearly than the loss of one batch after another.
    if settings.get("loss") is None and trainer.eval_dataset is not None and trainer.label_names:
        settings["loss"] = "validation"
    require_positive(validation_rows=validation_rows)
    test = RangeTestCallback(**settings)
    if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled or trainer.args.parallelism_config is not None:
        raise UsageError(
            "The search cannot restore sharded weights (FSDP, DeepSpeed). Run it without sharding, "
            "and give the peak as learning_rate."
        )
    with preserved_rng(trainer.args.device), borrowed_model(trainer), _restored(trainer.model):
        scout = _copy_trainer(trainer, test)
        loader = scout.get_train_dataloader()
        test.run_updates = scout.set_initial_training_values(scout.args, loader)[-1]
        per_epoch = count_epoch_updates(loader, scout.args.gradient_accumulation_steps)
        updates = test.sweep.length(test.run_updates, per_epoch)
        scout.args.max_steps = 2 * updates  # The callback stops it. The rest is room for updates that fp16 skips.
        if test.sweep.reads_validation:
            rows = validation_rows or _affordable_rows(scout, per_epoch, test.sweep.hold(updates))
            scout.eval_dataset = _validation_slice(trainer.eval_dataset, rows)
        hidden = trainer.args.disable_tqdm or not trainer.is_world_process_zero()
        with tqdm(desc="Range test", total=updates, disable=hidden, leave=False) as bar:
            scout.add_callback(_Progress(bar))
            try:
                scout.train()
            finally:
                if scout.is_in_train and getattr(scout, "neftune_hook_handle", None):
                    scout.neftune_hook_handle.remove()
    assert test.result is not None
    return test.result


@contextmanager
def _restored(model: torch.nn.Module) -> Iterator[None]:
    """Put back what training changes: trainable weights, saved buffers (as batch norm's), gradients and modes."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    saved = model.state_dict().keys()
    buffers = [buffer for name, buffer in model.named_buffers() if name in saved]
    snapshot = [(tensor, tensor.detach().to("cpu", copy=True)) for tensor in [*weights, *buffers]]
    gradients = [(weight, weight.grad) for weight in weights]
    modes = [(module, module.training) for module in model.modules()]
    try:
        yield
    finally:
        with torch.no_grad():
            for tensor, before in snapshot:
                tensor.copy_(before)
        for weight, gradient in gradients:
            weight.grad = gradient
        for module, training in modes:
            module.training = training


def _copy_trainer(trainer: Trainer, test: RangeTestCallback) -> Trainer:
    """A trainer with the same model, data and methods, but arguments, callbacks and an optimizer of its own."""
    scout = copy.copy(trainer)
    scout.args = copy.copy(trainer.args)
    vars(scout.args).update(_SEARCH_ARGUMENTS)
    # Inside train(), running out of memory is for the outer retry to handle.
    scout.args.auto_find_batch_size = trainer.args.auto_find_batch_size and not trainer.is_in_train
    scout.model_init, scout.model_wrapped, scout.lr_scheduler = None, trainer.model, None
    if trainer.optimizer is not None:
        optimizer = getattr(trainer.optimizer, "optimizer", trainer.optimizer)
        scout.optimizer = copy.deepcopy(optimizer, {id(weight): weight for weight in trainer.model.parameters()})
    scout.control = TrainerControl()
    scout.callback_handler = CallbackHandler(
        [DefaultFlowCallback(), test], scout.model, scout.processing_class, None, None
    )
    detach_copy(scout, trainer)
    return scout


def _affordable_rows(trainer: Trainer, updates_per_epoch: int | None, updates_between: int) -> int:
    """Reading a row costs a third of training on it, so this many add a third to the sweep's time at most."""
    args = trainer.args
    if updates_per_epoch and isinstance(trainer.train_dataset, Sized):
        per_update = len(trainer.train_dataset) / updates_per_epoch
    else:
        per_update = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
    return int(np.clip(per_update * updates_between, *_VALIDATION_ROWS))


def _validation_slice(dataset: Any, rows: int) -> Any:
    if isinstance(dataset, dict):
        dataset = next(iter(dataset.values()))
    if dataset is None:
        raise UsageError("A range test on validation loss needs an eval_dataset.")
    if isinstance(dataset, IterableDataset):
        return dataset.take(rows) if hasattr(dataset, "take") else dataset
    chosen = np.linspace(0, len(dataset) - 1, min(rows, len(dataset)), dtype=int).tolist()
    return dataset.select(chosen) if hasattr(dataset, "select") else Subset(dataset, chosen)


class _Progress(TrainerCallback):
    def __init__(self, bar: tqdm) -> None:
        self.bar = bar

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.bar.update()
