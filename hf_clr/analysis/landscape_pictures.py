"""A landscape as contours and as a surface, with each run's path coloured by its learning rate."""

from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Line3DCollection

from .landscape_plane import Trajectory

PICTURE_FILES = ("contours.png", "surface.png")
_INCHES = (8.5, 6.5)
_DPI = 110
_LEVELS = 18
_PATH_POINTS = 400
_MARKERS = "osD^vP<>"
_RATE_COLOURS = colormaps["plasma"].with_extremes(bad="dimgray")


def draw_landscape(content: dict[str, Any], trajectories: list[Trajectory], folder: Path) -> None:
    paths = [_dense_path(*pair) for pair in zip(content["trajectories"], trajectories, strict=True)]
    rates = np.concatenate([path[:, 2] for path in paths])
    colours = ScalarMappable(Normalize(0, rates[np.isfinite(rates)].max(initial=0) or 1), _RATE_COLOURS)
    for name, draw in (("contours", _contours), ("surface", _surface)):
        figure = Figure(figsize=_INCHES, layout="constrained")
        axes = draw(figure, content, paths, colours)
        for label, rank, share in zip(
            (axes.set_xlabel, axes.set_ylabel), ("First", "Second"), content["explained_variance"], strict=True
        ):
            label(f"{rank} direction ({share:.0%} of the variance)")
        unit = "pairs" if "pairs" in content else "lines"
        axes.set_title(f"Validation NLL on {content[unit]:,} {unit}")
        if np.isfinite(rates).any():
            figure.colorbar(
                colours, ax=axes, label="Learning rate", shrink=0.7, pad=0.08 if name == "surface" else 0.02
            )
        figure.savefig(folder / f"{name}.png", dpi=_DPI)


def _dense_path(described: dict[str, Any], trajectory: Trajectory) -> np.ndarray:
    """Rows of x, y and rate, along straight lines between checkpoints, so that a cycle between two of them shows."""
    steps = np.union1d(np.linspace(trajectory.steps[0], trajectory.steps[-1], _PATH_POINTS), trajectory.steps)
    places = [np.interp(steps, trajectory.steps, described[axis]) for axis in "xy"]
    return np.stack([*places, trajectory.rates(steps)], axis=1)


def _segments(points: np.ndarray) -> list[np.ndarray]:
    return list(np.stack([points[:-1], points[1:]], axis=1))


def _contours(figure: Figure, content: dict[str, Any], paths: list[np.ndarray], colours: ScalarMappable) -> Any:
    axes = figure.subplots()
    losses = np.array(content["losses"], float)
    # Closer together near the minimum, where the loss changes slowly.
    low = np.nanmin(losses)
    high = np.nanmax(losses)
    levels = low + max(high - low, 1e-6) * np.linspace(0, 1, _LEVELS) ** 2
    axes.contourf(content["x"], content["y"], losses, levels, cmap="Greys", alpha=0.45)
    lines = axes.contour(content["x"], content["y"], losses, levels[1:], colors="slategray", linewidths=0.6)
    axes.clabel(lines, levels[2::2], fmt="%.2f", fontsize=8, colors="black")
    handles = []
    for path, run, marker in zip(paths, content["trajectories"], cycle(_MARKERS)):
        line = LineCollection(_segments(path[:, :2]), colors=colours.to_rgba(path[1:, 2]), linewidths=3, zorder=3)
        axes.add_collection(line).set_capstyle("round")
        handles += axes.plot(run["x"], run["y"], marker, color="white", markeredgecolor="black", markersize=5, zorder=4)
        axes.annotate(f"update {run['steps'][0]:,}", (run["x"][0], run["y"][0]), (6, -12), textcoords="offset points")
    handles += axes.plot(0, 0, "*", color="crimson", markersize=14, zorder=5)
    labels = [*(run["run"] for run in content["trajectories"]), f"Final model: {content['final_loss']:.3f}"]
    for text in figure.legend(handles, labels, loc="outside lower left", frameon=False, fontsize=9).get_texts():
        text.set_parse_math(False)
    return axes


def _surface(figure: Figure, content: dict[str, Any], paths: list[np.ndarray], colours: ScalarMappable) -> Any:
    axes: Any = figure.add_subplot(projection="3d", computed_zorder=False)
    xs, ys, losses = (np.array(content[name], float) for name in ("x", "y", "losses"))
    axes.plot_surface(*np.meshgrid(xs, ys), losses, cmap="Blues", edgecolor="slategray", linewidth=0.2, alpha=0.75)
    for path in paths:
        heights = [np.interp(y, ys, [np.interp(x, xs, row) for row in losses]) for x, y, _ in path]
        points = np.column_stack([path[:, :2], heights])
        line = Line3DCollection(_segments(points), colors=colours.to_rgba(path[1:, 2]), linewidths=3, zorder=3)
        line.set_capstyle("round")
        axes.add_collection3d(line, autolim=False)
    axes.plot(0, 0, content["final_loss"], "*", color="crimson", markersize=14, zorder=4)
    axes.set_zlabel("NLL")
    axes.view_init(elev=35, azim=-60)
    return axes
