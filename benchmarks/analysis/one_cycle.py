"""One triangular cycle against inverse square root, on all of IWSLT15 English-Vietnamese.

`python -m benchmarks.analysis.one_cycle [SCHEDULE@PEAK ...]` runs trials of `recipes/sweeps/one-cycle.yaml`.
With no trial named, it runs all six.
"""

import sys

from benchmarks.analysis.trials import best_nll, trial
from benchmarks.records import print_table

TRIALS = [f"{schedule}@{peak}" for schedule in ("triangular", "inverse_sqrt") for peak in (5e-4, 1e-3, 2e-3)]


def main(*names):
    rows = []
    for name in names or TRIALS:
        schedule, peak = name.split("@")
        figures = trial("one-cycle", "iwslt15-en-vi", lr_scheduler_type=schedule, learning_rate=float(peak))
        rows.append([schedule, peak, f"{best_nll(figures):.3f}", f"{figures.get('test_bleu', 0):.1f}"])
    print_table(["Schedule", "Peak", "Best NLL", "Test BLEU"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
