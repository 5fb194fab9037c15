"""The first two principal directions of a set of checkpoints, without ever holding the set in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..errors import UsageError
from .snapshots import Snapshot

# The values, from all checkpoints together, that are held at once.
_CHUNK_VALUES = 2**21
_NO_VARIANCE = 1e-12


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

    with tqdm(desc="Finding the plane", total=2 * len(pieces), delay=2, leave=False, disable=not progress) as bar:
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
