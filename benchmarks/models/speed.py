"""Training speed and memory, against the stock Trainer and Eole: `python -m benchmarks.models.speed [SHAPE ...]`.

Each contender runs in a process of its own, in turn, on the same pairs for the same number of updates. Ratios hold
only within one machine, so trials on record from other hardware are run again. Run nothing else meanwhile.
"""

import json
import os
import subprocess
import sys
from functools import partial
from statistics import median

from benchmarks.models.workloads import WORKLOADS, prepare
from benchmarks.records import ROOT, Record, hardware, has_native_bf16, print_table, spread

TRIALS = Record("speed")
ROUNDS = 3
TITLES = {
    "stock": "Stock `Seq2SeqTrainer`",
    "grouped": "Stock, `group_by_length`",
    "eole": "Eole",
    "ours": "**hf_clr**",
    "ours-cli": "hf_clr, with the command line's allocator",
    "grouped-bf16": "Stock, `group_by_length`, bf16",
    "ours-bf16": "hf_clr, bf16",
    "limit": "The matrix limit",
}
EXTRAS = ("ours-cli", "grouped-bf16", "ours-bf16")


def contenders(shape):
    names = [name for name in TITLES if shape == "tiny" or name not in EXTRAS]
    names = [name for name in names if not name.endswith("bf16") or has_native_bf16()]
    return [name for name in names if name != "eole" or os.environ.get("EOLE_PYTHON")]


def run(shape, contender):
    folder = prepare(shape)
    if contender == "eole":
        command = [os.environ["EOLE_PYTHON"], ROOT / "benchmarks/rivals/eole_speed.py", folder]
    else:
        command = [sys.executable, "-m", "benchmarks.models.contender", folder, contender]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def report(shape):
    def figures(contender, name):
        return [trial[name] for trial in TRIALS.trials(shape=shape, contender=contender, hardware=hardware())]

    ours, rows = median(figures("ours", "tokens_per_second")), []
    for contender in contenders(shape):
        if speeds := figures(contender, "tokens_per_second"):
            memory = "" if contender == "limit" else f"{median(figures(contender, 'peak_mb')):,.0f}"
            rows.append([TITLES[contender], spread(speeds, ",.0f", median), f"{ours / median(speeds):.2f}x", memory])
    print(f"\n{shape} on {hardware()}\n")
    print_table(["Contender", "Target tokens a second", "hf_clr against it", "Peak MB"], rows)


if __name__ == "__main__":
    if not os.environ.get("EOLE_PYTHON"):
        print("EOLE_PYTHON is not set, so Eole is left out. `make bench` sets it.")
    for shape in sys.argv[1:] or WORKLOADS:
        for number in range(int(os.environ.get("ROUNDS", ROUNDS))):
            for contender in contenders(shape):
                key = {"shape": shape, "contender": contender, "round": number, "hardware": hardware()}
                TRIALS.once(partial(run, shape, contender), **key)
        report(shape)
