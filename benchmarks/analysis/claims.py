"""The trials behind the paper's seven claims: `python -m benchmarks.analysis.claims [NUMBER ...]`."""

import sys
from functools import partial

from benchmarks.analysis.baselines import candidates, tuned
from benchmarks.analysis.trials import SEEDS, best_nll, trial
from benchmarks.records import print_table, spread
from hf_clr.optim.cycle import SHAPES

TRIANGLE = candidates("triangular")[0]
SHRUNKEN = {"num_cycles": 2, "shrink": 0.5}
# The peak is what the range test finds for this model and batch size (`benchmarks.range_test.search`).
SGD = {"optim": "sgd", "max_grad_norm": 0.1, "weight_decay": 0, "max_tokens": 512, "learning_rate": 16, "base_lr": 1e-3}


def long(**flags):
    """The automatic run of `baselines`, at the peak that it found, with these changes."""
    found = trial("baselines", **TRIANGLE, seed=SEEDS[0])["learning_rate"]
    return [trial("baselines", **TRIANGLE | {"learning_rate": found} | flags, seed=SEEDS[0])]


def short(seeds=1, **flags):
    flags = {"lr_scheduler_type": "triangular", "max_tokens": 1024, **flags}
    return [trial("small", **flags, seed=seed) for seed in SEEDS[:seeds]]


def winner(schedule):
    return tuned(schedule)[1]


def at_second_stall():
    stall = trial("baselines", **TRIANGLE, seed=SEEDS[0])["search"]["second_stall"]
    return long(learning_rate=float(f"{stall:.2g}"))


ONE_TRIANGLE = partial(winner, "triangular")
AGAINST_INVERSE_SQRT = {
    "One triangle": ONE_TRIANGLE,
    "Two triangles": partial(long, num_cycles=2),
    "Two triangles, shrink 0.5": partial(long, **SHRUNKEN),
    "Tuned inverse square root": partial(winner, "inverse_sqrt"),
}
# Each claim's rows. A row returns its trials, one for each seed.
CLAIMS = {
    "1": AGAINST_INVERSE_SQRT,
    "2": {f"SGD, shrink {shrink}": partial(short, 2, **SGD, shrink=shrink) for shrink in (1, 0.5)},
    "3": {"First stall": ONE_TRIANGLE, "Second stall": at_second_stall},
    "4": {"Base 1e-5": partial(short, 2), "Base 1e-8": partial(short, base_lr=1e-8)},
    "5": {
        f"{schedule}, {size:,} tokens": partial(
            short, 2 if schedule == "triangular" else 1, lr_scheduler_type=schedule, max_tokens=size
        )
        for schedule in (*SHAPES, "inverse_sqrt")
        for size in (256, 1024)
    },
    "6": {"1,024 tokens": ONE_TRIANGLE} | {f"{size:,} tokens": partial(long, max_tokens=size) for size in (2048, 4096)},
    "7": AGAINST_INVERSE_SQRT,
}


def describe(title, trials):
    if diverged := [each for each in trials if each["status"] != "finished"]:
        return [title, len(trials), f"{len(diverged)} diverged", "", ""]
    scores = [spread(map(best_nll, trials), ".3f"), spread((each["test_bleu"] for each in trials), ".1f")]
    return [title, len(trials), *scores, ", ".join(f"{nll:.3f}" for nll in trials[0]["eval_nlls"])]


if __name__ == "__main__":
    for number in sys.argv[1:] or CLAIMS:
        rows = [describe(title, run()) for title, run in CLAIMS[number].items()]
        print()
        print_table([f"Claim {number}", "Seeds", "Validation NLL", "Test BLEU", "First seed's evaluations"], rows)
