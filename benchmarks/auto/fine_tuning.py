"""Fine-tuning with no settings: `python -m benchmarks.auto.fine_tuning ["MODEL CORPUS a=1 b=2" ...]`.

With no trial named, it prints those on record. A trial with `max_predict_samples=1` is one for choosing settings.
"""

import hashlib
import sys

import torch

import hf_clr
from benchmarks.auto.corpora import CORPORA
from benchmarks.records import WORK, Record, print_table, rounded
from hf_clr.cli.process import flush_subnormals, tune_allocator

RECORD = Record("fine_tuning")
MODELS = {"t5": "google-t5/t5-small", "smollm": "HuggingFaceTB/SmolLM2-135M-Instruct"}
FIGURES = ("updates", "learning_rate", "before_eval_nll", "eval_nll", "before_test_chrf", "test_chrf")
FURTHER = ("test_unseen_chrf", "gain_test_chrf_low", "gain_test_chrf_high", "saved_update")


def measure(trial):
    model, name, *changes = trial.split()
    folder = WORK / "fine_tuning" / hashlib.sha256(trial.encode()).hexdigest()[:8]
    settings = CORPORA[name]() | dict(change.split("=", 1) for change in changes)
    results = hf_clr.train(model_name_or_path=MODELS[model], **settings, output_dir=folder, disable_tqdm=True)
    figures = {key: rounded(results[key]) for key in (*FIGURES, *FURTHER) if key in results}
    return figures | {"minutes": rounded(results["train_runtime"] / 60), "threads": torch.get_num_threads()}


if __name__ == "__main__":
    tune_allocator()
    flush_subnormals()
    for trial in sys.argv[1:]:
        RECORD.once(lambda trial=trial: measure(trial), trial=trial)
    columns = ("trial", "minutes", *FIGURES)
    print_table(columns, ([row.get(name, "") for name in columns] for row in RECORD.trials()))
