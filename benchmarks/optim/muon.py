"""Muon against AdamW from scratch: `python -m benchmarks.optim.muon [short] [grid]`."""

import sys

from benchmarks.records import print_table
from benchmarks.runs.trials import SCALED, trial

SHORT_TASKS = ("captions-400", "talks-600")
PEAKS = (2.5e-3, 5e-3, 1e-2)


def found(figures):
    return f"{figures['eval_nll']:.3f} at {figures['learning_rate']:g}"


def short():
    """What the optimizer and the initialisation each bring."""
    captions, talks = SHORT_TASKS
    runs = [
        (captions, "adamw", {}),
        (captions, "adamw", {"initialization": "scaled"}),
        (captions, "muon", SCALED | {"initialization": "stock", "learning_rate": 5e-3}),
        (captions, "muon", SCALED | {"learning_rate": 5e-3}),
        (captions, "muon", {}),
        (talks, "adamw", {"learning_rate": 2.5e-3}),
        (talks, "muon", SCALED | {"learning_rate": 5e-3}),
        (talks, "muon", {}),
    ]
    rows = [[task, optimizer, changes, found(trial(task, optimizer, **changes))] for task, optimizer, changes in runs]
    print_table(["Task", "Optimizer", "Changes", "Validation NLL"], rows)


def grid():
    """The found peak against a grid of peaks."""
    rows = []
    for task in SHORT_TASKS:
        losses, automatic = [trial(task, "muon", learning_rate=peak)["eval_nll"] for peak in PEAKS], trial(task, "muon")
        rows.append([task, *losses, found(automatic), f"{automatic['eval_nll'] / min(losses) - 1:+.1%}"])
    print_table(["Task", *PEAKS, "Found", "Regret"], rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("short", "grid"):
        {"short": short, "grid": grid}[part]()
        print()
