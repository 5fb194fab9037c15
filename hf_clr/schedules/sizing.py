"""From a cycle given in updates, epochs or whole cycles to one in updates."""

import math
from dataclasses import dataclass
from typing import Any

from ..errors import UsageError, require_positive
from .cycle import Cycle


@dataclass(frozen=True)
class CycleSettings:
    """A cycle as the user describes it, checked before the run's length is known."""

    shape: str
    step_size: float | None = None
    step_size_epochs: float | None = None
    num_cycles: float | None = None
    rise_fraction: float = 0.5
    shrink: float = 1.0
    shrink_base: bool = False

    def __post_init__(self) -> None:
        sizes = {"step_size": self.step_size, "step_size_epochs": self.step_size_epochs, "num_cycles": self.num_cycles}
        require_positive(**sizes)
        given = [name for name, size in sizes.items() if size is not None]
        if len(given) > 1:
            raise UsageError(f"{' and '.join(given)} each size the cycle: give only one.")
        if self.num_cycles is not None and self.num_cycles != int(self.num_cycles):
            raise UsageError(f"num_cycles counts whole cycles, not {self.num_cycles}. Use step_size for a part of one.")
        self.check_warmup(0)

    def check_warmup(self, warmup_steps: float) -> None:
        """Raise now whatever a cycle with this warm-up would raise at any size."""
        self._cycle(1, math.ceil(warmup_steps))

    def fit(self, total_updates: int | None, updates_per_epoch: int | None, warmup_steps: int = 0) -> Cycle:
        """Size the cycle for a run. With no size given, one cycle ends at the run's last update."""
        if self.step_size is not None:
            return self._cycle(self.step_size, warmup_steps)
        if self.step_size_epochs is not None:
            step_size = epochs_to_updates("step_size_epochs", self.step_size_epochs, updates_per_epoch)
            return self._cycle(step_size, warmup_steps)
        if total_updates is None:
            raise UsageError("Give step_size, or num_training_steps so that whole cycles can be fitted to the run.")
        require_positive(num_training_steps=total_updates)
        if warmup_steps >= total_updates:
            raise UsageError(f"The warm-up ({warmup_steps} updates) leaves nothing of the run ({total_updates}).")
        cycles = self.num_cycles or 1
        if self.shape == "full_cosine":
            cycles -= self.rise_fraction  # It starts at the top, so its first rise is missing.
        return self._cycle((total_updates - warmup_steps) / (2 * cycles), warmup_steps)

    def _cycle(self, step_size: float, warmup_steps: int) -> Cycle:
        return Cycle(self.shape, step_size, self.shrink, self.shrink_base, self.rise_fraction, warmup_steps)


def epochs_to_updates(name: str, epochs: float, updates_per_epoch: int | None) -> float:
    if updates_per_epoch is None:
        raise UsageError(f"{name} needs a training set with a length. With streamed data, count in updates instead.")
    return epochs * updates_per_epoch


def warmup_updates(args: Any, total_updates: int, updates_per_epoch: int | None) -> int:
    """The warm-up that any Trainer's arguments ask for. A cycle that rises from its base ignores `warmup_epochs`."""
    if getattr(args, "warmup_epochs", None) is None or args.lr_scheduler_type in ("triangular", "sine"):
        return args.get_warmup_steps(total_updates)
    return round(epochs_to_updates("warmup_epochs", args.warmup_epochs, updates_per_epoch))


def count_epoch_updates(loader: object, accumulation_steps: int) -> int | None:
    """The updates in one epoch of a prepared loader, or None for a stream."""
    try:
        return math.ceil(len(loader) / accumulation_steps)  # type: ignore[arg-type]
    except TypeError:
        return None
