"""The picture of a run: its rate and its losses."""

from pathlib import Path
from typing import Any


def series(history: list[dict[str, Any]], name: str, against: str = "step") -> tuple[list[float], list[float]]:
    entries = [entry for entry in history if name in entry and against in entry]
    return [entry[against] for entry in entries], [entry[name] for entry in entries]


def draw_curves(history: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 5.5), layout="constrained")
    rates, losses = figure.subplots(2, sharex=True, height_ratios=(1, 2))
    rates.plot(*series(history, "learning_rate"), color="tab:green")
    rates.set(ylabel="Learning rate", ylim=(0, None))
    losses.plot(*series(history, "loss"), label="Training loss (with its regularisation)")
    if any("eval_nll" in entry for entry in history):
        losses.plot(*series(history, "eval_nll"), "o-", label="Validation NLL")
    losses.set(xlabel="Update", ylabel="Nats per token")
    losses.legend()
    for axes in (rates, losses):
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)
