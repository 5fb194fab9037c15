"""Watch a run's health, and act as `on_collapse` says. All processes see the same figures, so they decide alike."""

import logging
import math
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import torch
from torch import Tensor

from ..._upstream import loss_since_log, owns_scheduler
from ...errors import DivergenceError, UsageError
from ...models.stock_start import has_drowned_tokens
from ...optim.table import PROFILES, kind_for
from ...runtime.processes import largest_of_all, sum_of_all
from ...runtime.sharding import is_whole_or_sharded_by_us, own_parts
from ...storage.manifest import GUARD_FILE
from ..host import Host, restore
from ..schedule_plan import Rewind, SchedulePlan
from .diagnosis import (
    Check,
    Trouble,
    check_interval,
    diagnose,
    ends_too_early,
    has_fallen,
    is_healthy,
    longer_rise,
    lowered_peak,
    never_used_source,
)
from .rewinding import HealthyStates, RewindRequest
from .source_gain import source_gain, usual_batch

logger = logging.getLogger(__name__)

MAX_REWINDS = 3
# Reading the loss makes the host wait for an accelerator, so there it is read only now and then.
_ACCELERATOR_READ_INTERVAL = 50
# fp16's scaler skips an update that overflows. So many in a row are more than a hard batch.
_MAX_OVERFLOWS = 20


class Guard:
    """`checks` is the run's health so far, and `trouble` what is wrong with it at the last check, if anything."""

    state_file = GUARD_FILE

    def __init__(
        self,
        action: str | None,
        checkpoint: Path | None,
        plan: Callable[[], SchedulePlan | None],
        describe_checkpoint: Callable[[], str],
    ) -> None:
        """With no action it does nothing, as in a range test, which is meant to diverge."""
        self.action = action
        self._states = HealthyStates(checkpoint)
        self._plan = plan
        self._describe_checkpoint = describe_checkpoint
        self.checks: list[Check] = []
        self.trouble: Trouble | None = None
        self._updates: list[tuple[float, float]] = []  # Each one's rate and loss, since the last check.
        self._unread: dict[int, tuple[float, Tensor]] = {}
        self._batch: Any = None
        self._begun: tuple[float, Tensor] | None = None
        self._overflows = 0
        restore(self, checkpoint)

    def begin_epoch(self, trainer: Host) -> None:
        self.trouble = diagnose(self.checks, trainer.state.max_steps)
        if self.action == "rewind":
            self._states.begin(trainer)

    def begin_update(self, trainer: Host, batches: list[Any]) -> None:
        if self.action and batches:
            self._batch = batches[-1]
            self._begun = (_rate(trainer), loss_since_log(trainer).clone())

    def end_update(self, trainer: Host) -> None:
        """Trainer's running sum has the loss, whatever a subclass's `training_step` does."""
        if self._begun is not None:
            (rate, before) = self._begun
            total = loss_since_log(trainer)
            self._begun = None
            self._unread[trainer.state.global_step] = rate, total - before
            if trainer.accelerator.scaler is not None:  # The scaler skipped such an update, and so does the log.
                total.copy_(total.where(total.isfinite(), before))

    def after_update(self, trainer: Host) -> None:
        if not self._unread:
            return
        control = trainer.control
        step = trainer.state.global_step
        total = trainer.state.max_steps
        is_check_due = step % check_interval(total) == 0
        is_shown = control.should_log or control.should_evaluate or control.should_save or control.should_training_stop
        is_on_cpu = trainer.args.device.type == "cpu"
        if is_check_due or is_shown or is_on_cpu or len(self._unread) >= _ACCELERATOR_READ_INTERVAL:
            self.read_losses(trainer)
        if is_check_due and self._updates:
            self._check(trainer)
        if step >= total and self.action == "rewind":
            self.check_weights(trainer)

    def read_losses(self, trainer: Host) -> None:
        unread = self._unread
        self._unread = {}
        losses = sum_of_all(torch.stack([loss for _, loss in unread.values()]).tolist()) if unread else []
        allowed = 0 if trainer.accelerator.scaler is None else _MAX_OVERFLOWS
        for (step, (rate, _)), loss in zip(unread.items(), losses, strict=True):
            self._overflows = 0 if math.isfinite(loss) else self._overflows + 1
            if not self._overflows:
                self._updates.append((rate, loss / trainer.args.world_size))
            elif self._overflows > allowed:
                self._act(trainer, *_not_finite(trainer, "The loss", step, rate))

    def check_weights(self, trainer: Host) -> None:
        """The update that spoils the weights has a finite loss itself."""
        if self.action and largest_of_all(not all(weight.isfinite().all() for weight in own_parts(trainer.model))):
            self._act(trainer, *_not_finite(trainer, "The weights", trainer.state.global_step, _rate(trainer)))

    def state_dict(self) -> dict[str, Any]:
        state = {"checks": [*map(asdict, self.checks)], "updates": self._updates}
        return state | {"overflows": self._overflows, "states": self._states.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.checks = [Check(**check) for check in state["checks"]]
        self._updates = state["updates"]
        self._overflows = state["overflows"]
        self._states.steps = state["states"]

    def _check(self, trainer: Host) -> None:
        (rates, losses) = zip(*self._updates, strict=True)
        self._updates = []
        noise = pstdev(losses) / math.sqrt(len(losses))
        gain = source_gain(trainer, self._batch)
        # A batch is sorted by length, and may hold nothing but single words or misaligned paragraphs.
        if gain is not None and has_fallen(self.checks, gain) and (usual := usual_batch(trainer)):
            gain = max(gain, source_gain(trainer, usual) or gain)
        self.checks.append(Check(trainer.state.global_step, max(rates), fmean(losses), noise, gain))
        was_troubled = self.trouble
        self.trouble = diagnose(self.checks, trainer.state.max_steps)
        if self.trouble is None and ends_too_early(self.checks, trainer.state.max_steps):
            logger.warning(
                "The model has only begun to use the source sentence as it translates. It needs a longer run."
            )
        if self.trouble is None and self.action == "rewind":
            if not is_healthy(self.checks):
                self._states.distrust_latest()
            elif self._states.is_due(trainer.state.global_step, trainer.state.max_steps):
                self.check_weights(trainer)
                self._states.keep(trainer)
        elif self.trouble:
            message = f"At update {self.trouble.step} the model {self.trouble.cause}."
            if never_used_source(self.checks) and has_drowned_tokens(trainer.model):
                message += " Its token embeddings are too small: set scale_embedding=True in its MarianConfig."
            if self.action == "stop" or (self.action == "rewind" and self.trouble.blames_rate):
                self._act(trainer, self.trouble, f"{message} Try a lower learning_rate, or a longer rise.")
            if not was_troubled:
                remedy = " Try a lower learning_rate, or on_collapse=rewind." if self.trouble.blames_rate else ""
                if self.trouble.never_learned:
                    remedy += " It has never used its source, so it may also just need a longer run."
                warnings.warn(message + remedy, stacklevel=2)

    def _act(self, trainer: Host, trouble: Trouble, message: str) -> None:
        plan = self._plan()
        assert plan
        if self.action == "rewind" and len(plan.rewinds) < MAX_REWINDS:
            rewind = _plan_rewind(trainer, plan, trouble, self._states.steps[0])
            raise RewindRequest(replace(plan, rewinds=(*plan.rewinds, rewind)))
        if plan.rewinds:
            message += f" {len(plan.rewinds)} rewinds, down to a peak of {plan.max_lr:g}, did not help."
        raise DivergenceError(f"{message} {self._describe_checkpoint()}")


def choose_action(trainer: Host) -> str:
    if not (is_whole_or_sharded_by_us(trainer) and owns_scheduler(trainer)):
        if trainer.args.on_collapse == "rewind":
            raise UsageError(
                "on_collapse=rewind cannot apply under FSDP1, DeepSpeed, distributed_config or your own scheduler."
            )
        return trainer.args.on_collapse or ("stop" if trainer.args.auto_find_lr else "warn")
    return trainer.args.on_collapse or ("rewind" if trainer.args.auto_find_lr else "warn")


def _plan_rewind(trainer: Host, plan: SchedulePlan, trouble: Trouble, back_to: int) -> Rewind:
    """Only a found peak is trusted enough to be tried again, after a longer rise from the start."""
    cycle = plan.cycle
    peak = plan.max_lr
    rise = None
    rises_again = trainer.args.lr_scheduler_type != "full_cosine" and not back_to
    if cycle and rises_again and trainer.args.auto_find_lr and PROFILES[kind_for(trainer)].needs_slow_rise:
        rise = longer_rise(cycle.rise_fraction, trouble)
    return Rewind(trouble.step, back_to, trouble.cause, peak, peak if rise else lowered_peak(peak, trouble), rise)


def _rate(trainer: Host) -> float:
    return next((float(group["lr"]) for group in trainer.optimizer.param_groups if group["lr"]), 0.0)


def _not_finite(trainer: Host, what: str, step: int, rate: float) -> tuple[Trouble, str]:
    remedies = "a lower learning_rate" if trainer.args.auto_find_lr else "a lower learning_rate or auto_find_lr"
    remedies += ", bf16 in place of fp16" if trainer.args.fp16 else ""
    fault = f"{what} stopped being finite"
    message = f"{fault} at update {step}, at a rate of {rate:.3g}. Try {remedies}, or a lower max_grad_norm."
    return Trouble(f"has diverged: {fault.lower()}", step, rate), message
