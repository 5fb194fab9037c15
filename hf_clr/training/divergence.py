"""Stop a run whose loss or weights are no longer finite."""

from typing import Any

import torch
from torch import Tensor

from ..errors import DivergenceError
from .processes import largest_of_all

# Reading the loss makes the host wait for an accelerator, so there it is read only now and then.
_ACCELERATOR_CHECK_INTERVAL = 50


class DivergenceCheck:
    """All processes agree on the update at which it happened."""

    def __init__(self) -> None:
        self._recent: list[tuple[int, float, Tensor]] = []

    def observe(self, trainer: Any, loss: Tensor) -> None:
        self._recent.append((trainer.state.global_step + 1, _rate(trainer), loss.isfinite()))

    def check_loss(self, trainer: Any) -> None:
        control, recent = trainer.control, self._recent
        is_due = control.should_log or control.should_evaluate or control.should_save or control.should_training_stop
        if recent and (is_due or recent[0][2].is_cpu or len(recent) >= _ACCELERATOR_CHECK_INTERVAL):
            finite, self._recent = torch.stack([is_finite for _, _, is_finite in recent]).tolist(), []
            if batches_ago := largest_of_all(len(finite) - [*finite, False].index(False)):
                raise _error(trainer, "The loss", *recent[-batches_ago][:2])

    def check_weights(self, trainer: Any) -> None:
        """The update that spoils the weights has a finite loss itself."""
        trained = (weight for weight in trainer.model.parameters() if weight.requires_grad)
        if largest_of_all(not all(weight.isfinite().all() for weight in trained)):
            raise _error(trainer, "The weights", trainer.state.global_step, _rate(trainer))


def _rate(trainer: Any) -> float:
    return float(trainer.optimizer.param_groups[0]["lr"] or 0)


def _error(trainer: Any, what: str, step: int, rate: float) -> DivergenceError:
    remedies = "a lower learning_rate" if trainer.args.auto_find_lr else "a lower learning_rate or auto_find_lr"
    remedies += ", bf16 in place of fp16" if trainer.args.fp16 else ""
    return DivergenceError(
        f"{what} stopped being finite at update {step}, at a rate of {rate:.3g}. Try {remedies}, or a lower "
        f"max_grad_norm. {trainer.checkpoints.describe_last()}"
    )
