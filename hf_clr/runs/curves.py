"""The picture of a run: its rate and its losses."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

TRANSLATION_SCORES = {"eval_bleu": "BLEU", "eval_chrf": "chrF"}
# Measuring the labels to find the margins would take as long as drawing.
_MARGINS = {"left": 0.14, "right": 0.98, "bottom": 0.09, "top": 0.94, "hspace": 0.07}


def series(history: list[dict[str, Any]], name: str, against: str = "step") -> tuple[list[float], list[float]]:
    entries = [entry for entry in history if name in entry and against in entry]
    return [entry[against] for entry in entries], [entry[name] for entry in entries]


def further_losses(entry: Mapping[str, Any]) -> list[tuple[str, float]]:
    """The name and the NLL of each validation set but the first."""
    return [(found[1], entry[key]) for key in entry if (found := re.fullmatch("eval_(.+)_nll", key))]


def draw_curves(history: list[dict[str, Any]], plan: Any, trouble: Any, path: Path) -> None:
    """`plan` and `trouble` are the trainer's and its guard's."""
    from matplotlib.figure import Figure

    has_scores = any("eval_bleu" in entry for entry in history)
    heights = (1, 2, 1) if has_scores else (1, 2)
    figure = Figure(figsize=(7, 7 if has_scores else 5.5))
    rates, losses, *scores = figure.subplots(len(heights), sharex=True, height_ratios=heights, gridspec_kw=_MARGINS)
    # The log is too coarse for short cycles. It serves for a stock schedule, and for a later stage.
    planned = plan.rates(min(history[-1]["step"], plan.total_updates))
    logged = [point for point in zip(*series(history, "learning_rate"), strict=True) if point[0] > len(planned)]
    rates.plot(*zip(*enumerate(planned, 1), *logged, strict=True), color="tab:green")
    rates.set(ylabel="Learning rate", ylim=(0, None))
    losses.plot(*series(history, "loss"), label="Training loss (with its regularisation)")
    if any("eval_nll" in entry for entry in history):
        losses.plot(*series(history, "eval_nll"), "o-", label="Validation NLL")
    for name in dict.fromkeys(name for entry in history for name, _ in further_losses(entry)):
        losses.plot(*series(history, f"eval_{name}_nll"), ".:", label=f"Validation NLL, {name}")
    for rewind in plan.rewinds:
        label = f"Rewound from update {rewind.step:,}, with {rewind.remedy}"
        losses.axvline(rewind.back_to, color="tab:red", linestyle="--", label=label)
    if trouble:
        rates.set_title(f"The model {trouble.cause}", color="tab:red")
    losses.set(ylabel="Loss per token, in nats")
    losses.legend()
    for axes in scores:
        for (key, name), color in zip(TRANSLATION_SCORES.items(), ("tab:purple", "tab:brown"), strict=True):
            axes.plot(*series(history, key), "o-", color=color, label=name)
        axes.set(ylabel="Validation score")
        axes.legend()
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    figure.axes[-1].set(xlabel="Update")
    figure.savefig(path, dpi=110)
