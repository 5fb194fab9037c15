"""The small AWD-LSTM on Penn Treebank: `python -m benchmarks.language_model.perplexity`."""

import json
import subprocess
import sys

from benchmarks.records import RECIPES, WORK, Record, corpus, print_table, rounded
from hf_clr.runs.folder import RunFolder

TRIALS = Record("language_model")
KEPT = ("updates", "train_runtime", "eval_perplexity", "test_perplexity", "test_cache_perplexity")


def measure():
    folder = WORK / "lm-ptb-small"
    command = [sys.executable, "-m", "hf_clr", "train-lm", RECIPES / "ptb-small.yaml"]
    subprocess.run([*command, "--dataset_name", corpus("ptb"), "--output_dir", folder], check=True)
    results = RunFolder(folder).results()
    config = json.loads((folder / "config.json").read_text())
    return {key: results[key] for key in KEPT} | {name: config[name] for name in ("cache_lambda", "cache_theta")}


if __name__ == "__main__":
    trial = TRIALS.once(measure, run="small")
    print_table(KEPT, [[rounded(trial[key]) for key in KEPT]])
