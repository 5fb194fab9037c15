"""How the best peak moves with a run's length and its rise: `python -m benchmarks.range_test.peak_fit`."""

import math
from dataclasses import replace

import numpy as np

from benchmarks.range_test.grid import grown_grid
from benchmarks.records import print_table
from benchmarks.runs.trials import search, trial
from hf_clr.range_test.rule import read_curve

LEXICAL = {"initialization": "lexical"}
LENGTHS, PEAKS = (500, 2000, 8000), (1e-3, 2e-3, 4e-3, 8e-3)
# The optimizer, its start, and the peaks that each rise is tried with.
RISES = [
    ("adamw", {}, {0.05: PEAKS, 0.2: PEAKS[:-1], 0.5: PEAKS}),
    ("adamw", LEXICAL, dict.fromkeys((0.05, 0.3), PEAKS[1:])),
    ("muon", {}, {0.02: (2.5e-3, 5e-3, 1e-2)}),
]


def best_peak(optimizer, **changes):
    """The vertex of a parabola through a grid's best peak and its two neighbours, in steps of 2."""

    def nll_at(peak):
        return trial("talks-micro", optimizer, learning_rate=peak, **changes).get("eval_nll", math.inf)

    losses = grown_grid(nll_at, 8e-3, neighbours=(0.5, 2))
    best = min(losses, key=losses.get)
    square, slope, _ = np.polyfit((-1, 0, 1), [losses[best * share] for share in (0.5, 1, 2)], 2)
    return best * 2 ** (-slope / (2 * square))


def by_length(optimizer, **changes):
    best = [best_peak(optimizer, max_steps=length, **changes) for length in LENGTHS]
    # A sweep is as long as it gets at 500 updates under Muon, and at 2,000 under Adam.
    swept = [min(length, 500 if optimizer == "muon" else 2000) for length in LENGTHS]
    curves = [search("talks-micro", optimizer, max_steps=length, **changes) for length in swept]
    found = [
        read_curve(replace(curve, scaled_start=True), length).max_lr
        for curve, length in zip(curves, LENGTHS, strict=True)
    ]
    power = np.polyfit(np.log(LENGTHS), np.log(best), 1)[0]
    return [optimizer, *(f"{peak:.2g}, found {ours:g}" for peak, ours in zip(best, found, strict=True)), f"{power:.2f}"]


def by_rise(optimizer, changes, rise, peaks):
    runs = [trial("captions-600", optimizer, rise_fraction=rise, learning_rate=peak, **changes) for peak in peaks]
    ends = [f"{run['learning_rate']:g}: {'collapsed' if run['collapsed'] else run['eval_nll']}" for run in runs]
    return [optimizer, changes, round(rise * runs[0]["updates"]), ", ".join(ends)]


if __name__ == "__main__":
    print_table(["Optimizer", *LENGTHS, "Power of the length"], [by_length("muon"), by_length("adamw", **LEXICAL)])
    rows = [by_rise(optimizer, changes, *rise) for optimizer, changes, rises in RISES for rise in rises.items()]
    print_table(["Optimizer", "Changes", "Rise, updates", "NLL at each peak"], rows)
