"""When to evaluate, and when to stop early. A cyclical run is comparable with itself only at its troughs."""

import logging
import warnings
from collections.abc import Callable
from typing import Any

from transformers import EarlyStoppingCallback, TrainingArguments

from ..optim.scheduler import cycle_of
from .host import Host

logger = logging.getLogger(__name__)


class Troughs:
    """Evaluates at each trough too, never twice at one update, and always before that update's checkpoint."""

    _seen_step = _reported_step = -1

    def __init__(self, trainer: Host) -> None:
        stops_early = any(isinstance(each, EarlyStoppingCallback) for each in trainer.callback_handler.callbacks)
        if stops_early and trainer.args.is_cyclical:
            warnings.warn(
                "EarlyStoppingCallback counts evaluations, and a cycle's rise makes them worse for a while. "
                "The early_stopping_patience argument counts troughs instead.",
                stacklevel=2,
            )

    def is_finished(self, trainer: Host) -> bool:
        """Resumed from its last checkpoint, a finished run would otherwise train one more update."""
        if self._seen_step < 0:
            _warn_of_idle_patience(trainer)
        is_over = trainer.state.global_step >= trainer.state.max_steps or _is_out_of_patience(trainer)
        return is_over or trainer.control.should_training_stop

    def defers_report(self, trainer: Host) -> bool:
        """Ask for a trough's report. If the epoch's report follows, `control` keeps its requests for that one."""
        args = trainer.args
        state = trainer.state
        control = trainer.control
        if state.global_step == self._seen_step:
            control.should_evaluate &= state.global_step != self._reported_step
            return False
        self._seen_step = state.global_step
        cycle = cycle_of(trainer.lr_scheduler)
        progress = state.epoch if args.eval_strategy == "epoch" else state.global_step
        if cycle and cycle.is_trough(state.global_step) and args.eval_strategy != "no" and progress >= args.eval_delay:
            control.should_evaluate = True
            # The best model is most likely to be at a trough, and can be loaded only if it was saved.
            control.should_save |= args.metric_for_best_model is not None and args.save_strategy != "no"
        ends = float(state.epoch).is_integer() or control.should_training_stop
        return ends and "epoch" in (args.eval_strategy, args.save_strategy, args.logging_strategy)

    def report(self, trainer: Host, report: Callable[[], None]) -> None:
        evaluates = trainer.control.should_evaluate
        step = trainer.state.global_step
        report()
        if evaluates:
            self._reported_step = step
            if _is_out_of_patience(trainer) and step < trainer.state.max_steps:
                logger.info(
                    "Stopping early at update %d: %s no longer improves.", step, trainer.args.metric_for_best_model
                )
                trainer.control.should_training_stop = True


def followed_metric(args: TrainingArguments, eval_dataset: Any) -> str | None:
    """Return the metric to follow. Of several validation sets, the first counts unless the user names another."""
    metric = args.metric_for_best_model
    if metric is None or not isinstance(eval_dataset, dict):
        return metric
    bare = metric.removeprefix("eval_")
    return (
        metric if bare.startswith(tuple(f"{name}_" for name in eval_dataset)) else f"{next(iter(eval_dataset))}_{bare}"
    )


def _is_out_of_patience(trainer: Host) -> bool:
    """Read from the log, which a checkpoint holds, so that the count survives a resume."""
    args = trainer.args
    cycle = cycle_of(trainer.lr_scheduler)
    if not args.early_stopping_patience:
        return False
    metric = "eval_" + args.metric_for_best_model.removeprefix("eval_")
    sign = -1 if args.greater_is_better else 1
    entries = (entry for entry in trainer.state.log_history if cycle is None or cycle.is_trough(entry["step"]))
    scores = [sign * entry[metric] for entry in entries if metric in entry]
    return bool(scores) and len(scores) - 1 - scores.index(min(scores)) >= args.early_stopping_patience


def _warn_of_idle_patience(trainer: Host) -> None:
    args = trainer.args
    state = trainer.state
    cycle = cycle_of(trainer.lr_scheduler)
    if not (patience := args.early_stopping_patience):
        return
    if cycle:
        chances = cycle.troughs_until(state.max_steps - 1)
        unit = "troughs"
        remedy = "Raise num_cycles"
    else:
        chances = (
            state.num_train_epochs - 1 if args.eval_strategy == "epoch" else (state.max_steps - 1) // state.eval_steps
        )
        chances = chances + args.eval_on_start
        unit = "evaluations"
        remedy = "Evaluate more often"
    if chances <= patience:
        warnings.warn(
            f"early_stopping_patience ({patience}) can never fire: it needs {patience + 1} {unit} before the last "
            f"update, and this run has {chances}. {remedy}.",
            stacklevel=2,
        )
