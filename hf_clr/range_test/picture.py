"""A range test's curve, with its bounds and stalls marked."""

from typing import TYPE_CHECKING

import numpy as np

from .rule import Curve, Reading

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw(curve: Curve, reading: Reading) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    (rates, losses), smooth = curve.finite(), curve.smoothed()
    axes.set(
        xscale="log",
        xlabel="Learning rate",
        ylabel="Training loss" if curve.loss == "train" else "Validation loss",
    )
    axes.set_title(
        f"Range test, {curve.updates} updates" + (": unsure, so the bounds are cautious" if reading.advice else "")
    )
    axes.plot(rates, losses, ".", color="tab:blue", alpha=0.4)
    axes.plot(rates, smooth, color="tab:blue")
    axes.axvspan(reading.base_lr, reading.max_lr, color="tab:green", alpha=0.08)
    axes.axvline(reading.base_lr, color="tab:green", linestyle="--", label=f"Base {reading.base_lr:.2g}")
    axes.axvline(reading.max_lr, color="tab:green", label=f"Peak {reading.max_lr:.2g}")
    for name, rate, marker in (("First", reading.first_stall, "v"), ("Second", reading.second_stall, "^")):
        if rate is not None:
            height = np.interp(np.log(rate), np.log(rates), smooth)
            axes.plot(rate, height, marker, color="tab:orange", markersize=9, label=f"{name} stall {rate:.2g}")
    # A blow-up would flatten the part of the curve that matters.
    if len(losses) and (span := (before := losses[: smooth.argmin() + 1]).max() - losses.min()) > 0:
        axes.set_ylim(losses.min() - 0.1 * span, before.max() + 0.3 * span)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
