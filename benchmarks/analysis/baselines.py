"""The automatic run against tuned stock schedules: `python -m benchmarks.analysis.baselines [SCHEDULE ...]`."""

import sys
from functools import partial
from itertools import product
from statistics import mean

from benchmarks.analysis.trials import SEEDS, best_nll, trial
from benchmarks.records import RECIPES, print_table, spread
from hf_clr.config.recipes import read_yaml

GRID = {name: axis["values"] for name, axis in read_yaml(RECIPES / "sweeps/baselines.yaml")["parameters"].items()}


def candidates(schedule):
    """The triangle has one candidate, with no rate, so a range test finds it."""
    points = [(None, None)] if schedule == "triangular" else product(GRID["learning_rate"], GRID["warmup_epochs"])
    return [{"lr_scheduler_type": schedule, "learning_rate": peak, "warmup_epochs": warmup} for peak, warmup in points]


def tuned(schedule):
    """The winner on validation data with the first seed, its runs on every seed, and the updates to get the first."""
    run = partial(trial, "baselines")
    tried = [(run(**flags, seed=SEEDS[0]), flags) for flags in candidates(schedule)]
    _, winner = min(tried, key=lambda pair: best_nll(pair[0]))
    cost = sum(each["updates"] + each.get("search", {}).get("updates", 0) for each, _ in tried)
    return winner, [run(**winner, seed=seed) for seed in SEEDS], cost


if __name__ == "__main__":
    rows, curves = [], []
    schedules = sys.argv[1:] or ["triangular", *GRID["lr_scheduler_type"]]
    for schedule in schedules:
        winner, runs, cost = tuned(schedule)
        peaks = ", ".join(dict.fromkeys(f"{each['learning_rate']:.2g}" for each in runs))
        scores = [spread(map(best_nll, runs), ".3f"), spread((each["test_bleu"] for each in runs), ".1f")]
        rows.append([schedule, peaks, winner["warmup_epochs"] or "", *scores, f"{cost:,}"])
        by_epoch = zip(*(each["eval_nlls"] for each in runs), strict=True)
        curves.append([schedule, *(f"{mean(nlls):.3f}" for nlls in by_epoch)])
    print_table(["Schedule", "Peak", "Warm-up, epochs", "Validation NLL", "Test BLEU", "Updates, with tuning"], rows)
    print()
    print_table(["Validation NLL after epoch", *range(1, len(curves[0]))], curves)
