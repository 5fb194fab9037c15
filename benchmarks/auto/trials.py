"""The automatic recipe's trials, on validation data: `python -m benchmarks.auto.trials ["CORPUS a=1 b=2" ...]`.

With no trial named, it prints those on record. Each is `BASE` with its own changes, on one core.
A trial that is given `max_minutes` or `auto_recipe=true` starts from the automatic recipe in place of `BASE`.
"""

import hashlib
import sys
import time

import hf_clr
from benchmarks.auto.corpora import CORPORA
from benchmarks.records import WORK, Record, print_table, rounded
from hf_clr.cli.process import flush_subnormals, tune_allocator
from hf_clr.runs.folder import RunFolder

RECORD = Record("auto_trials")
BASE = {"architecture": "tiny", "optim": "muon", "learning_rate": 5e-3, "max_tokens": 1024, "initialization": "lexical"}
BASE |= {"dropout": 0.1, "weight_decay": 0.2, "label_smoothing_factor": 0.1, "adam_beta2": 0.98, "rise_fraction": 0.1}
BASE |= {"position_channel": False}
QUIET = {"save_strategy": "no", "eval_strategy": "no", "disable_tqdm": True, "overwrite_output_dir": True}


def measure(trial):
    name, *changes = trial.split()
    data, folder = CORPORA[name](), WORK / "auto" / hashlib.sha256(trial.encode()).hexdigest()[:8]
    given = dict(change.split("=", 1) for change in changes)
    settings = ({} if given.keys() & {"max_minutes", "auto_recipe"} else BASE) | QUIET | given
    began = time.process_time()
    run = hf_clr.train(**data, **settings, max_eval_samples=500, max_predict_samples=1, output_dir=folder)
    minutes = (time.process_time() - began) / 60
    scores = hf_clr.evaluate(folder, **data, split="validation", max_eval_samples=500)
    figures = {"minutes": minutes, "updates": run["updates"], "nll": run["eval_nll"]}
    figures |= {"max_tokens": RunFolder(folder).settings()["max_tokens"], "learning_rate": run["learning_rate"]}
    figures |= {"bleu": scores["bleu"], "chrf": scores["chrf"]}
    return {name: rounded(value) for name, value in figures.items()}


if __name__ == "__main__":
    tune_allocator()
    flush_subnormals()
    for trial in sys.argv[1:]:
        RECORD.once(lambda trial=trial: measure(trial), trial=trial)
    columns = ("trial", "minutes", "updates", "nll", "bleu", "chrf")
    print_table(columns, ([row[name] for name in columns] for row in RECORD.trials()))
