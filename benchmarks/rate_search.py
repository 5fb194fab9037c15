"""The range test against a grid, task by task: `python -m benchmarks.rate_search [TASK ...]`."""

import math
import time

from hf_clr import RangeTestResult, find_learning_rate
from hf_clr.range_test.rule import Curve

from .rate_grid import SEED, validation_nll
from .rate_tasks import TASKS
from .records import Record

CURVES = Record("rate_curves")


def sweep(name, loss="validation", seed=SEED):
    """The task's range test. The curve is on record, and today's rule reads it."""
    task = TASKS[name]

    def measure():
        trainer = task.build(name, task.updates, task.grid_start, None, seed)
        start = time.perf_counter()
        curve = find_learning_rate(trainer, loss=loss).to_dict()["curve"]
        seconds = round(time.perf_counter() - start)
        for column in ("rates", "losses"):
            curve[column] = [value and float(f"{value:.5g}") for value in curve[column]]
        before = validation_nll(trainer) if task.fine_tuning else None
        return {"run_updates": task.updates, "seconds": seconds, "nll_before": before, "curve": curve}

    trial = CURVES.once(measure, task=name, loss=loss, seed=seed)
    losses = [math.nan if value is None else value for value in trial["curve"]["losses"]]
    return RangeTestResult.read(Curve(**trial["curve"] | {"losses": losses}), task.updates), trial
