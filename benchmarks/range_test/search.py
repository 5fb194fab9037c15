"""The range test against a grid, task by task: `python -m benchmarks.range_test.search [TASK ...]`."""

import sys

from benchmarks.range_test.grid import SEED, grid, trial, validation_nll
from benchmarks.range_test.rivals import steepest_slope, valley
from benchmarks.range_test.tasks import TASKS
from benchmarks.records import Record, print_table
from hf_clr import RangeTestResult, find_learning_rate
from hf_clr.range_test.rule import Curve

CURVES = Record("rate_curves")
NOISE_TASK, NOISE_SEEDS = "m30k-256", (SEED, 1, 2)


def compact(result):
    """A range test's curve, to five digits."""
    curve = result.to_dict()["curve"]
    for column in ("rates", "losses"):
        curve[column] = [value and float(f"{value:.5g}") for value in curve[column]]
    return curve


def sweep(name, loss="validation", seed=SEED):
    """The task's range test. The curve is on record, and today's rule reads it."""
    task = TASKS[name]

    def measure():
        trainer = task.build(name, task.updates, task.grid_start, None, seed)
        curve = compact(find_learning_rate(trainer, loss=loss))
        before = validation_nll(trainer) if task.fine_tuning else None
        return {"run_updates": task.updates, "nll_before": before, "curve": curve}

    search = CURVES.once(measure, task=name, loss=loss, seed=seed)
    # These runs rise for half of their length or under Muon, so none is quick enough to lower the peak.
    return RangeTestResult.read(Curve.from_dict(search["curve"]), task.updates), search


def compare(name):
    """The task's row of the table."""
    task, (result, search) = TASKS[name], sweep(name)
    losses = grid(name)
    best_peak, best = min(losses.items(), key=lambda point: point[1])
    found = trial(name, result.max_lr)
    regret = f"{found / best - 1:+.1%}"
    if task.fine_tuning:
        regret += f", keeps {(search['nll_before'] - found) / (search['nll_before'] - best):.0%}"
    rivals = (f"{rule(result.curve):.2g}" for rule in (steepest_slope, valley))
    cost = f"{result.updates} of {task.updates:,}"
    return [task.title, f"{best_peak:g}", f"{best:.3f}", f"{result.max_lr:g}", f"{found:.3f}", regret, cost, *rivals]


def seed_noise():
    """The search and the run at its peak, repeated from other weights and in another order."""
    peaks = [sweep(NOISE_TASK, seed=seed)[0].max_lr for seed in NOISE_SEEDS]
    losses = [trial(NOISE_TASK, peaks[0], seed=seed) for seed in NOISE_SEEDS]
    return (
        f"{NOISE_TASK} on {len(peaks)} seeds: found peaks {peaks}; NLL at {peaks[0]:g}: {[round(x, 3) for x in losses]}"
    )


if __name__ == "__main__":
    names = sys.argv[1:] or TASKS
    header = ["Task", "Grid's best", "NLL", "Found", "NLL", "Regret", "Search updates", "Steepest slope", "Valley"]
    rows = [compare(name) for name in names]
    noise = seed_noise() if NOISE_TASK in names else ""
    print_table(header, rows)
    print(f"\n{noise}")
