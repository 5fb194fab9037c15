"""Forty automatic runs, against their found peaks and half: `python -m benchmarks.trainer.automatic [SEED ...]`."""

import math
import sys

from benchmarks.records import print_table
from benchmarks.runs.trials import trial

SEEDS = range(1, 41)
# A run's seed picks one entry of each. Their lengths share no factor, so that the entries meet in many ways.
TASKS = ("demo", "captions-micro", "talks-micro", "captions-600", "talks-600")
STARTS = (("muon", "lexical"), ("adamw", "lexical"), ("muon", "lexical"), ("adamw", "stock"))
RISES = (0.05, 0.1, 0.5, 0.05, 0.2, 0.3, 0.125)
# Updates, and tokens in each.
SIZES = {"tiny": ((300, 512), (400, 256), (300, 384)), "micro": ((300, 1024), (800, 256), (400, 512))}


def design(seed):
    sizes = SIZES["micro" if "micro" in TASKS[seed % len(TASKS)] else "tiny"]
    task, (optimizer, start), rise, (updates, tokens) = (
        each[seed % len(each)] for each in (TASKS, STARTS, RISES, sizes)
    )
    changes = {"seed": seed, "initialization": start, "rise_fraction": rise, "max_steps": updates, "max_tokens": tokens}
    return task, optimizer, changes | {"eval_strategy": "no", "max_predict_samples": 1}


def compare(seed):
    """The automatic run, and its NLL over the better of two runs that the guard leaves alone."""
    task, optimizer, changes = design(seed)
    run = trial(task, optimizer, **changes)
    found = run["found"]
    # With no rewind, the automatic run is the run at its found peak.
    at_found = trial(task, optimizer, learning_rate=found, **changes) if run["rewinds"] else run
    at_half = trial(task, optimizer, learning_rate=found / 2, **changes)
    return run, run["eval_nll"] / min(each.get("eval_nll", math.inf) for each in (at_found, at_half)) - 1


if __name__ == "__main__":
    rows, settings = [], ("initialization", "max_steps", "max_tokens", "rise_fraction")
    for seed in map(int, sys.argv[1:] or SEEDS):
        (task, optimizer, changes), (run, excess) = design(seed), compare(seed)
        figures = [run[key] for key in ("found", "rewinds", "collapsed", "eval_nll")]
        rows.append([seed, task, optimizer, *map(changes.get, settings), *figures, f"{excess:+.1%}"])
    print_table(["Seed", "Task", "Optimizer", *settings, "Found", "Rewinds", "Collapsed", "NLL", "Excess"], rows)
