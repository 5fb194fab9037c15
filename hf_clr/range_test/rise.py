"""How long the real run takes to reach its peak, where that bears on the peak."""

from typing import Any

from .._upstream import owns_scheduler
from ..errors import UsageError
from ..models.weights import is_trained
from ..schedules.callback import CyclicalLRCallback
from ..schedules.sizing import CycleSettings, warmup_updates


class PlannedRise:
    """Made before the search replaces the Trainer's arguments and callbacks."""

    def __init__(self, trainer: Any) -> None:
        self.args, self.cycle = trainer.args, _cycle_of(trainer)
        self.matters = _has_cold_encoder(trainer.model) and owns_scheduler(trainer)

    def updates(self, run_updates: int, updates_per_epoch: int | None) -> float | None:
        """None if the rise does not matter, or is not known."""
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


def _has_cold_encoder(model: Any) -> bool:
    """Whether the decoder has yet to find its source. Until it has, a high rate shuts the encoder off."""
    is_fresh = not (is_trained(model) or getattr(model, "has_scaled_start", False))
    return is_fresh and bool(getattr(getattr(model, "config", None), "is_encoder_decoder", False))


def _cycle_of(trainer: Any) -> CycleSettings | None:
    if getattr(trainer.args, "is_cyclical", False):
        return trainer.args.cycle_settings()
    return next(
        (each.settings for each in trainer.callback_handler.callbacks if isinstance(each, CyclicalLRCallback)), None
    )
