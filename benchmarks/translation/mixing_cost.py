"""The memory and the CPU time that batching takes, for two corpora of a million pairs, joined or weighted 3 to 1."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from functools import partial
from itertools import islice

from benchmarks.records import WORK, Record, corpus, print_table, spread
from hf_clr.data.lines import read_lines

TRIALS = Record("mixing")
FOLDER = WORK / "mixing-cost"
PAIRS, BATCHES, EPOCHS = 1_000_000, 1000, 3
SOURCES = {"captions": ("multi30k", ""), "talks": ("iwslt14-partial", ".gz")}


def write_corpora():
    """Each pair joins two lines of one real corpus, and no combination comes twice."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, (folder, suffix) in SOURCES.items():
        for language in ("de", "en"):
            lines = list(read_lines(corpus(folder) / f"train.{language}{suffix}"))
            rows = (divmod(row, len(lines)) for row in range(PAIRS))
            with (FOLDER / f"{name}.{language}").open("w", encoding="utf-8") as file:
                file.writelines(f"{lines[row]} {lines[row - turn - 1]}\n" for turn, row in rows)


def batch(kind):
    """Do all that `train` does before its first update, then load the first batches of a few epochs."""
    from hf_clr.runs.driver import Run
    from hf_clr.tasks.translation.task import TranslationTask

    settings = {"train_file": [FOLDER / name for name in SOURCES], "source_lang": "de", "target_lang": "en"}
    settings |= {"validation_size": 0, "test_size": 0, "architecture": "tiny", "output_dir": FOLDER / "run"}
    run = Run(TranslationTask, settings | ({"train_weights": [3, 1]} if kind == "mixed" else {}))
    loader = run.build(*run.load())[1].get_train_dataloader()
    ordering, loading = [], []
    for epoch in range(EPOCHS):
        loader.set_epoch(epoch)
        start, batches = time.process_time(), iter(loader)
        next(batches)
        ordered = time.process_time()
        pairs = sum(len(each["labels"]) for each in islice(batches, BATCHES))
        ordering.append(round(ordered - start, 2))
        loading.append(round(1e6 * (time.process_time() - ordered) / pairs, 1))
        del batches
    peak = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10)
    return {"peak_mb": peak, "ordering_seconds": ordering, "microseconds_per_pair": loading}


def measure(kind):
    def in_a_process():
        environment = os.environ | {"HF_DATASETS_CACHE": str(FOLDER / "cache")}
        command = [sys.executable, "-m", "benchmarks.translation.mixing_cost", kind]
        return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)

    write_corpora()
    first, second = in_a_process(), in_a_process()
    cache = round(sum(path.stat().st_size for path in (FOLDER / "cache").rglob("*.arrow")) / 2**20)
    shutil.rmtree(FOLDER)
    times = {name: first[name] + second[name] for name in ("ordering_seconds", "microseconds_per_pair")}
    return {"first_peak_mb": first["peak_mb"], "cached_peak_mb": second["peak_mb"], "cache_mb": cache} | times


def cost():
    trials = [TRIALS.once(partial(measure, kind), figure="cost", kind=kind) for kind in ("joined", "mixed")]
    print_table(
        ["", "Peak MB, first run", "Peak MB, cached", "Cache, MB", "Ordering an epoch, s", "Loading a pair, µs"],
        [
            [
                *map(trial.get, ("kind", "first_peak_mb", "cached_peak_mb", "cache_mb")),
                spread(trial["ordering_seconds"], ".2f"),
                spread(trial["microseconds_per_pair"], ".0f"),
            ]
            for trial in trials
        ],
    )


if __name__ == "__main__":
    print(json.dumps(batch(sys.argv[1])))
