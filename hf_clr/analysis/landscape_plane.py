"""The plane that a run's saved weights moved in. They are read a piece at a time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..errors import UsageError, first_line
from ..runs.curves import series
from ..runs.folder import RunFolder
from ..runtime.progress import progress_bar
from ..storage.manifest import checkpoint_step, list_checkpoints

_MIN_CHECKPOINTS = 3
_WEIGHTS = "model*.safetensors"

# The values, from all checkpoints together, that are held at once.
_CHUNK_VALUES = 2**21
_NO_VARIANCE = 1e-12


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
                "--save_strategy epoch or --save_steps N, and --save_total_limit 0. "
                "--save_only_model keeps them small."
            )
        steps = [*map(checkpoint_step, paths)]
        final = Snapshot(folder if any(folder.glob(_WEIGHTS)) else paths[-1])
        rates = series(RunFolder(folder).history(), "learning_rate")
        return cls(folder.resolve().name, steps, [*map(Snapshot, paths)], final, rates)

    def rates(self, steps: np.ndarray) -> np.ndarray:
        """The learning rate at these updates, between the logged ones."""
        return np.interp(steps, *self.logged_rates) if self.logged_rates[0] else np.full(len(steps), math.nan)


@dataclass(frozen=True)
class Plane:
    """Two orthonormal directions through `origin`, and each checkpoint's place along them."""

    origin: Mapping[str, Tensor]
    directions: dict[str, Tensor]  # Each is the weight's shape, with a leading dimension of two.
    coordinates: np.ndarray
    explained_variance: list[float]

    def move(self, weights: Mapping[str, Tensor], x: float, y: float) -> None:
        """Set the weights, in place, to the point (x, y)."""
        for name, (first, second) in self.directions.items():
            torch.add(self.origin[name], first, alpha=x, out=weights[name]).add_(second, alpha=y)


def fit_plane(origin: Mapping[str, Tensor], snapshots: Sequence[Snapshot], progress: bool = True) -> Plane:
    """PCA of the checkpoints' differences from `origin`, by way of their small matrix of inner products."""
    for snapshot in snapshots:
        shapes = snapshot.shapes
        if unlike := [name for name, weight in origin.items() if shapes.get(name) != list(weight.shape)]:
            raise UsageError(f"{snapshot.folder} is another model: its {unlike[0]} differs. A plane needs one shape.")
    pieces = [(name, rows) for name, weight in origin.items() for rows in _chunks(weight, len(snapshots))]

    def differences(name: str, rows: slice) -> Tensor:
        stacked = torch.stack([snapshot.read(name, rows) for snapshot in snapshots])
        return stacked.double().sub_(origin[name][rows].cpu()).flatten(1)

    with progress_bar(
        desc="Finding the plane", total=2 * len(pieces), delay=2, leave=False, disable=not progress
    ) as bar:
        products = np.zeros((len(snapshots), len(snapshots)))
        for piece in pieces:
            block = differences(*piece)
            products += (block @ block.T).numpy()
            bar.update()
        mixtures, explained = _principal_mixtures(products, snapshots)
        directions = {name: weight.new_empty(2, *weight.shape) for name, weight in origin.items()}
        for name, rows in pieces:
            target = directions[name][:, rows]
            target.copy_((torch.from_numpy(mixtures.T) @ differences(name, rows)).view(target.shape))
            bar.update()
    return Plane(origin, directions, products @ mixtures, explained)


def _chunks(weight: Tensor, snapshots: int) -> list[slice]:
    rows = max(_CHUNK_VALUES // (snapshots * weight[0].numel()), 1)
    return [slice(start, min(start + rows, len(weight))) for start in range(0, len(weight), rows)]


def _principal_mixtures(products: np.ndarray, snapshots: Sequence[Snapshot]) -> tuple[np.ndarray, list[float]]:
    """How much of each checkpoint makes up each direction, and the share of the variance that it explains."""
    for snapshot, size in zip(snapshots, products.diagonal(), strict=True):
        if not np.isfinite(size):
            raise UsageError(f"The weights in {snapshot.folder} are not finite.")
    centring = np.eye(len(products)) - 1 / len(products)
    variances, vectors = (part[..., ::-1] for part in np.linalg.eigh(centring @ products @ centring))
    if variances[1] <= _NO_VARIANCE * variances[0]:
        raise UsageError("The checkpoints lie on one line or at one point, so they span no plane.")
    # A direction's sign is arbitrary. This one puts the first checkpoint on the left and below.
    mixtures = vectors[:, :2] / np.sqrt(variances[:2]) * np.where(vectors[0, :2] > 0, -1, 1)
    return mixtures, (variances[:2] / variances.sum()).tolist()
