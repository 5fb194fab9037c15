"""The grid that the range test competes with: peaks in steps of 2, grown until the best is not at an edge."""

import math
import sys
from dataclasses import astuple
from functools import partial

from benchmarks.range_test.other_tasks import OTHER_TASKS
from benchmarks.range_test.tasks import TASKS
from benchmarks.records import Record, rounded
from hf_clr.errors import TrainingError

TRIALS = Record("rate_trials")
SEED = 42
ALL_TASKS = TASKS | OTHER_TASKS


def validation_nll(trainer):
    metrics = trainer.evaluate()
    nll = metrics.get("eval_nll", metrics["eval_loss"])
    return nll if math.isfinite(nll) else None


def trial(name, peak, base=None, seed=SEED):
    """The final validation NLL of one whole run, or infinity if it diverged."""

    def measure():
        task = ALL_TASKS[name]
        trainer = task.build(name, task.updates, peak, base, seed)
        try:
            trainer.train()
        except TrainingError:
            return {"nll": None}
        checks = [rounded(list(astuple(check))) for check in trainer.guard.checks] if hasattr(trainer, "guard") else []
        return {"nll": validation_nll(trainer), "updates": task.updates, "checks": checks}

    return TRIALS.once(measure, task=name, peak=peak, base=base, seed=seed)["nll"] or math.inf


def grown_grid(nll_at, start, neighbours=(2, 0.5)):
    """The NLL at each peak. The best peak's neighbours are tried in this order."""
    losses = {start: nll_at(start)}
    while True:
        best = min(losses, key=losses.get)
        missing = [best * factor for factor in neighbours if best * factor not in losses]
        if not missing:
            return dict(sorted(losses.items()))
        losses[missing[0]] = nll_at(missing[0])


def grid(name):
    return grown_grid(partial(trial, name), ALL_TASKS[name].grid_start)


if __name__ == "__main__":
    for task_name in sys.argv[1:]:
        print(task_name, grid(task_name))
