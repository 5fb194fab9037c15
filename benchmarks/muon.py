"""Muon against AdamW from scratch: `python -m benchmarks.muon [short] [grid] [whole] [seeds]`."""

import sys

from .records import print_table, spread
from .trials import trial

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
        (captions, "muon", {"initialization": "stock", "learning_rate": 5e-3}),
        (captions, "muon", {}),
        (talks, "adamw", {"learning_rate": 2.5e-3}),  # The peak that its search finds.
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


def whole(seeds=({},), runs=(("captions-6-epochs", "muon"),)):
    """`recipes/multi30k.yaml`."""
    rows = []
    for task, optimizer in runs:
        trials = [trial(task, optimizer, **seed) for seed in seeds]
        columns = {"learning_rate": ".2g", "eval_nll": ".3f", "eval_bleu": ".1f", "test_bleu": ".1f"}
        rows.append(
            [task, optimizer, *(spread((each[key] for each in trials), style) for key, style in columns.items())]
        )
    print_table(["Task", "Optimizer", "Peak", "Validation NLL", "Validation BLEU", "Test BLEU"], rows)


def seeds():
    """Three seeds on both corpora, which takes hours."""
    runs = [("captions-6-epochs", "muon"), ("talks-2-epochs", "muon"), ("talks-2-epochs", "adamw")]
    whole(({}, {"seed": 1}, {"seed": 2}), runs)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("short", "grid", "whole"):
        {"short": short, "grid": grid, "whole": whole, "seeds": seeds}[part]()
        print()
