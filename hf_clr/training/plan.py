"""The plan of a run: its bounds, its cycle and its length. Every checkpoint holds it."""

from dataclasses import asdict, dataclass
from pathlib import Path

from ..files import read_json, write_json
from ..schedules.cycle import Cycle

PLAN_FILE = "plan.json"


@dataclass(frozen=True)
class Plan:
    """What `train()` made of the arguments. A trainer's `plan` holds it.

    Attributes:
        max_lr: The peak rate, given or found.
        base_lr: The cycle's floor, or None under a stock schedule.
        cycle: The cycle in updates, or None under a stock schedule.
        total_updates: The run's length.
    """

    max_lr: float
    base_lr: float | None
    cycle: Cycle | None
    total_updates: int

    @classmethod
    def load(cls, checkpoint: Path) -> "Plan | None":
        """None for a checkpoint that has no plan, as a stock Trainer's has not."""
        if not (checkpoint / PLAN_FILE).is_file():
            return None
        stored = read_json(checkpoint / PLAN_FILE)
        return cls(**stored | {"cycle": stored["cycle"] and Cycle(**stored["cycle"])})

    def save(self, checkpoint: Path) -> None:
        write_json(checkpoint / PLAN_FILE, asdict(self))
