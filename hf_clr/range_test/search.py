"""A range test that leaves no trace."""

import inspect
import io
import time
from collections.abc import Iterator, Sized
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, Subset
from tqdm.auto import tqdm
from transformers import (
    DefaultFlowCallback,
    IntervalStrategy,
    PreTrainedModel,
    SchedulerType,
    Trainer,
    TrainerCallback,
    TrainerControl,
)
from transformers.trainer_callback import CallbackHandler

from .._upstream import owns_scheduler, replaced_arguments, restart_accelerator
from ..config.declaring import COUNT, rules_of
from ..errors import UsageError
from ..models.stock_start import has_scaled_start
from ..models.weights import is_trained
from ..optim.cycle import CycleSettings, count_epoch_updates, warmup_updates
from ..optim.scheduler import CyclicalLRCallback, peak_of
from ..optim.table import PROFILES, kind_for
from ..runtime.progress import progress_bar
from ..runtime.sharding import is_sharded_otherwise, shard
from .callback import QUIET_ARGUMENTS, RangeTestCallback
from .estimate import peak_limits, writes_text
from .ramp import RangeTestSettings
from .result import RangeTestResult
from .snapshot import Snapshot

# A search that the user did not start costs at most this share of its run, with its readings of the loss.
MOST_COST = 0.2
# In updates. A loss with one label for each row, such as a classifier's, is noisier than one over all the tokens.
_SHORTEST_ON_TOKENS = 30
_SHORTEST_ON_ROWS = 60
_VALIDATION_ROWS = (8, 96)
# Training on a row costs as much as reading its loss this many times.
_READINGS_PER_TRAINING = 3
# Of our own arguments, those that are declared with `in_search=False` go back to their defaults too.
_SEARCH_ARGUMENTS = {
    **QUIET_ARGUMENTS,
    **dict.fromkeys(("eval_on_start", "load_best_model_at_end", "push_to_hub"), False),
    "metric_for_best_model": None,
    "eval_strategy": IntervalStrategy.NO,
    "prediction_loss_only": True,
    "learning_rate": 1e-3,  # The test replaces it, but optimizers refuse to be built without one.
    "lr_scheduler_type": SchedulerType.CONSTANT,
    "lr_scheduler_kwargs": {},
    "warmup_steps": 0,
}


def find_learning_rate(
    trainer: Trainer,
    *,
    start_lr: float | None = None,
    end_lr: float | None = None,
    num_updates: int | None = None,
    mode: str | None = None,
    loss: str | None = None,
    num_epochs: int | None = None,
    validation_rows: int | None = None,
) -> RangeTestResult:
    """Run a range test on any Trainer, and then restore everything, so that later training is not affected.

    The Trainer's callbacks do not take part, and no file is written.

    Args:
        trainer: A Trainer that is set up for the real run. The run's length sets the length of the search. The run's
            length and warm-up also affect the peak that is found.
        start_lr: The first learning rate. The default is 1e-4 for Muon, 1e-3 for SGD and 1e-5 for other optimizers. For
            a pretrained model, the default is a tenth of that.
        end_lr: The last rate, unless the loss diverges first. By default 0.1, or 1,000 for SGD.
        num_updates: The length of the test, in updates. The default is 15% of the run, but at least 100 and at most
            250. With Muon, the default is 90, or 60 for a run of up to 900 updates.
        mode: `exponential`, the default, or `linear`.
        loss: Which loss to measure: `train` for each training batch, `validation`, or `sample` for a fixed sample of
            the training rows. With an `eval_dataset`, the default is `sample` for an untrained translation model, and
            `validation` for any other.
        num_epochs: Run the test of Wang et al. (2022) for this many epochs, in place of `num_updates`, `mode` and
            `loss`. The learning rate rises by an equal step after each epoch, and the validation loss is measured.
        validation_rows: How many rows the `validation` or `sample` loss is measured on. By default it is as many as
            are trained on between two measurements, but at least 8 and at most 96.

    Returns:
        The bounds, `base_lr` and `max_lr`, with the curve that they were read from.

    Raises:
        UsageError: If the optimizer sets its own learning rate (as Adafactor can), the data can be read only once, or
            FSDP1 or DeepSpeed is in use.

    Example:
        ```python
        result = find_learning_rate(trainer)
        result.plot("range_test.png")
        print(result.max_lr)
        ```
    """
    if loss is None and _has_validation_loss(trainer):
        # From scratch, overfitting or another domain would turn the validation loss long before the rate does.
        is_sampled = _is_fresh_translator(trainer.model) and isinstance(trainer.train_dataset, Sized)
        loss = "sample" if is_sampled and num_epochs is None else "validation"
    COUNT.check("validation_rows", validation_rows)
    test = RangeTestCallback(
        start_lr=start_lr, end_lr=end_lr, num_updates=num_updates, mode=mode, loss=loss, num_epochs=num_epochs
    )
    if trainer.args.max_steps < 0 and getattr(trainer.args, "max_minutes", None):
        test.run_updates = max(int(60 * trainer.args.max_minutes / max(seconds_per_update(trainer), 1e-6)), 1)
    _run(trainer, test, validation_rows)
    assert test.result is not None
    return test.result


def search_updates(trainer: Trainer, run_updates: int) -> int:
    """The length of the range test that such a run can afford, or zero if the run is too short for any."""
    settings = RangeTestSettings(loss="validation" if _has_validation_loss(trainer) else "train")
    per_epoch = count_epoch_updates(trainer.get_train_dataloader(), trainer.args.gradient_accumulation_steps)
    per_update = _rows_per_update(trainer, per_epoch)

    def cost(updates: int) -> float:
        """The search's cost, counted in updates."""
        interval = settings.interval(updates)
        readings = updates // interval if settings.reads_validation else 0
        rows_read = readings * _affordable_rows(per_update, interval)
        return updates + rows_read / (_READINGS_PER_TRAINING * per_update)

    usual = settings.length(run_updates, None, PROFILES[kind_for(trainer)])
    shortest = _SHORTEST_ON_TOKENS if writes_text(trainer.model) else _SHORTEST_ON_ROWS
    lengths = range(min(shortest, usual), usual + 1)
    return max((updates for updates in lengths if cost(updates) <= MOST_COST * run_updates), default=0)


def _has_validation_loss(trainer: Trainer) -> bool:
    """A fixed slice shows the turn far more clearly than the loss of one batch after another."""
    return trainer.eval_dataset is not None and bool(trainer.label_names or trainer.can_return_loss)


def seconds_per_update(trainer: Trainer) -> float:
    """Time a few updates, and restore everything."""
    _run(trainer, stopwatch := _Stopwatch())
    return (stopwatch.ends[-1] - stopwatch.ends[0]) / max(len(stopwatch.ends) - 1, 1)


def _run(trainer: Trainer, test: RangeTestCallback, validation_rows: int | None = None) -> None:
    require_restorable(trainer)
    shard(trainer)
    # Within train(), a subclass has done its own setting up, and running out of memory is for the outer retry.
    train = partial(Trainer.train, trainer) if trainer.is_in_train else trainer.train
    changes: dict[str, Any] = {"auto_find_batch_size": False} if trainer.is_in_train else {}
    changes |= {
        each.name: each.default for each in fields(trainer.args) if (rules := rules_of(each)) and not rules.in_search
    }
    rise = PlannedRise(trainer)
    test.limits = peak_limits(trainer)
    with Snapshot(trainer) as snapshot, replaced_arguments(trainer, **_SEARCH_ARGUMENTS, **changes) as args:
        _set_up(trainer, test)
        loader = trainer.get_train_dataloader()
        test.run_updates = test.run_updates or trainer.set_initial_training_values(args, loader)[-1]
        per_epoch = count_epoch_updates(loader, args.gradient_accumulation_steps)
        test.rise_updates = rise.updates(test.run_updates, per_epoch)
        updates = test.settings.length(test.run_updates, per_epoch, PROFILES[kind_for(trainer)])
        args.max_steps = 3 * updates  # The callback stops it. The rest is room for updates that fp16 skips.
        if test.settings.reads_validation:
            per_update = _rows_per_update(trainer, per_epoch)
            rows = validation_rows or _affordable_rows(per_update, test.settings.interval(updates))
            source = trainer.train_dataset if test.settings.loss == "sample" else trainer.eval_dataset
            trainer.eval_dataset = _validation_slice(source, rows)
        label = "Measuring the speed" if isinstance(test, _Stopwatch) else "Range test"
        with progress_bar(
            desc=label, total=updates, unit=" updates", disable=args.disable_tqdm or args.process_index > 0, leave=False
        ) as bar:
            trainer.add_callback(_Follower(snapshot, bar))
            train()


def require_restorable(trainer: Trainer) -> None:
    if is_sharded_otherwise(trainer):
        raise UsageError(
            "The search cannot restore weights under FSDP1 or DeepSpeed. Use FSDP2, or search without sharding "
            "and give the peak as learning_rate."
        )
    if trainer.optimizer is not None:
        peak_of(trainer.optimizer)
    if any(map(_is_read_once, (trainer.train_dataset, trainer.eval_dataset))):
        raise UsageError(
            "The data is a stream that can be read only once, so the search would use up the run's rows. "
            "Let the data set's __iter__ open its source afresh, or give learning_rate."
        )


def _is_read_once(dataset: Any) -> bool:
    if not isinstance(dataset, IterableDataset):
        return False
    sources = [*vars(dataset).values()]
    if inspect.isfunction(read := type(dataset).__iter__):
        closure = inspect.getclosurevars(read)
        sources += [*closure.nonlocals.values(), *closure.globals.values()]
    streams = (source for source in sources if isinstance(source, Iterator))
    return any(not (isinstance(stream, io.IOBase) and stream.seekable()) for stream in streams)


def _set_up(trainer: Trainer, test: RangeTestCallback) -> None:
    """Leave the trainer its model, data and loss, and nothing that reports or scores. The snapshot undoes this."""
    trainer.model_init = None
    trainer.lr_scheduler = None
    trainer.control = TrainerControl()
    trainer.optimizer = getattr(trainer.optimizer, "optimizer", trainer.optimizer)
    trainer.callback_handler = CallbackHandler(
        [DefaultFlowCallback(), test], trainer.model, trainer.processing_class, None, None
    )
    # A subclass's evaluate may count on metrics, and sentence-transformers' evaluator writes files.
    trainer.evaluate = partial(Trainer.evaluate, trainer)
    trainer.evaluator = None
    if trainer.is_in_train:
        trainer.neftune_noise_alpha = None  # Its hook is already in place.
    restart_accelerator(trainer)


def _rows_per_update(trainer: Trainer, updates_per_epoch: int | None) -> float:
    if updates_per_epoch and isinstance(trainer.train_dataset, Sized):
        return len(trainer.train_dataset) / updates_per_epoch
    args = trainer.args
    return args.train_batch_size * args.gradient_accumulation_steps * args.world_size


def _affordable_rows(rows_per_update: float, updates_between: int) -> int:
    """Return how many rows a reading may use: as many as are trained on between two readings."""
    return int(np.clip(rows_per_update * updates_between, *_VALIDATION_ROWS))


def _validation_slice(dataset: Any, rows: int) -> Any:
    if isinstance(dataset, dict):
        dataset = next(iter(dataset.values()))
    if dataset is None:
        raise UsageError("A range test on validation loss needs an eval_dataset.")
    if isinstance(dataset, IterableDataset):
        return dataset.take(rows) if hasattr(dataset, "take") else dataset
    chosen = np.linspace(0, len(dataset) - 1, min(rows, len(dataset)), dtype=int).tolist()
    return dataset.select(chosen) if hasattr(dataset, "select") else Subset(dataset, chosen)


class _Stopwatch(RangeTestCallback):
    """A range test at rates too low to matter, which reports nothing."""

    def __init__(self) -> None:
        super().__init__(run_updates=1, num_updates=6, start_lr=1e-9, end_lr=1e-8)
        self.ends: list[float] = []

    def on_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        self.ends.append(time.monotonic())

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        pass


class _Follower(TrainerCallback):
    def __init__(self, snapshot: Snapshot, bar: tqdm) -> None:
        self.snapshot = snapshot
        self.bar = bar

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        # Only the optimizer knows all that it trains.
        self.snapshot.add(weight for group in kwargs["optimizer"].param_groups for weight in group["params"])

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.bar.update()


class PlannedRise:
    """Made before the search replaces the Trainer's arguments and callbacks."""

    def __init__(self, trainer: Trainer) -> None:
        self.args = trainer.args
        self.cycle = _cycle_of(trainer)
        self.matters = _has_cold_encoder(trainer.model) and owns_scheduler(trainer)

    def updates(self, run_updates: int, updates_per_epoch: int | None) -> float | None:
        """The updates of the run's rise, or None if the rise does not matter or is not known."""
        if not self.matters:
            return None
        try:
            warmup = warmup_updates(self.args, run_updates, updates_per_epoch)
            if self.cycle:
                return self.cycle.fit(run_updates, updates_per_epoch, warmup).first_rise
        except UsageError:  # The run's fault, which need not stop a search.
            return None
        # A Trainer that is only searched, and has no warm-up, has most likely yet to be given its schedule.
        return warmup if warmup or getattr(self.args, "auto_find_lr", False) else None


def _has_cold_encoder(model: PreTrainedModel) -> bool:
    """Return whether the decoder has yet to find its source. Until it has, a high rate shuts the encoder off."""
    return _is_fresh_translator(model) and not has_scaled_start(model)


def _is_fresh_translator(model: PreTrainedModel) -> bool:
    return bool(getattr(getattr(model, "config", None), "is_encoder_decoder", False)) and not is_trained(model)


def _cycle_of(trainer: Trainer) -> CycleSettings | None:
    if getattr(trainer.args, "is_cyclical", False):
        return trainer.args.cycle_settings()
    return next(
        (each.settings for each in trainer.callback_handler.callbacks if isinstance(each, CyclicalLRCallback)), None
    )
