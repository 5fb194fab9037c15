"""Whole runs, launched as a user would: `python -m benchmarks.runs.quality [RUN ...]`."""

import json
import subprocess
import sys
from functools import partial

import sacrebleu
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.records import ROOT, WORK, Record, corpus, print_table
from hf_clr.data.lines import read_lines

TRIALS = Record("quality")
RECIPES = ROOT / "recipes"
ADAMW = {"recipe": RECIPES / "multi30k-adamw.yaml"}
# Each run's corpus and flags.
RUNS = {
    "multi30k-bare": ("multi30k", {"source_lang": "de", "target_lang": "en", "num_train_epochs": 6}),
    "multi30k": ("multi30k", ADAMW),
    "multi30k-default-rate": (
        "multi30k",
        ADAMW | {"learning_rate": 5e-5, "lr_scheduler_type": "linear", "rise_fraction": None},
    ),
    # This corpus comes lower-cased and tokenised, so BLEU must not tokenise it again.
    "iwslt14-partial": (
        "iwslt14-partial",
        ADAMW
        | {"architecture": "small", "vocab_size": 8000, "max_tokens": 2048, "bleu_tokenize": "none"}
        | {"rise_fraction": 0.5, "weight_decay": 0, "no_repeat_ngram_size": None},
    ),
}
KEPT = ("updates", "learning_rate", "eval_nll", "test_bleu", "test_chrf", "test_bleu_signature")


def trained(name):
    """The run's folder. The command resumes an unfinished run, and leaves a finished one alone."""
    data, changes = RUNS[name]
    settings = {"dataset_name": corpus(data), "output_dir": WORK / name, **changes}
    launcher = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--config_file",
        RECIPES / "accelerate/one-device.yaml",
    ]
    flags = [f"--{key}={value}" for key, value in settings.items()]
    subprocess.run([*launcher, "-m", "hf_clr", "train", *flags], check=True)
    return WORK / name


def multi30k_test():
    return [list(read_lines(corpus("multi30k") / f"test.{language}")) for language in ("de", "en")]


def plain_generate(model, tokenizer, sources, **settings):
    """What a user of transformers alone would write: batches of 32, in the file's order."""
    translations = []
    for start in range(0, len(sources), 32):
        batch = tokenizer(sources[start : start + 32], return_tensors="pt", padding=True).to(model.device)
        translations += tokenizer.batch_decode(model.generate(**batch, **settings), skip_special_tokens=True)
    return translations


def measure(name):
    folder = trained(name)
    results = json.loads((folder / "all_results.json").read_text())
    figures = {key: results[key] for key in KEPT}
    if (folder / "range_test.json").exists():
        figures["search_updates"] = json.loads((folder / "range_test.json").read_text())["updates"]
    if name == "multi30k":
        sources, references = multi30k_test()
        model, tokenizer = (kind.from_pretrained(folder) for kind in (AutoModelForSeq2SeqLM, AutoTokenizer))
        figures["plain_bleu"] = sacrebleu.corpus_bleu(plain_generate(model, tokenizer, sources), [references]).score
    return figures


if __name__ == "__main__":
    trials = [TRIALS.once(partial(measure, name), run=name) for name in sys.argv[1:] or RUNS]
    columns = {"learning_rate": ".2g", "updates": ",", "eval_nll": ".3f", "test_bleu": ".1f", "test_chrf": ".1f"}
    print_table(
        ["Run", "Peak", "Updates", "Validation NLL", "Test BLEU", "chrF"],
        [[trial["run"], *(format(trial[key], style) for key, style in columns.items())] for trial in trials],
    )
