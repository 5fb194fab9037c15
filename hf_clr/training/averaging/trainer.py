"""The averaging that `weight_averaging` names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import UsageError
from ..checkpoints import CheckpointingTrainer
from .callback import RAW_WEIGHTS_FILE, WeightAveragingCallback


class AveragingTrainer(CheckpointingTrainer):
    """Runs the callback for the length of a `train()`, and has its raw weights saved within the whole checkpoint."""

    @contextmanager
    def around_training(self, checkpoint: str | None) -> Iterator[None]:
        method, patience = self.args.weight_averaging, self.args.trigger_patience
        if method != "none":
            if self._averaging() is not None:
                raise UsageError("WeightAveragingCallback and weight_averaging each average: keep only one.")
            # First, so that the other callbacks see the average, and log when it began.
            self.callback_handler.callbacks.insert(0, WeightAveragingCallback(method, patience=patience))
        try:
            with super().around_training(checkpoint):
                yield
        finally:
            if method != "none":
                self.remove_callback(WeightAveragingCallback)

    def after_loading_scheduler(self) -> None:
        super().after_loading_scheduler()
        if callback := self._averaging():
            callback.checkpoint = self.last_checkpoint
        elif self.last_checkpoint and (self.last_checkpoint / RAW_WEIGHTS_FILE).is_file():
            raise UsageError(
                f"{self.last_checkpoint} holds an average, and not the weights that its optimizer was training. "
                "Resume it with the same weight_averaging."
            )

    def write_checkpoint(self, run_folder: Path, write_under: Callable[[Path], None]) -> None:
        def write_with_raw_weights(parent: Path) -> None:
            write_under(parent)
            if callback := self._averaging():
                callback.save_raw_weights(self.args, self.state, parent / f"checkpoint-{self.state.global_step}")

        super().write_checkpoint(run_folder, write_with_raw_weights)

    def _averaging(self) -> WeightAveragingCallback | None:
        callbacks = self.callback_handler.callbacks
        return next((callback for callback in callbacks if isinstance(callback, WeightAveragingCallback)), None)
