"""The peak that `auto_find_lr` chooses, against a grid: `python -m benchmarks.range_test.chosen [TASK ...]`.

A second table has what shortened sweeps read.
"""

import sys

from benchmarks.range_test.grid import ALL_TASKS, SEED, grid, trial, validation_nll
from benchmarks.range_test.other_tasks import OTHER_TASKS
from benchmarks.range_test.search import compact
from benchmarks.records import Record, print_table
from hf_clr import RangeTestResult, find_learning_rate
from hf_clr.range_test.estimate import estimate_peak, peak_limits
from hf_clr.range_test.rule import Curve
from hf_clr.range_test.search import search_updates

SWEEPS = Record("rate_sweeps")
SEEDS = (SEED, 1, 2)
# Each task's lengths of sweep, and its seeds.
SHORTENED = {
    "m30k-short": ((30, 60), [SEED]),
    "iwslt-short": ((30, 60), [SEED]),
    "muon": ((30, 60), [SEED]),
    "t5-lora": ([30], [SEED]),
    "ptb-gpt2": ([30], [SEED]),
    "trl": ([30], [SEED]),
    "classifier": ([60], SEEDS),
    "embeddings": ([60], SEEDS),
}
USUAL_SWEEP = 100


def build(name, seed=SEED):
    task = ALL_TASKS[name]
    return task.build(name, task.updates, task.grid_start, None, seed)


def sweep(name, updates, seed=SEED):
    """The peak that today's rule reads from the recorded curve, and the loss before any training."""

    trainer = build(name, seed)

    def measure():
        curve = compact(find_learning_rate(trainer, num_updates=updates))
        return {"nll_before": validation_nll(trainer), "curve": curve}

    search = SWEEPS.once(measure, task=name, num_updates=updates, seed=seed)
    curve, run_updates = Curve.from_dict(search["curve"]), ALL_TASKS[name].updates
    rise = run_updates / 2 if curve.loss == "sample" else None  # Only a fresh translator is read on a sample.
    return RangeTestResult.read(curve, run_updates, rise, peak_limits(trainer)).max_lr, search["nll_before"]


def compare(name):
    task, trainer = OTHER_TASKS[name], build(name)
    updates = search_updates(trainer, task.updates)
    found, before = sweep(name, updates or USUAL_SWEEP)
    peak = found if updates else estimate_peak(trainer, is_short=True)
    best_peak, best = min(grid(name).items(), key=lambda point: point[1])
    loss = trial(name, peak)
    source = f"a search of {updates}" if updates else "an estimate"
    figures = [f"{before:.3f}", f"{best:.3f} at {best_peak:g}", f"{loss:.3f} at {peak:g}"]
    return [task.title, task.updates, source, *figures, f"{(loss - best) / (before - best):.1%}"]


def shortened(name):
    lengths, seeds = SHORTENED[name]
    losses = grid(name)
    peaks = (f"{updates}: " + ", ".join(f"{sweep(name, updates, seed)[0]:g}" for seed in seeds) for updates in lengths)
    return [ALL_TASKS[name].title, f"{min(losses, key=losses.get):g}", "; ".join(peaks)]


if __name__ == "__main__":
    names = sys.argv[1:] or ALL_TASKS
    chosen = [compare(name) for name in names if name in OTHER_TASKS]
    sweeps = [shortened(name) for name in names if name in SHORTENED]
    print_table(["Task", "Updates", "Peak from", "Loss before", "Grid's best", "Chosen", "Gain lost"], chosen)
    print_table(["Task", "Grid's best", "Peaks read, by the sweep's updates"], sweeps)
