"""Point a run of many passes to the defences against overfitting."""

import logging
from typing import Any

from transformers import TrainerCallback

from ..training.deadline import OPEN_ENDED

logger = logging.getLogger(__name__)

_MANY_PASSES = 20


class OverfittingHint(TrainerCallback):
    """Speaks once, as soon as the length is known. Under `max_minutes` that is only after some updates."""

    def __init__(self) -> None:
        self._is_given = False

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._is_given or state.max_steps >= OPEN_ENDED:
            return
        passes = round(state.max_steps * state.epoch / state.global_step)
        if passes >= _MANY_PASSES:
            self._is_given = True
            logger.info("About %d passes may overfit. Try --subword_dropout 0.1 --consistency_weight 1.", passes)
