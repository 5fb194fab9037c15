"""What a run's own checks cost, as a share of its CPU time: `python -m benchmarks.runs.self_checks`.

The runs are short, so that the checks' fixed cost weighs more than in most real ones.
"""

import time
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import torch

import hf_clr
from benchmarks.auto.corpora import CORPORA
from benchmarks.records import WORK, Record, print_table, rounded
from hf_clr.models.probe import Probe
from hf_clr.runs import driver
from hf_clr.trainer import checkpoints, mixin

CHECKS = [
    (Probe, "__init__"),
    (Probe, "fault"),
    (driver, "check_saved_model"),
    (driver, "require_disk_space"),
    (checkpoints, "save_samples"),
    (mixin, "complete_loading"),
]
SMALL_SETS = {"max_eval_samples": 40, "max_predict_samples": 40, "generation_max_length": 48}
RUNS = {
    "From scratch": ("captions", {"max_steps": 300}),
    "t5-small with new letters and LoRA": (
        "en-chr",
        {"model_name_or_path": "google-t5/t5-small", "lora_rank": 8, "max_steps": 100, "max_tokens": 512},
    ),
}


def measure(name):
    spent = []
    running = []

    def timed(check):
        def run(*args, **kwargs):
            running.append(time.process_time())
            try:
                return check(*args, **kwargs)
            finally:
                seconds = time.process_time() - running.pop()
                if not running:  # One check may call another.
                    spent.append(seconds)

        return run

    corpus, settings = RUNS[name]
    folder = {"output_dir": WORK / "self_checks", "overwrite_output_dir": True, "disable_tqdm": True}
    with ExitStack() as patches:
        for owner, check in CHECKS:
            patches.enter_context(patch.object(owner, check, timed(getattr(owner, check))))
        start = time.process_time()
        hf_clr.train(**CORPORA[corpus](), **settings, **SMALL_SETS, **folder)
    return {"seconds": rounded(time.process_time() - start), "seconds_in_checks": rounded(sum(spent))}


if __name__ == "__main__":
    torch.set_num_threads(1)
    trials = [Record("self_checks").once(partial(measure, name), run=name) for name in RUNS]
    rows = ([each["run"], each["seconds"], f"{each['seconds_in_checks'] / each['seconds']:.2%}"] for each in trials)
    print_table(["Run", "CPU seconds", "Spent in its checks"], rows)
