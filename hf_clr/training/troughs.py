"""When to evaluate, and when to stop early. A cyclical run is comparable with itself only at its troughs."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor
from transformers import EarlyStoppingCallback

from .._upstream import TrainerHooks
from ..schedules.scheduler import cycle_of

logger = logging.getLogger(__name__)


class TroughTrainer(TrainerHooks):
    """Evaluates at each trough too, never twice at one update, and always before that update's checkpoint."""

    _seen_step = _reported_step = -1

    @contextmanager
    def around_training(self, checkpoint: str | None) -> Iterator[None]:
        self._seen_step = self._reported_step = -1
        stops_early = any(isinstance(each, EarlyStoppingCallback) for each in self.callback_handler.callbacks)
        if stops_early and self.args.is_cyclical:
            warnings.warn(
                "EarlyStoppingCallback counts evaluations, and a cycle's rise makes them worse for a while. "
                "The early_stopping_patience argument counts troughs instead.",
                stacklevel=2,
            )
        with super().around_training(checkpoint):
            yield

    def begin_epoch(self, epoch: int) -> bool:
        # Resumed from its last checkpoint, a finished run would otherwise train one more update.
        finished = self.state.global_step >= self.state.max_steps or self._is_out_of_patience()
        return not (finished or self.control.should_training_stop) and super().begin_epoch(epoch)

    def after_update(self, loss_since_log: Tensor, report: Callable[[], None], save: Callable[[], None]) -> None:
        step, control = self.state.global_step, self.control
        if step != self._seen_step:
            self._seen_step = step
            self._ask_for_trough_report()
            if self._epoch_report_follows():
                return  # `control` keeps its requests, so the epoch's report serves both.
        elif step == self._reported_step:
            control.should_evaluate = False
        evaluates = control.should_evaluate
        super().after_update(loss_since_log, report, save)
        if evaluates:
            self._reported_step = step
            if self._is_out_of_patience() and step < self.state.max_steps:
                logger.info("Stopping early at update %d: %s no longer improves.", step, self._metric())
                self.control.should_training_stop = True

    def _ask_for_trough_report(self) -> None:
        args, state = self.args, self.state
        progress = state.epoch if args.eval_strategy == "epoch" else state.global_step
        cycle = cycle_of(self.lr_scheduler)
        if cycle and cycle.is_trough(state.global_step) and args.eval_strategy != "no" and progress >= args.eval_delay:
            self.control.should_evaluate = True
            # The best model is most likely to be at a trough, and can be loaded only if it was saved.
            if args.metric_for_best_model is not None and args.save_strategy != "no":
                self.control.should_save = True

    def _epoch_report_follows(self) -> bool:
        ends = float(self.state.epoch).is_integer() or self.control.should_training_stop
        return ends and "epoch" in (self.args.eval_strategy, self.args.save_strategy, self.args.logging_strategy)

    def _metric(self) -> str:
        return "eval_" + self.args.metric_for_best_model.removeprefix("eval_")

    def _is_out_of_patience(self) -> bool:
        """Read from the log, which a checkpoint holds, so that the count survives a resume."""
        if not self.args.early_stopping_patience:
            return False
        cycle, metric = cycle_of(self.lr_scheduler), self._metric()
        sign = -1 if self.args.greater_is_better else 1
        scores = [
            sign * entry[metric]
            for entry in self.state.log_history
            if metric in entry and (cycle is None or cycle.is_trough(entry["step"]))
        ]
        return bool(scores) and len(scores) - 1 - scores.index(min(scores)) >= self.args.early_stopping_patience
