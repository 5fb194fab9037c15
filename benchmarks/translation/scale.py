"""Time and memory to prepare WMT14's size: `python -m benchmarks.translation.scale`. Run nothing else meanwhile."""

import os
import shutil
import subprocess
import sys
import time
from functools import partial

from benchmarks.records import WORK, Record, corpus, print_table
from hf_clr.data.lines import read_lines

TRIALS = Record("scale")
SIZES = (450_000, 4_500_000)


def write_corpus(folder, size):
    """Each pair joins a caption and a line of a talk, which makes it about as long as one of WMT's."""
    folder.mkdir(parents=True)
    for language in ("de", "en"):
        captions = list(read_lines(corpus("multi30k") / f"train.{language}"))
        talks = list(read_lines(corpus("iwslt14-partial") / f"train.{language}.gz"))
        with (folder / f"train.{language}").open("w", encoding="utf-8") as file:
            # The two counts share no factor, so no combination comes twice.
            file.writelines(f"{captions[row % len(captions)]} {talks[row % len(talks)]}\n" for row in range(size))


def one_update(folder):
    """The whole of a command that stops after one update, so the figures are upper bounds."""
    settings = {"dataset_name": folder / "corpus", "output_dir": folder / "run", "overwrite_output_dir": True}
    settings |= {"source_lang": "de", "target_lang": "en", "architecture": "tiny", "vocab_size": 32000}
    settings |= {"learning_rate": 1e-3, "max_steps": 1, "test_size": 0}
    command = [sys.executable, "-m", "hf_clr", "train", *(f"--{name}={value}" for name, value in settings.items())]
    start = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | {"HF_DATASETS_CACHE": str(folder / "cache")})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The run failed.")
    return round(time.perf_counter() - start), round(usage.ru_maxrss / 2**10)


def measure(size):
    folder = WORK / f"scale-{size}"
    shutil.rmtree(folder, ignore_errors=True)
    write_corpus(folder / "corpus", size)
    (seconds, peak), (cached_seconds, cached_peak) = one_update(folder), one_update(folder)
    shutil.rmtree(folder)
    return {"seconds": seconds, "peak_mb": peak, "cached_seconds": cached_seconds, "cached_peak_mb": cached_peak}


if __name__ == "__main__":
    trials = [TRIALS.once(partial(measure, size), pairs=size) for size in map(int, sys.argv[1:] or SIZES)]
    columns = ("pairs", "seconds", "peak_mb", "cached_seconds", "cached_peak_mb")
    print_table(
        ["Pairs", "First run, s", "Peak MB", "Second run, s", "Peak MB"],
        [[f"{trial[column]:,}" for column in columns] for trial in trials],
    )
