"""AWD-LSTM on Penn Treebank: `python -m benchmarks.language_model.perplexity [small | paper_size | slice ...]`."""

import json
import math
import subprocess
import sys
from functools import partial

import hf_clr
from benchmarks.records import WORK, Record, corpus, print_table, spread
from benchmarks.runs.quality import RECIPES
from hf_clr.runs.folder import RunFolder

TRIALS = Record("language_model")
KEPT = ("updates", "train_runtime", "averaging_began", "eval_perplexity", "test_perplexity", "test_cache_perplexity")
RATES, SEEDS = (2.5, 5, 10, 20, 40), (1, 2, 3)
# The paper's recipe, cut down and regularised less, until it overfits within a minute.
SLICE = {"max_train_samples": 300, "max_eval_samples": 200, "max_predict_samples": 500, "vocab_size": 800}
SLICE |= {"embedding_size": 96, "hidden_size": 192, "num_hidden_layers": 2, "finetune_epochs": 0}
SLICE |= {"input_dropout": 0.1, "hidden_dropout": 0.1, "output_dropout": 0.1, "embedding_dropout": 0.05}
SLICE |= {"activation_penalty": 0, "temporal_penalty": 0}
SLICE |= {"per_device_train_batch_size": 10, "window_length": 35, "num_train_epochs": 40}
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


def measure_slice(arm, rate, seed):
    folder = WORK / f"lm-slice-{[*ARMS].index(arm)}-{rate}-{seed}"
    settings = SLICE | ARMS[arm] | {"learning_rate": rate, "seed": seed}
    hf_clr.train_lm(RECIPES / "ptb.yaml", dataset_name=corpus("ptb"), output_dir=folder, **settings)
    losses = [round(entry["eval_nll"], 3) for entry in RunFolder(folder).history() if "eval_nll" in entry]
    return figures(folder) | {"eval_nlls": losses}


def show_slice():
    """Each arm's rate is chosen on validation data with the first seed."""

    def trial(arm, rate, seed):
        return TRIALS.once(partial(measure_slice, arm, rate, seed), run="slice", arm=arm, rate=rate, seed=seed)

    rows = []
    for arm in ARMS:
        _, rate = min((trial(arm, rate, SEEDS[0])["eval_perplexity"], rate) for rate in RATES)
        trials = [trial(arm, rate, seed) for seed in SEEDS]
        began = ", ".join(f"{each['averaging_began']:,}" for each in trials if "averaging_began" in each)
        scores = [[each[key] for each in trials] for key in ("eval_perplexity", "test_perplexity")]
        last = [math.exp(each["eval_nlls"][-1]) for each in trials]
        rows.append([arm, rate, began, *(spread(values, ".1f") for values in [last, *scores])])
    print_table(["Run", "Rate", "Averaging began", "Validation, last epoch", "Validation, best", "Test"], rows)


if __name__ == "__main__":
    single = {"small": measure_small, "paper_size": measure_paper_size}
    for name in sys.argv[1:] or [*single, "slice"]:
        show_slice() if name == "slice" else print(TRIALS.once(single[name], run=name))
