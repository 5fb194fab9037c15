"""A range test's curve, with its bounds and stalls marked."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .result import RangeTestResult


def draw(result: "RangeTestResult") -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    (rates, losses), smooth = result.curve.finite(), result.curve.smoothed()
    axes.set(
        xscale="log",
        xlabel="Learning rate",
        ylabel="Training loss" if result.curve.loss == "train" else "Validation loss",
    )
    axes.set_title(
        f"Range test, {result.updates} updates" + ("" if result.confident else ": unsure, so the bounds are cautious")
    )
    axes.plot(rates, losses, ".", color="tab:blue", alpha=0.4)
    axes.plot(rates, smooth, color="tab:blue")
    axes.axvspan(result.base_lr, result.max_lr, color="tab:green", alpha=0.08)
    axes.axvline(result.base_lr, color="tab:green", linestyle="--", label=f"Base {result.base_lr:.2g}")
    axes.axvline(result.max_lr, color="tab:green", label=f"Peak {result.max_lr:.2g}")
    for name, rate, marker in (("First", result.first_stall, "v"), ("Second", result.second_stall, "^")):
        if rate is not None:
            height = np.interp(np.log(rate), np.log(rates), smooth)
            axes.plot(rate, height, marker, color="tab:orange", markersize=9, label=f"{name} stall {rate:.2g}")
    # A blow-up would flatten the part of the curve that matters.
    if len(losses) and (span := (before := losses[: smooth.argmin() + 1]).max() - losses.min()) > 0:
        axes.set_ylim(losses.min() - 0.1 * span, before.max() + 0.3 * span)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
