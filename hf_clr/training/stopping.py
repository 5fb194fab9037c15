"""Ending a run well when it cannot finish: a signal, a loss that is not finite, or too little memory."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils.memory import should_reduce_batch_size
from torch import Tensor, distributed

from ..errors import DivergenceError, TrainingError
from ..range_test.callback import RangeTestCallback
from .checkpoints import CheckpointingTrainer

logger = logging.getLogger(__name__)

# Reading the loss makes the host wait for an accelerator, so there it is read only now and then.
_ACCELERATOR_CHECK_INTERVAL = 50
# A launcher passes on the Ctrl-C that its workers may already have had.
_ECHO_SECONDS = 1.0


class TrainingInterrupted(SystemExit):
    """A signal stopped training at the end of an update. The exit status is 128 plus the signal's number."""


class _StopRequest:
    """Notes SIGTERM and SIGINT in place of dying of them. A second Ctrl-C stops at once."""

    number = 0
    _since = 0.0

    def __call__(self, number: int, frame: object) -> None:
        if not self.number:
            self.number, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > _ECHO_SECONDS:
            raise KeyboardInterrupt

    @contextmanager
    def listening(self) -> Iterator[None]:
        numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self.number:  # It came after the last update, and is now the caller's to handle.
            signal.raise_signal(self.number)


class StoppingTrainer(CheckpointingTrainer):
    """All processes agree, at the end of an update, whether to go on."""

    _stop_request: _StopRequest
    _host_group: Any = None
    _recent_losses: list[tuple[int, float, Tensor]]

    def train(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().train(*args, **kwargs)
        except RuntimeError as error:
            if not should_reduce_batch_size(error):
                raise
            size = "per_device_train_batch_size" if self.args.max_tokens is None else "max_tokens"
            raise TrainingError(
                f"Out of memory. Halve {size} ({getattr(self.args, size)}) and double gradient_accumulation_steps "
                f"({self.args.gradient_accumulation_steps}) to keep the size of an update, or set auto_find_batch_size."
            ) from error

    @contextmanager
    def around_training(self, checkpoint: str | None) -> Iterator[None]:
        self._stop_request, self._recent_losses = _StopRequest(), []
        if self._host_group is None and self.args.world_size > 1 and distributed.is_initialized():
            on_host = distributed.get_backend() == "gloo"
            self._host_group = distributed.group.WORLD if on_host else distributed.new_group(backend="gloo")
        with super().around_training(checkpoint), self._stop_request.listening():
            yield

    def after_update(self, loss_since_log: Tensor, report: Callable[[], None], save: Callable[[], None]) -> None:
        # A range test is meant to diverge, and its weights are not worth saving.
        is_range_test = any(isinstance(each, RangeTestCallback) for each in self.callback_handler.callbacks)
        if not is_range_test:
            self._check_loss(loss_since_log)
        super().after_update(loss_since_log, report, save)

        if number := self._largest_of_all_processes(self._stop_request.number):
            if not is_range_test:
                self._save_to_resume(save)
                logger.warning("Stopped by %s. %s", signal.Signals(number).name, self.describe_last_checkpoint())
            raise TrainingInterrupted(128 + number)

    def write_checkpoint(self, *args: Any) -> None:
        # The update that spoils the weights has a finite loss itself.
        spoilt = not all(weight.isfinite().all() for weight in self.model.parameters() if weight.requires_grad)
        if self._largest_of_all_processes(spoilt):
            raise self._divergence("The weights", self.state.global_step, self._current_rate())
        super().write_checkpoint(*args)

    def _save_to_resume(self, save: Callable[[], None]) -> None:
        weights_only = self.args.save_only_model
        is_saved = self.last_checkpoint and self.last_checkpoint.name == f"checkpoint-{self.state.global_step}"
        if weights_only or not is_saved:
            self.args.save_only_model = False
            try:
                save()
            finally:
                self.args.save_only_model = weights_only

    def _check_loss(self, loss_since_log: Tensor) -> None:
        control, recent = self.control, self._recent_losses
        recent.append((self.state.global_step, self._applied_rate, loss_since_log.isfinite()))
        is_due = control.should_log or control.should_evaluate or control.should_save or control.should_training_stop
        if not (is_due or loss_since_log.is_cpu or len(recent) >= _ACCELERATOR_CHECK_INTERVAL):
            return
        finite = torch.stack([is_finite for _, _, is_finite in recent]).tolist()
        if updates_ago := self._largest_of_all_processes(finite.count(False)):
            step, rate, _ = recent[-updates_ago]
            raise self._divergence("The loss", step, rate)
        recent.clear()

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        self._applied_rate = self._current_rate()
        return super().training_step(*args, **kwargs)

    def _current_rate(self) -> float:
        return float(self.optimizer.param_groups[0]["lr"])

    def _divergence(self, what: str, step: int, rate: float) -> DivergenceError:
        remedies = "a lower learning_rate" if self.args.auto_find_lr else "a lower learning_rate or auto_find_lr"
        remedies += ", bf16 in place of fp16" if self.args.fp16 else ""
        return DivergenceError(
            f"{what} stopped being finite at update {step}, at a rate of {rate:.3g}. Try {remedies}, or a lower "
            f"max_grad_norm. {self.describe_last_checkpoint()}"
        )

    def _largest_of_all_processes(self, value: int) -> int:
        """Agreed between the hosts, so that no process waits for its device."""
        if self._host_group is None:
            return value
        shared = torch.tensor(int(value), device="cpu")
        distributed.all_reduce(shared, distributed.ReduceOp.MAX, self._host_group)
        return int(shared)
