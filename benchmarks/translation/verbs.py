"""Every verb, from the command line and from Python: `python -m benchmarks.translation.verbs MODEL`.

MODEL is a run from English to Vietnamese, and the text is IWSLT15's. The verbs that train take a tiny model for a few
updates, so their times are of all that surrounds training. Times are CPU seconds. Each trial has an empty cache of
corpora, and in Python the libraries are already imported. `serve` has a benchmark of its own.
"""

import argparse
import gzip
import os
import resource
import shutil
import subprocess
import sys
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets

import hf_clr
from benchmarks.records import Record, corpus, hardware, print_table, rounded
from hf_clr.config.flags import as_flags

TRIALS = Record("verbs")
SMALL = 20
# A corpus has so many pairs for each line of the other inputs.
PAIRS_FOR_A_LINE = 20
SHAPE = "encoder_layers=1,decoder_layers=1,d_model=32,encoder_ffn_dim=32,decoder_ffn_dim=32"
TINY = {"config_overrides": SHAPE, "vocab_size": 500, "max_tokens": 512, "num_beams": 1, "generation_max_length": 20}
BRIEF = {"max_steps": 12, "learning_rate": 3e-3, "save_steps": 3, "save_total_limit": 4, "disable_tqdm": True}
TINY_LSTM = {"num_hidden_layers": 1, "embedding_size": 32, "max_steps": 12, "learning_rate": 3e-3}
FUNCTIONS = {"range-test": "run_range_test", "train-lm": "train_lm"}


def write_inputs(folder, lines):
    """The corpus comes from the start of the training set, and the other files from what follows it."""
    pairs = lines * PAIRS_FOR_A_LINE
    for language in ("en", "vi"):
        with gzip.open(corpus("iwslt15-en-vi") / f"train.{language}.gz", "rt") as file:
            text = list(islice(file, 2 * pairs))
        (folder / f"train.{language}").write_text("".join(text[:pairs]))
        (folder / f"lines.{language}").write_text("".join(text[pairs : pairs + lines]))
        (folder / f"many.{language}").write_text("".join(text[pairs : pairs + 5 * lines]))
    references = (folder / "many.vi").read_text().splitlines()
    for name, step in (("one", 4), ("other", 5)):
        kept = (" ".join(word for place, word in enumerate(line.split(), 1) if place % step) for line in references)
        (folder / f"{name}.vi").write_text("".join(f"{line}\n" for line in kept))
    (folder / "grid.yaml").write_text("method: grid\nparameters:\n  seed: {values: [1]}\n")


def calls(model, export, inputs, out):
    """Each trial's verb, its words and its settings. A later one may read what an earlier one wrote."""
    data = {"train_file": inputs / "train", "source_lang": "en", "target_lang": "vi"}
    data |= {"validation_size": SMALL, "test_size": SMALL}
    lines = inputs / "lines.en"
    scored = {"sources": lines, "references": inputs / "lines.vi"}
    many = {"references": inputs / "many.vi", "bleu_tokenize": "none"}
    run = out / "runs" / "one"
    return {
        "translate": ("translate", [model, lines], {}),
        "translate, an export": ("translate", [export, lines], {}),
        "evaluate": ("evaluate", [model], scored),
        "evaluate, a file": ("evaluate", [], {"translations": inputs / "one.vi", **many}),
        "score": ("score", [model], {"sources": lines, "targets": inputs / "lines.vi"}),
        "compare": ("compare", [inputs / "one.vi", inputs / "other.vi"], many | {"output_dir": out / "compared"}),
        "export": ("export", [model], {"output_dir": out / "exported"}),
        "prepare": ("prepare", [], data | {"output_dir": out / "prepared"}),
        "train": ("train", [], data | TINY | BRIEF | {"output_dir": run}),
        "average": ("average", [run], {"last": 3, "output_dir": out / "averaged"}),
        "landscape": ("landscape", [run], {"grid_size": 4, "output_dir": out / "landscape"}),
        "report": ("report", [run.parent], {"output_dir": out / "report"}),
        "range-test": ("range-test", [], data | TINY | {"num_updates": 40, "output_dir": out / "range"}),
        "sweep": ("sweep", [inputs / "grid.yaml"], data | TINY | BRIEF | {"output_dir": out / "sweep"}),
        "train-lm": ("train-lm", [], {"train_file": inputs / "train.en", "output_dir": out / "lm", **TINY_LSTM}),
        "demo": ("demo", [], {"output_dir": out / "demo", "config_overrides": SHAPE, **BRIEF}),
    }


def on_command_line(verb, words, settings):
    done = subprocess.run([sys.executable, "-m", "hf_clr", verb, *words, *as_flags(settings)], capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())


def in_python(verb, words, settings):
    if verb == "translate":
        words = [words[0], words[1].read_text().splitlines()]
    getattr(hf_clr, FUNCTIONS.get(verb, verb))(*words, **settings)


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def time_all(way, model, export, lines, names):
    seconds = {}
    with TemporaryDirectory() as name:
        scratch = Path(name)
        cache = scratch / "cache"
        os.environ["HF_DATASETS_CACHE"] = str(cache)
        datasets.config.HF_DATASETS_CACHE = cache
        write_inputs(scratch, lines)
        for title, call in calls(model, export, scratch, scratch / "out").items():
            if names and title not in names:
                continue
            shutil.rmtree(cache, ignore_errors=True)
            start = cpu_seconds()
            way(*call)
            seconds[title] = rounded(cpu_seconds() - start)
    return {"seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--lines", type=int, default=1000, help=f"of the large input; the small one has {SMALL}")
    parser.add_argument("--only", nargs="+", default=[], help="rows of the table")
    parser.add_argument("--label", default="now", help="to keep the trials of two versions apart")
    flags = parser.parse_args()
    for name in hf_clr.__all__:
        getattr(hf_clr, name)
    columns = {}
    with TemporaryDirectory() as export:
        hf_clr.export(flags.model, export)
        for title, way in (("Python", in_python), ("Command", on_command_line)):
            for lines in (SMALL, flags.lines):
                key = {"label": flags.label, "way": title, "lines": lines, "only": flags.only, "hardware": hardware()}
                measure = partial(time_all, way, flags.model, export, lines, flags.only)
                columns[f"{title}, {lines:,}"] = TRIALS.once(measure, **key)["seconds"]
    titles = next(iter(columns.values()))
    print_table(
        ["CPU seconds", *columns], [[title, *(f"{own[title]:.1f}" for own in columns.values())] for title in titles]
    )


if __name__ == "__main__":
    main()
