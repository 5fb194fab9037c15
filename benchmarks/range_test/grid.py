"""The grid that the range test competes with: peaks in steps of 2, grown until the best is not at an edge."""

import math
from dataclasses import astuple

from benchmarks.range_test.tasks import TASKS
from benchmarks.records import Record, rounded
from hf_clr.errors import TrainingError

TRIALS = Record("rate_trials")
SEED = 42


def validation_nll(trainer):
    metrics = trainer.evaluate()
    nll = metrics.get("eval_nll", metrics["eval_loss"])
    return nll if math.isfinite(nll) else None


def trial(name, peak, base=None, seed=SEED):
    """The final validation NLL of one whole run, or infinity if it diverged."""

    def measure():
        task = TASKS[name]
        trainer = task.build(name, task.updates, peak, base, seed)
        try:
            trainer.train()
        except TrainingError:
            return {"nll": None}
        checks = [rounded(list(astuple(check))) for check in trainer.guard.checks] if hasattr(trainer, "guard") else []
        return {"nll": validation_nll(trainer), "updates": task.updates, "checks": checks}

    return TRIALS.once(measure, task=name, peak=peak, base=base, seed=seed)["nll"] or math.inf


def grid(name):
    """The NLL at each peak."""
    start = TASKS[name].grid_start
    losses = {start: trial(name, start)}
    while True:
        best = min(losses, key=losses.get)
        missing = [peak for peak in (best * 2, best / 2) if peak not in losses]
        if not missing:
            return dict(sorted(losses.items()))
        losses[missing[0]] = trial(name, missing[0])
