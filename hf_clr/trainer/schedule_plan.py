"""The plan of a run: its bounds, its cycle and its length. Every checkpoint holds it."""

from dataclasses import dataclass
from typing import Any

from ..optim.cycle import Cycle


@dataclass(frozen=True)
class Rewind:
    """At update `step` the model was in trouble, and training went back to update `back_to`.

    It went on with a lower peak or, if there is a `rise_fraction`, with that longer rise to the same peak.
    """

    step: int
    back_to: int
    cause: str
    old_max_lr: float
    max_lr: float
    rise_fraction: float | None = None

    @property
    def remedy(self) -> str:
        if self.rise_fraction:
            return f"the rise lengthened to {self.rise_fraction:.0%} of the cycle"
        return f"the peak lowered from {self.old_max_lr:g} to {self.max_lr:g}"


@dataclass(frozen=True)
class SchedulePlan:
    """What `train()` made of the arguments. A trainer's `plan` holds it.

    Attributes:
        max_lr: The peak rate: given or found, and lowered by any rewind.
        base_lr: The cycle's base, or None under a stock schedule.
        cycle: The cycle in updates, or None under a stock schedule.
        total_updates: The run's length. Under `max_minutes` it follows the clock.
        rewinds: Each time that the guard took the run back.
    """

    max_lr: float
    base_lr: float | None
    cycle: Cycle | None
    total_updates: int
    rewinds: tuple[Rewind, ...] = ()

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "SchedulePlan":
        rewinds = tuple(Rewind(**rewind) for rewind in stored["rewinds"])
        cycle = stored["cycle"] and Cycle(**stored["cycle"] | {"pace": tuple(map(tuple, stored["cycle"]["pace"]))})
        return cls(stored["max_lr"], stored["base_lr"], cycle, stored["total_updates"], rewinds)

    def rates(self, updates: int) -> list[float]:
        """The cycle's rate at each of the first updates that still count. Empty under a stock schedule."""
        if self.cycle is None or self.base_lr is None:
            return []
        peaks = (
            next((each.old_max_lr for each in self.rewinds if step < each.back_to), self.max_lr)
            for step in range(updates)
        )
        return [self.cycle.rate(step, self.base_lr, peak) for step, peak in enumerate(peaks)]
