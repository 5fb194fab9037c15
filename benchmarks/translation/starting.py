"""How soon the command line answers: `python -m benchmarks.translation.starting EXPORT --peer FOLDER`.

The peer is a checkout of another version. Times are CPU seconds, up to the first line of output.
"""

import argparse
import os
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from benchmarks.records import ROOT, Record, hardware, print_table, rounded

TRIALS = Record("starting")
ROUNDS = 3


def first_line(checkout, words):
    """A process that has ended keeps its times until it is waited for."""
    command = [sys.executable, "-m", "hf_clr", *words]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=checkout, env=os.environ | {"PYTHONPATH": str(checkout)}, **pipes) as process:
        with suppress(BrokenPipeError):
            print("A dog runs.", file=process.stdin, flush=True)
        if not process.stdout.readline():
            sys.exit(f"`hf-clr {' '.join(words)}` printed nothing.")
        times = psutil.Process(process.pid).cpu_times()
        process.communicate()
    return rounded(times.user + times.system)


def measure(checkouts, words):
    rounds = [{name: first_line(folder, words) for name, folder in checkouts.items()} for _ in range(ROUNDS)]
    return {name: [each[name] for each in rounds] for name in checkouts}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", nargs="+", type=Path)
    parser.add_argument("--peer", type=Path, required=True)
    flags = parser.parse_args()
    checkouts = {"peer": flags.peer.resolve(), "ours": ROOT}
    commands = {f"translate {export.name}": ["translate", str(export.resolve())] for export in flags.exports}
    rows = []
    for title, words in (commands | {"train --help": ["train", "--help"]}).items():
        trial = TRIALS.once(partial(measure, checkouts, words), command=title, hardware=hardware())
        peer, ours = (median(trial[name]) for name in checkouts)
        rows.append([f"`{title}`", f"{peer:.2f}", f"{ours:.2f}", f"{ours / peer:.0%}"])
    print_table(["CPU seconds", "The peer", "Ours", "Share"], rows)


if __name__ == "__main__":
    main()
