"""AWD-LSTM on Penn Treebank: `python -m benchmarks.language_model [small | paper_size | slice ...]`."""

import json
import statistics
import subprocess
import sys
from functools import partial

import hf_clr
from hf_clr.runs.folder import RunFolder

from .quality import RECIPES
from .records import WORK, Record, corpus, print_table

TRIALS = Record("language_model")
KEPT = ("updates", "train_runtime", "averaging_began", "eval_perplexity", "test_perplexity", "test_cache_perplexity")
SEEDS = (1, 2)
# The paper's recipe, cut down until it overfits in a couple of minutes.
SLICE = {"max_train_samples": 1000, "max_eval_samples": 400, "max_predict_samples": 1000, "vocab_size": 1500}
SLICE |= {"embedding_size": 96, "hidden_size": 192, "num_hidden_layers": 2, "finetune_epochs": 0}
SLICE |= {"input_dropout": 0.2, "hidden_dropout": 0.15, "output_dropout": 0.2, "embedding_dropout": 0.05}
SLICE |= {"per_device_train_batch_size": 10, "window_length": 35, "num_train_epochs": 45}
ARMS = {
    "SGD": {"weight_averaging": None},
    "NT-ASGD": {},
    "NT-ASGD, no weight drop": {"weight_dropout": 0},
    "SGD in one triangle": {"weight_averaging": None, "lr_scheduler_type": "triangular"},
}


def figures(folder):
    results = RunFolder(folder).results()
    return {key: results[key] for key in KEPT if key in results}


def measure_small():
    folder = WORK / "lm-ptb-small"
    command = [sys.executable, "-m", "hf_clr", "train-lm", RECIPES / "ptb-small.yaml"]
    subprocess.run([*command, "--dataset_name", corpus("ptb"), "--output_dir", folder], check=True)
    config = json.loads((folder / "config.json").read_text())
    return figures(folder) | {name: config[name] for name in ("cache_lambda", "cache_theta")}


def measure_paper_size():
    """The paper's model and optimizer, with smaller batches."""
    folder = WORK / "lm-paper-size"
    settings = {"max_steps": 300, "per_device_train_batch_size": 10, "window_length": 35, "finetune_epochs": 0}
    settings |= {"logging_steps": 50, "max_eval_samples": 200, "max_predict_samples": 20}
    hf_clr.train_lm(RECIPES / "ptb.yaml", dataset_name=corpus("ptb"), output_dir=folder, **settings)
    losses = [round(entry["loss"], 2) for entry in RunFolder(folder).history() if "loss" in entry]
    return {"parameters": hf_clr.AwdLstmForCausalLM.from_pretrained(folder).num_parameters(), "losses": losses}


def measure_slice(arm, seed):
    folder = WORK / f"lm-slice-{[*ARMS].index(arm)}-{seed}"
    hf_clr.train_lm(RECIPES / "ptb.yaml", dataset_name=corpus("ptb"), output_dir=folder, seed=seed, **SLICE | ARMS[arm])
    losses = [round(entry["eval_nll"], 3) for entry in RunFolder(folder).history() if "eval_nll" in entry]
    return figures(folder) | {"eval_nlls": losses}


def show_slice():
    def spread(trials, key):
        values = [trial[key] for trial in trials]
        return f"{statistics.mean(values):.1f} ({min(values):.1f} to {max(values):.1f})"

    rows = []
    for arm in ARMS:
        trials = [TRIALS.once(partial(measure_slice, arm, seed), run="slice", arm=arm, seed=seed) for seed in SEEDS]
        began = ", ".join(f"{trial['averaging_began']:,}" for trial in trials if "averaging_began" in trial)
        rows.append([arm, began, spread(trials, "eval_perplexity"), spread(trials, "test_perplexity")])
    print_table(["Run", "Averaging began at update", "Validation", "Test"], rows)


if __name__ == "__main__":
    single = {"small": measure_small, "paper_size": measure_paper_size}
    for name in sys.argv[1:] or [*single, "slice"]:
        show_slice() if name == "slice" else print(TRIALS.once(single[name], run=name))
