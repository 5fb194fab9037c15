"""What a range test found: its verdict, its file and its picture."""

import io
import math
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import UsageError, first_line
from ..storage.files import read_json, staged, write_json
from ..storage.manifest import FORMAT_VERSION, RANGE_TEST_FILE
from ..storage.migrations import current_range_test
from .rule import Curve, Limits, Reading, read_curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class RangeTestResult:
    """The lowest and the peak learning rate that a range test found (its bounds), and the loss curve behind them.

    Attributes:
        base_lr: The lowest rate of a cycle.
        max_lr: The peak learning rate. Give it as `learning_rate`, whether your schedule is cyclical or a stock one.
        confident: If False, the bounds are cautious ones, and `advice` says why and which range to try.
        updates: All the updates that the search spent.
        first_stall: The learning rate at which the loss stops falling, if it does.
        second_stall: The higher learning rate at which the loss clearly rises again, if it does.
        advice: Why the bounds are only cautious ones and which range to try, or None.
        curve: The `rates` that were tried, and the `losses` that were measured.
    """

    base_lr: float
    max_lr: float
    confident: bool
    updates: int
    first_stall: float | None
    second_stall: float | None
    advice: str | None
    curve: Curve

    @classmethod
    def read(
        cls, curve: Curve, run_updates: int, rise_updates: float | None = None, limits: Limits | None = None
    ) -> "RangeTestResult":
        """Find the bounds in a loss curve, for a training run of `run_updates` updates.

        `curve` is the `curve` of an earlier result. `rise_updates` is the length of the run's warm-up, in updates.
        Give it only for a sequence-to-sequence model with random weights. If you give `limits`, an
        `hf_clr.range_test.rule.Limits`, the peak is kept between its `lowest` and `highest` values.
        """
        reading = (limits or Limits()).apply(read_curve(curve, run_updates, rise_updates))
        stalls = reading.first_stall, reading.second_stall
        return cls(reading.base_lr, reading.max_lr, not reading.advice, curve.updates, *stalls, reading.advice, curve)

    @classmethod
    def load(cls, path: str | Path) -> "RangeTestResult":
        """Open a `range_test.json`, or the folder that holds one."""
        path = Path(path, RANGE_TEST_FILE) if Path(path).is_dir() else Path(path)
        try:
            return cls.from_dict(read_json(path))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"Cannot read the range test {path}: {first_line(error)}.") from error

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "RangeTestResult":
        """The opposite of `to_dict`."""
        stored = dict(current_range_test(stored))
        if not 0 < stored["base_lr"] <= stored["max_lr"] < math.inf:
            raise ValueError("its bounds are no rates")
        stored["curve"] = Curve.from_dict(stored["curve"])
        return cls(**stored)

    def to_dict(self) -> dict[str, Any]:
        """The content of `range_test.json`."""
        return {"format_version": FORMAT_VERSION, **asdict(self), "curve": self.curve.to_dict()}

    def save(self, path: str | Path) -> Path:
        """Write the result as a JSON file with its plot beside it, and return the JSON file's path.

        `path` is either the JSON file's own path, ending in `.json`, or the folder to write both files into.
        """
        path = Path(path) if Path(path).suffix == ".json" else Path(path, RANGE_TEST_FILE)
        self.plot(path.with_suffix(".png"))
        write_json(path, self.to_dict())
        return path

    def plot(self, path: str | Path | None = None) -> "Figure":
        """Draw the curve with its bounds, and save the picture at `path` if there is one."""
        figure = draw(self.curve, Reading(self.base_lr, self.max_lr, self.first_stall, self.second_stall, self.advice))
        if path is not None:
            with staged(Path(path)) as draft:
                figure.savefig(draft, dpi=110, format=Path(path).suffix[1:] or "png")
        return figure

    def report(self, integrations: Sequence[str]) -> None:
        """Print the result, and send it to W&B if `integrations`, the Trainer's `report_to`, includes `wandb`."""
        print(self, file=sys.stderr)
        if "wandb" in integrations:
            import wandb
            from PIL import Image

            run = wandb.run or wandb.init(project=os.environ.get("WANDB_PROJECT", "huggingface"))
            facts = {name: getattr(self, name) for name in ("base_lr", "max_lr", "confident", "updates")}
            # Given the figure itself, wandb would need pyplot, and so a display backend.
            facts["curve"] = wandb.Image(Image.open(io.BytesIO(self._repr_png_())))
            run.log({f"range_test/{name}": value for name, value in facts.items()})

    def __repr__(self) -> str:
        bounds = f"base {self.base_lr:.2g}, peak {self.max_lr:.2g}, from {self.updates} updates"
        return f"Range test: {bounds}." if self.confident else f"Range test, unsure: {bounds}. {self.advice}"

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.plot().savefig(picture, format="png")
        return picture.getvalue()


def draw(curve: Curve, reading: Reading) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    (rates, losses) = curve.finite()
    smooth = curve.smoothed()
    axes.set(
        xscale="log",
        xlabel="Learning rate",
        ylabel="Validation loss" if curve.loss == "validation" else "Training loss",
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
