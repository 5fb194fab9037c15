"""One triangular cycle against inverse square root, on all of IWSLT15 English-Vietnamese.

`python -m benchmarks.analysis.one_cycle [SCHEDULE@PEAK ...]` runs trials of `recipes/sweeps/one-cycle.yaml`.
With no trial named, it runs all six.
"""

import sys

from benchmarks.analysis.trials import best_nll, trial
from benchmarks.records import RECIPES, print_table
from hf_clr.config.recipes import read_yaml

GRID = read_yaml(RECIPES / "sweeps/one-cycle.yaml")["parameters"]
SCHEDULES, PEAKS = (GRID[name]["values"] for name in ("lr_scheduler_type", "learning_rate"))
TRIALS = [f"{schedule}@{peak}" for schedule in SCHEDULES for peak in PEAKS]


def main(*names):
    rows = []
    for name in names or TRIALS:
        schedule, peak = name.split("@")
        figures = trial("one-cycle", "iwslt15-en-vi", lr_scheduler_type=schedule, learning_rate=float(peak))
        rows.append([schedule, peak, f"{best_nll(figures):.3f}", f"{figures.get('test_bleu', 0):.1f}"])
    print_table(["Schedule", "Peak", "Best NLL", "Test BLEU"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
