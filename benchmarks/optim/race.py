"""The time to reach a validation score, and the scores at equal epochs.

`python -m benchmarks.optim.race clock [CORPUS ...]` times each contender in its own process: run nothing else.
`headline` leaves out Muon with the linear schedule, which needs a grid of its own.
`python -m benchmarks.optim.race scores [CORPUS ...]` runs three seeds of ours and of the tuned stock schedule, and
may share the machine.
"""

import json
import math
import os
import subprocess
import sys
from functools import partial

from benchmarks.analysis import baselines
from benchmarks.analysis.trials import SEEDS
from benchmarks.optim.race_picture import draw
from benchmarks.optim.race_tasks import CORPORA, EPOCHS
from benchmarks.records import RESULTS, Record, hardware, print_table, spread

TRIALS = Record("race")
TITLES = {
    "ours": "hf_clr, no rate given",
    "ours-beside-rivals": "hf_clr, no rate given, for longer",
    "muon-linear": "Muon, stock linear schedule",
    "ours-adamw": "hf_clr with AdamW, no rate given",
    "schedule-free": "Schedule-Free AdamW",
    "prodigy": "Prodigy",
    "stock": "Stock Seq2SeqTrainer, tuned",
    "eole": "Eole, tuned",
}
# The contender on our fast path whose grid gives each one its peak, and where that grid starts.
GRIDS = {"stock": ("linear", 3e-3), "eole": ("inverse_sqrt", 3e-3), "muon-linear": ("muon-linear", 5e-3)}
# A cycle's best model is its last, so we race a run of each length in turn, until one ends below the score.
SHARES_OF_EPOCHS = (0.3, 0.4, 0.5, 0.75, 1)
# These all get one share of the epochs, and so does a run of ours.
RIVALS_SHARE = 0.4
RIVALS = ("ours-adamw", "schedule-free", "prodigy", "muon-linear")
BLEUS = ("eval_bleu", "test_bleu")


def run(entry):
    command = [sys.executable, "-m", "benchmarks.optim.race_contender", json.dumps(entry)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def trial(corpus, contender, epochs, seed=SEEDS[0], peak=None, is_timed=False):
    """A timed trial serves for its scores too. The seconds of one that is not timed mean nothing."""
    entry = {"corpus": corpus, "contender": contender, "epochs": epochs, "seed": seed, "peak": peak}
    return TRIALS.once(partial(run, entry), **entry, **{"timed_on": hardware()} if is_timed else {})


def final_nll(figures):
    return figures["curve"][-1][1]


def tuned_peak(corpus, contender, epochs):
    """The best of a grid in steps of 2, grown until that is not at an edge, and the updates that the grid took."""
    on_fast_path, start = GRIDS[contender]
    if corpus == "captions" and on_fast_path in baselines.GRID["lr_scheduler_type"]:
        winner, _, cost = baselines.tuned(on_fast_path)
        return float(winner["learning_rate"]), cost
    tried, wanted = {}, [start]
    while wanted:
        tried[wanted[0]] = trial(corpus, on_fast_path, epochs, peak=wanted[0])
        best = min(tried, key=lambda peak: final_nll(tried[peak]))
        wanted = [peak for peak in (best * 2, best / 2) if peak not in tried]
    return best, sum(each["updates"] for each in tried.values())


def entered(corpus, contender, epochs, **how):
    peak, cost = tuned_peak(corpus, contender, epochs) if contender in GRIDS else (None, 0)
    return trial(corpus, contender, epochs, peak=peak, **how) | {"grid_updates": cost}


def seconds_to(score, figures):
    return next((seconds for seconds, nll in figures["curve"] if nll <= score), math.inf)


def clock(corpus, rivals=RIVALS):
    whole = EPOCHS[corpus]
    runs = {"stock": entered(corpus, "stock", whole, is_timed=True)}
    score = final_nll(runs["stock"])
    for epochs in (round(share * whole, 2) for share in SHARES_OF_EPOCHS):
        runs["ours"] = entered(corpus, "ours", epochs, is_timed=True)
        if final_nll(runs["ours"]) <= score:
            break
    brief = round(RIVALS_SHARE * whole, 2)
    if brief > epochs:
        runs["ours-beside-rivals"] = entered(corpus, "ours", brief, is_timed=True)
    for name in rivals:
        runs[name] = entered(corpus, name, max(brief, epochs), is_timed=True)
    if os.environ.get("EOLE_PYTHON"):
        runs["eole"] = entered(corpus, "eole", whole, is_timed=True)
    rows, runs = [], {name: runs[name] for name in TITLES if name in runs}
    for name, figures in runs.items():
        reached = seconds_to(score, figures)
        times = f"{figures['curve'][-1][0]:.0f}", f"{reached:.0f}" if math.isfinite(reached) else "Not reached"
        scores = f"{final_nll(figures):.3f}", f"{figures['eval_bleu']:.1f}" if "eval_bleu" in figures else ""
        rows.append([TITLES[name], figures["epochs"], *scores, *times, f"{figures['grid_updates']:,}"])
    print(f"\n{corpus} on {hardware()}\n")
    header = ["Contender", "Epochs", "Validation NLL", "Validation BLEU", "Seconds", f"Seconds to {score:.3f}"]
    print_table([*header, "Updates in its grid"], rows)
    curves = {f"{TITLES[name]} ({figures['epochs']:g} epochs)": figures["curve"] for name, figures in runs.items()}
    draw(curves, score, RESULTS.parents[1] / "docs/pictures" / f"race_{corpus}.png")


def scores(corpus):
    """For Multi30k, `benchmarks.analysis.baselines` has the tuned linear schedule's seeds."""
    epochs, rows = EPOCHS[corpus], []
    peaks = {"ours": None} | ({} if corpus == "captions" else {"linear": tuned_peak(corpus, "stock", epochs)[0]})
    for name, peak in peaks.items():
        runs = [trial(corpus, name, epochs, seed, peak) for seed in SEEDS]
        bleus = (spread((each[key] for each in runs), ".1f") if key in runs[0] else "" for key in BLEUS)
        rows.append([TITLES.get(name, name), spread(map(final_nll, runs), ".3f"), *bleus])
    print_table([f"{corpus}, {epochs} epochs", "Validation NLL", "Validation BLEU", "Test BLEU"], rows)


if __name__ == "__main__":
    part, *corpora = sys.argv[1:] or ["clock"]
    for each in corpora or CORPORA:
        {"clock": clock, "headline": partial(clock, rivals=RIVALS[:3]), "scores": scores}[part](each)
