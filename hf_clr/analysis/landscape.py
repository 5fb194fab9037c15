"""The validation loss on the plane that training moved in (Li et al. 2018)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from accelerate import PartialState

from ..config.declaring import Range, check_settings, setting
from ..config.values import pick, resolve
from ..errors import UsageError
from ..keywords import LandscapeKeywords
from ..models.tokenizing.settings import Prompt
from ..runtime.processes import map_across_processes, on_main_process
from ..runtime.progress import progress_bar
from ..storage.files import write_json
from ..storage.ownership import OwnedFiles, output_folder
from ..tasks.table import task_of_model, task_part
from .landscape_pictures import PICTURE_FILES, draw_landscape
from .landscape_plane import Plane, Snapshot, Trajectory, fit_plane

LANDSCAPE_FILE = "landscape.json"
FORMAT_VERSION = 1
_OUTPUTS = (LANDSCAPE_FILE, *PICTURE_FILES)
_MARGIN = 0.2


@dataclass
class LandscapeSettings(Prompt):
    """The grid. The loss is measured on the first 500 validation pairs or lines, unless you give max_eval_samples."""

    output_dir: str | None = setting(
        None, "The folder in which to write landscape.json, contours.png and surface.png.", path="output"
    )
    grid_size: int = setting(
        20,
        "A landscape shows the loss at each point of a square grid of model weights. This is the number of points "
        "along each side of that grid.",
        Range(at_least=2, at_most=200, whole=True),
    )

    def __post_init__(self) -> None:
        output_folder(self.output_dir)
        check_settings(self)


def landscape(*runs: str | Path, **settings: Unpack[LandscapeKeywords]) -> dict[str, Any]:
    """Measure and draw the validation loss around the path that training took, as `hf-clr landscape` does.

    Args:
        *runs: Runs' folders, each with three checkpoints or more. The loss is measured on one plane in the space of the
            weights, which is fitted to the checkpoints of all the runs. Its origin is the first run's model.
        **settings: `output_dir` and `grid_size` (20 by default). To measure the loss on a corpus other than the run's
            own, also give the settings that name that corpus.

    Returns:
        The content of `landscape.json`: the axes `x` and `y`, the `losses` on their grid, and the `trajectories`.
        Its `explained_variance` is the share of the checkpoints' variance that lies along each axis.

    Example:
        ```python
        content = hf_clr.landscape("out/demo", output_dir="out/landscape", grid_size=10)
        print(content["explained_variance"])
        ```
    """
    wanted = LandscapeSettings(**resolve(pick(settings, LandscapeSettings), LandscapeSettings))
    if not runs:
        raise UsageError("Name one run's folder, or several.")
    folders = [Path(run).expanduser() for run in runs]
    trajectories = [*map(Trajectory.open, folders)]
    slice_loss = task_part(task_of_model(trajectories[0].final.folder), "slice_loss")
    values = resolve(settings, LandscapeSettings, slice_loss.data_settings)
    files = OwnedFiles(output_folder(wanted.output_dir), "landscape")
    files.check(_OUTPUTS)
    files.folder.mkdir(parents=True, exist_ok=True)

    state = PartialState(cpu=not torch.accelerator.is_available())
    loss = slice_loss(folders[0], trajectories[0].final.folder, values, state.device)
    weights = _matrices(loss.model, trajectories[0].final)
    snapshots = [snapshot for trajectory in trajectories for snapshot in trajectory.checkpoints]
    plane = fit_plane({name: weight.clone() for name, weight in weights.items()}, snapshots, state.is_main_process)
    xs, ys = (_axis(plane.coordinates[:, index], wanted.grid_size) for index in (0, 1))

    def measure(points: Sequence[tuple[float, float]]) -> list[float | None]:
        losses = []
        for x, y in progress_bar(points, "Measuring the loss", unit=" points", disable=not state.is_main_process):
            plane.move(weights, x, y)
            losses.append(nll if math.isfinite(nll := loss()) else None)
        return losses

    final_loss, *grid = map_across_processes(measure, [(0.0, 0.0), *((x, y) for y in ys for x in xs)])
    content = {
        "format_version": FORMAT_VERSION,
        "final_loss": final_loss,
        loss.unit: loss.rows,
        "explained_variance": plane.explained_variance,
        "x": xs,
        "y": ys,
        "losses": [grid[start : start + len(xs)] for start in range(0, len(grid), len(xs))],
        "trajectories": _describe(trajectories, plane),
    }

    def save() -> None:
        with files.writing() as draft:
            write_json(draft / LANDSCAPE_FILE, content)
            draw_landscape(content, trajectories, draft)

    on_main_process(save)
    return content


def _matrices(model: torch.nn.Module, saved: Snapshot) -> dict[str, torch.Tensor]:
    """The weights that move, by their saved names. Biases and norms do not, and tied weights count once."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    names: dict[int, str] = {}
    for name in sorted(saved.shapes.keys() & parameters.keys()):
        names.setdefault(id(parameters[name]), name)
    return {name: parameters[name].detach() for name in names.values() if parameters[name].ndim > 1}


def _axis(coordinates: np.ndarray, size: int) -> list[float]:
    low = min(coordinates.min(), 0)
    high = max(coordinates.max(), 0)
    return np.linspace(low - _MARGIN * (high - low), high + _MARGIN * (high - low), size).tolist()


def _describe(trajectories: list[Trajectory], plane: Plane) -> list[dict[str, Any]]:
    ends = np.cumsum([len(trajectory.steps) for trajectory in trajectories])
    return [
        {
            "run": trajectory.name,
            "steps": trajectory.steps,
            "x": points[:, 0].tolist(),
            "y": points[:, 1].tolist(),
            "learning_rates": [
                None if math.isnan(rate) else rate for rate in trajectory.rates(np.array(trajectory.steps))
            ],
        }
        for trajectory, points in zip(trajectories, np.split(plane.coordinates, ends[:-1]), strict=True)
    ]
