"""Weight averaging on Multi30k: `python -m benchmarks.averaging [METHOD ...]`.

Averaging leaves the raw weights alone, so those of a run's last checkpoint are the same run with no averaging.
"""

import shutil
import sys
from functools import partial

from safetensors.torch import load_file
from transformers import AutoModelForSeq2SeqLM

import hf_clr
from hf_clr.training.averaging.callback import RAW_WEIGHTS_FILE

from .quality import RECIPES
from .records import WORK, Record, corpus, print_table

TRIALS = Record("averaging")
RUNS = {
    # The peak is the one that the range test finds for the recipe.
    "cycle_ends": {"learning_rate": 3.3e-3, "num_cycles": 3},
    # Six epochs are too few for five of them to bring no gain, so validation is read more often.
    "nt_asgd": {"learning_rate": 2e-3, "rise_fraction": None, "warmup_steps": 400}
    | {"eval_steps": 25, "eval_delay": 1500, "averaging_patience": 2, "max_eval_samples": 300},
}


def measure(method):
    settings = {"dataset_name": corpus("multi30k"), "weight_averaging": method, **RUNS[method]}
    folder, raw_folder = WORK / f"averaging-{method}", WORK / f"averaging-{method}-raw"
    averaged = hf_clr.train(RECIPES / "multi30k-adamw.yaml", output_dir=folder, **settings)

    shutil.copytree(folder, raw_folder, ignore=shutil.ignore_patterns("checkpoint-*"), dirs_exist_ok=True)
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    model.load_state_dict(load_file(folder / f"checkpoint-{averaged['updates']}" / RAW_WEIGHTS_FILE), strict=False)
    model.save_pretrained(raw_folder)
    raw_bleu = hf_clr.evaluate(raw_folder, dataset_name=corpus("multi30k"))["bleu"]
    return {key: averaged[key] for key in ("updates", "averaging_began", "eval_nll", "test_bleu")} | {
        "raw_test_bleu": raw_bleu
    }


if __name__ == "__main__":
    trials = [TRIALS.once(partial(measure, method), method=method) for method in sys.argv[1:] or RUNS]
    columns = {"method": "", "averaging_began": ",", "raw_test_bleu": ".1f", "test_bleu": ".1f"}
    print_table(
        ["Method", "Began at update", "Test BLEU, no averaging", "Averaged"],
        [[format(trial[key], style) for key, style in columns.items()] for trial in trials],
    )
