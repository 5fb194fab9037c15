"""The time to reach a validation score, and the scores at equal epochs.

`python -m benchmarks.optim.race clock [CORPUS ...]` times each contender in its own process: run nothing else.
Each of `ROUNDS`, by default three, has another seed. `STOCK_ROUNDS` gives the stock Trainer fewer.
`rivals` times other optimizers on our fast path.
`python -m benchmarks.optim.race scores [CORPUS ...]` runs three seeds of ours and of the tuned stock schedule, and
may share the machine.
"""

import json
import os
import subprocess
import sys
from functools import partial
from itertools import starmap
from statistics import median

from benchmarks.analysis import baselines
from benchmarks.analysis.trials import SEEDS
from benchmarks.optim.race_picture import draw
from benchmarks.optim.race_tasks import BRIEF_EPOCHS, CORPORA, DEADLINE_DIVISORS, EPOCHS
from benchmarks.records import RESULTS, Record, hardware, has_native_bf16, print_table, spread

TRIALS = Record("race")
TITLES = {
    "ours": "hf_clr train",
    "script": "A script with auto_recipe=True",
    "stock": "Stock Seq2SeqTrainer, tuned",
    "eole": "Eole, tuned",
    "muon-linear": "Muon, stock linear schedule",
    "ours-adamw": "hf_clr with AdamW, no rate given",
    "schedule-free": "Schedule-Free AdamW",
    "prodigy": "Prodigy",
}
# Where each one's grid starts. `linear` is the stock schedule on our fast path.
GRIDS = {"stock": 3e-3, "linear": 3e-3, "eole": 3e-3, "muon-linear": 5e-3}
RIVALS, RIVALS_SHARE_OF_EPOCHS = ("muon-linear", "ours-adamw", "schedule-free", "prodigy"), 0.4
BLEUS = ("eval_bleu", "test_bleu")


def run(entry):
    command = [sys.executable, "-m", "benchmarks.optim.race_contender", json.dumps(entry)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def trial(corpus, contender, epochs, seed=SEEDS[0], peak=None, is_timed=False, **options):
    """A timed trial serves for its scores too. The seconds of one that is not timed mean nothing."""
    entry = {"corpus": corpus, "contender": contender, "epochs": epochs, "seed": seed, "peak": peak, **options}
    return TRIALS.once(partial(run, entry), **entry, **{"timed_on": hardware()} if is_timed else {})


def final_nll(figures):
    return figures["curve"][-1][1]


def final_seconds(figures):
    return figures["curve"][-1][0]


def tuned_peak(corpus, contender, epochs):
    """The best of a grid in steps of 2, grown until that is not at an edge, and the updates that the grid took."""
    if (corpus, contender) == ("captions", "stock"):  # That grid has warm-ups too.
        winner, _, cost = baselines.tuned("linear")
        return float(winner["learning_rate"]), cost
    tried, wanted = {}, [GRIDS[contender]]
    while wanted:
        tried[wanted[0]] = trial(corpus, contender, epochs, peak=wanted[0])
        best = min(tried, key=lambda peak: final_nll(tried[peak]))
        wanted = [peak for peak in (best * 2, best / 2) if peak not in tried]
    return best, sum(each["updates"] for each in tried.values())


def entered(corpus, contender, epochs, **how):
    peak, cost = tuned_peak(corpus, contender, epochs) if contender in GRIDS else (None, 0)
    return trial(corpus, contender, epochs, peak=peak, **how) | {"grid_updates": cost}


def timed(corpus, contender, epochs, rounds=1, **options):
    return [entered(corpus, contender, epochs, seed=seed, is_timed=True, **options) for seed in SEEDS[:rounds]]


def quicker_precision(corpus):
    """The option under which the stock Trainer ends a brief run sooner."""
    if not has_native_bf16():
        return {}
    peak, _ = tuned_peak(corpus, "stock", EPOCHS[corpus])
    brief_run = partial(trial, corpus, "stock", BRIEF_EPOCHS[corpus], peak=peak, is_timed=True)
    return min({"bf16": False}, {"bf16": True}, key=lambda option: final_seconds(brief_run(**option)))


def clock(corpus):
    """A cycle's best model is its last, so we race a run with each deadline in turn, until one ends below the score."""
    rounds = int(os.environ.get("ROUNDS", len(SEEDS)))
    stock_rounds = int(os.environ.get("STOCK_ROUNDS", rounds))
    stock = timed(corpus, "stock", EPOCHS[corpus], stock_rounds, **quicker_precision(corpus))
    score = median(map(final_nll, stock))
    for divisor in DEADLINE_DIVISORS[corpus]:
        seconds = round(median(map(final_seconds, stock)) / divisor)
        ours = timed(corpus, "ours", None, rounds, seconds=seconds)
        if median(map(final_nll, ours)) <= score:
            break
    else:
        print(f"No deadline reached the stock run's NLL of {score:.3f}.")
    runs = {"ours": ours, "script": timed(corpus, "script", None, seconds=seconds), "stock": stock}
    if corpus == "captions" and os.environ.get("EOLE_PYTHON"):
        runs["eole"] = timed(corpus, "eole", EPOCHS[corpus])
    report(corpus, runs)
    if corpus == "captions":
        del runs["script"]  # Its curve lies under the command's.
        curves = {f"{TITLES[name]} ({budget(own[0])})": own[0]["curve"] for name, own in runs.items()}
        draw(curves, score, RESULTS.parents[1] / "docs/pictures/race_captions.png")


def budget(entry):
    return f"a deadline of {entry['seconds']} s" if "seconds" in entry else f"{entry['epochs']:g} epochs"


def rivals(corpus):
    epochs = round(RIVALS_SHARE_OF_EPOCHS * EPOCHS[corpus], 2)
    report(corpus, {name: timed(corpus, name, epochs) for name in ("ours", *RIVALS)})


def report(corpus, runs):
    def row(name, own):
        seconds = spread(map(final_seconds, own), ".1f", median)
        nll = spread(map(final_nll, own), ".3f", median)
        return [TITLES[name], budget(own[0]), nll, seconds, f"{own[0]['grid_updates']:,}"]

    print(f"\n{corpus} on {hardware()}\n")
    print_table(["Contender", "Budget", "Validation NLL", "Seconds", "Updates in its grid"], starmap(row, runs.items()))


def scores(corpus):
    """For Multi30k, `benchmarks.analysis.baselines` has the tuned linear schedule's seeds."""
    epochs, rows = EPOCHS[corpus], []
    peaks = {"ours": None} | ({} if corpus == "captions" else {"linear": tuned_peak(corpus, "linear", epochs)[0]})
    for name, peak in peaks.items():
        runs = [trial(corpus, name, epochs, seed, peak) for seed in SEEDS]
        bleus = (spread((each[key] for each in runs), ".1f") if key in runs[0] else "" for key in BLEUS)
        rows.append([TITLES.get(name, name), spread(map(final_nll, runs), ".3f"), *bleus])
    print_table([f"{corpus}, {epochs} epochs", "Validation NLL", "Validation BLEU", "Test BLEU"], rows)


if __name__ == "__main__":
    part, *corpora = sys.argv[1:] or ["clock"]
    for each in corpora or CORPORA:
        {"clock": clock, "rivals": rivals, "scores": scores}[part](each)
