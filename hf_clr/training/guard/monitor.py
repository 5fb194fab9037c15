"""Watch a run's health, and act as `on_collapse` says. All processes see the same figures, so they decide alike."""

import logging
import math
import warnings
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import torch
from torch import Tensor

from ..._upstream import loss_since_log, owns_scheduler
from ...errors import DivergenceError, UsageError
from ...files import read_json, write_json
from ...optimizers.profiles import PROFILES, kind_for
from ...sharding import is_sharded_on_loading, is_sharded_otherwise, own_parts
from ..checkpoints import GUARD_FILE
from ..plan import Rewind
from ..processes import largest_of_all, sum_of_all
from .rewinding import HealthyStates, RewindRequest
from .rule import Check, Trouble, check_interval, diagnose, ends_too_early, is_healthy, longer_rise, lowered_peak
from .source_gain import source_gain

logger = logging.getLogger(__name__)

MAX_REWINDS = 3
# Reading the loss makes the host wait for an accelerator, so there it is read only now and then.
_ACCELERATOR_READ_INTERVAL = 50
# fp16's scaler skips an update that overflows. So many in a row are more than a hard batch.
_MAX_OVERFLOWS = 20


class Guard:
    """`checks` is the run's health so far, and `trouble` what is wrong with it at the last check, if anything."""

    def __init__(self, action: str | None = None, checkpoint: Path | None = None) -> None:
        """With no action it does nothing, as in a range test, which is meant to diverge."""
        self.action, self.states = action, HealthyStates(checkpoint)
        self.checks: list[Check] = []
        self.trouble: Trouble | None = None
        self._updates: list[tuple[float, float]] = []  # Each one's rate and loss, since the last check.
        self._unread: dict[int, tuple[float, Tensor]] = {}
        self._batch: Any = None
        self._begun: tuple[float, Tensor] | None = None
        self._overflows = 0
        if checkpoint and (checkpoint / GUARD_FILE).is_file():
            stored = read_json(checkpoint / GUARD_FILE)
            self.checks, self._updates = [Check(**check) for check in stored["checks"]], stored["updates"]
            self._overflows, self.states.steps = stored["overflows"], stored["states"]

    def begin_epoch(self, trainer: Any) -> None:
        self.trouble = diagnose(self.checks, trainer.state.max_steps)
        if self.action == "rewind":
            self.states.begin(trainer)

    def begin_update(self, trainer: Any, batches: list[Any]) -> None:
        if self.action and batches:
            self._batch, self._begun = batches[-1], (_rate(trainer), loss_since_log(trainer).clone())

    def end_update(self, trainer: Any) -> None:
        """Trainer's running sum has the loss, whatever a subclass's `training_step` does."""
        if self._begun is not None:
            (rate, before), total, self._begun = self._begun, loss_since_log(trainer), None
            self._unread[trainer.state.global_step] = rate, total - before
            if trainer.accelerator.scaler is not None:  # The scaler skipped such an update, and so does the log.
                total.copy_(total.where(total.isfinite(), before))

    def after_update(self, trainer: Any) -> None:
        if not self._unread:
            return
        control, step, total = trainer.control, trainer.state.global_step, trainer.state.max_steps
        is_check_due = step % check_interval(total) == 0
        is_shown = control.should_log or control.should_evaluate or control.should_save or control.should_training_stop
        is_on_cpu = trainer.args.device.type == "cpu"
        if is_check_due or is_shown or is_on_cpu or len(self._unread) >= _ACCELERATOR_READ_INTERVAL:
            self.read_losses(trainer)
        if is_check_due and self._updates:
            self._check(trainer)
        if step >= total and self.action == "rewind":
            self.check_weights(trainer)

    def read_losses(self, trainer: Any) -> None:
        unread, self._unread = self._unread, {}
        losses = sum_of_all(torch.stack([loss for _, loss in unread.values()]).tolist()) if unread else []
        allowed = 0 if trainer.accelerator.scaler is None else _MAX_OVERFLOWS
        for (step, (rate, _)), loss in zip(unread.items(), losses, strict=True):
            self._overflows = 0 if math.isfinite(loss) else self._overflows + 1
            if not self._overflows:
                self._updates.append((rate, loss / trainer.args.world_size))
            elif self._overflows > allowed:
                self._act(trainer, *_not_finite(trainer, "The loss", step, rate))

    def check_weights(self, trainer: Any) -> None:
        """The update that spoils the weights has a finite loss itself."""
        if self.action and largest_of_all(not all(weight.isfinite().all() for weight in own_parts(trainer.model))):
            self._act(trainer, *_not_finite(trainer, "The weights", trainer.state.global_step, _rate(trainer)))

    def save_to(self, checkpoint: Path, args: Any) -> None:
        if args.should_save:
            content = {"action": self.action, "checks": [*map(asdict, self.checks)], "updates": self._updates}
            write_json(checkpoint / GUARD_FILE, content | {"overflows": self._overflows, "states": self.states.steps})

    def _check(self, trainer: Any) -> None:
        (rates, losses), self._updates = zip(*self._updates, strict=True), []
        noise, gain = pstdev(losses) / math.sqrt(len(losses)), source_gain(trainer, self._batch)
        self.checks.append(Check(trainer.state.global_step, max(rates), fmean(losses), noise, gain))
        was_troubled, self.trouble = self.trouble, diagnose(self.checks, trainer.state.max_steps)
        if self.trouble is None and ends_too_early(self.checks, trainer.state.max_steps):
            logger.warning("The model has only begun to use its source. It needs a longer run.")
        if self.trouble is None and self.action == "rewind":
            self.states.after_check(trainer, is_healthy(self.checks))
        elif self.trouble:
            message = f"At update {self.trouble.step} the model {self.trouble.cause}."
            if self.action == "stop" or (self.action == "rewind" and self.trouble.blames_rate):
                self._act(trainer, self.trouble, f"{message} Try a lower learning_rate, or a longer rise.")
            if not was_troubled:
                remedy = " Try a lower learning_rate, or on_collapse=rewind." * self.trouble.blames_rate
                warnings.warn(message + remedy, stacklevel=2)

    def _act(self, trainer: Any, trouble: Trouble, message: str) -> None:
        plan = trainer.plan
        if self.action == "rewind" and len(plan.rewinds) < MAX_REWINDS:
            raise RewindRequest(_plan_rewind(trainer, trouble, self.states.steps[0]))
        tries = f" {len(plan.rewinds)} rewinds, down to a peak of {plan.max_lr:g}, did not help." * bool(
            plan and plan.rewinds
        )
        raise DivergenceError(f"{message}{tries} {trainer.checkpoints.describe_last()}")


def choose_action(trainer: Any, checkpoint: Path | None) -> str:
    """A resumed run rewinds by default only if it began so, which one from release 0.1 did not."""
    if is_sharded_otherwise(trainer) or is_sharded_on_loading(trainer) or not owns_scheduler(trainer):
        if trainer.args.on_collapse == "rewind":
            raise UsageError(
                "on_collapse=rewind cannot apply under FSDP1, DeepSpeed, distributed_config or your own scheduler."
            )
        return trainer.args.on_collapse or ("stop" if trainer.args.auto_find_lr else "warn")
    stored = checkpoint and checkpoint / GUARD_FILE
    began_so = stored is None or (stored.is_file() and read_json(stored)["action"] == "rewind")
    return trainer.args.on_collapse or ("rewind" if trainer.args.auto_find_lr and began_so else "warn")


def _plan_rewind(trainer: Any, trouble: Trouble, back_to: int) -> Rewind:
    """Only a found peak is trusted enough to be tried again, after a longer rise from the start."""
    cycle, peak, rise = trainer.plan.cycle, trainer.plan.max_lr, None
    rises_again = cycle and cycle.shape != "full_cosine" and not back_to
    if rises_again and trainer.args.auto_find_lr and PROFILES[kind_for(trainer)].needs_slow_rise:
        rise = longer_rise(cycle.rise_fraction, trouble)
    return Rewind(trouble.step, back_to, trouble.cause, peak, peak if rise else lowered_peak(peak, trouble), rise)


def _rate(trainer: Any) -> float:
    return next((float(group["lr"]) for group in trainer.optimizer.param_groups if group["lr"]), 0.0)


def _not_finite(trainer: Any, what: str, step: int, rate: float) -> tuple[Trouble, str]:
    remedies = "a lower learning_rate" if trainer.args.auto_find_lr else "a lower learning_rate or auto_find_lr"
    remedies += ", bf16 in place of fp16" if trainer.args.fp16 else ""
    fault = f"{what} stopped being finite"
    message = f"{fault} at update {step}, at a rate of {rate:.3g}. Try {remedies}, or a lower max_grad_norm."
    return Trouble(f"has diverged: {fault.lower()}", step, rate), message
