"""A run's saved weights, read a piece at a time."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..errors import UsageError, first_line
from ..runs.curves import series
from ..runs.folder import RunFolder
from ..training.checkpoints import checkpoint_step, list_checkpoints

_MIN_CHECKPOINTS = 3
_WEIGHTS = "model*.safetensors"


@dataclass(frozen=True)
class Snapshot:
    folder: Path

    @cached_property
    def _index(self) -> dict[str, tuple[Path, list[int]]]:
        index: dict[str, tuple[Path, list[int]]] = {}
        for path in self.folder.glob(_WEIGHTS):
            try:
                with safe_open(path, "pt") as file:
                    index |= {name: (path, file.get_slice(name).get_shape()) for name in list(file.keys())}
            except SafetensorError as error:
                raise UsageError(f"Cannot read {path}: {first_line(error)}.") from error
        if not index:
            raise UsageError(f"{self.folder} has no model.safetensors. Pickles and LoRA adapters are not read.")
        return index

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {name: shape for name, (_, shape) in self._index.items()}

    def read(self, name: str, rows: slice = slice(None)) -> Tensor:
        # Opened anew each time: the pages of a file that stays mapped count as this process's memory.
        with safe_open(self._index[name][0], "pt") as file:
            return file.get_slice(name)[rows].clone()


@dataclass(frozen=True)
class Trajectory:
    """A run's checkpoints in order, and its model: the saved one, or else the last checkpoint."""

    name: str
    steps: list[int]
    checkpoints: list[Snapshot]
    final: Snapshot
    logged_rates: tuple[list[float], list[float]]

    @classmethod
    def open(cls, folder: Path) -> "Trajectory":
        if not folder.is_dir():
            raise UsageError(f"There is no folder {folder}.")
        paths = list_checkpoints(folder)
        if len(paths) < _MIN_CHECKPOINTS:
            raise UsageError(
                f"{folder} has {len(paths)} checkpoints, and a plane needs {_MIN_CHECKPOINTS}. Train with "
                "--save_strategy epoch or --save_steps N, and --save_total_limit None. "
                "--save_only_model keeps them small."
            )
        steps = [*map(checkpoint_step, paths)]
        final = Snapshot(folder if any(folder.glob(_WEIGHTS)) else paths[-1])
        rates = series(RunFolder(folder).history(), "learning_rate")
        return cls(folder.resolve().name, steps, [*map(Snapshot, paths)], final, rates)

    def rates(self, steps: np.ndarray) -> np.ndarray:
        """The learning rate at these updates, between the logged ones."""
        return np.interp(steps, *self.logged_rates) if self.logged_rates[0] else np.full(len(steps), math.nan)
