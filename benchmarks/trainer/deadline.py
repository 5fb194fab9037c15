"""`max_minutes` on the real clock, alone and when busy processes take half of the machine midway."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import hf_clr
from benchmarks.records import Record, hardware, print_table
from hf_clr.storage.files import read_json
from hf_clr.storage.manifest import list_checkpoints
from hf_clr.trainer.schedule_plan import SchedulePlan

TRIALS = Record("deadline")
SECONDS = 40


def measure(is_disturbed):
    spin = f"import time; time.sleep({SECONDS / 2 + 5})\nwhile True: pass"
    rivals = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(is_disturbed * max(os.cpu_count() // 2, 1))]
    try:
        with tempfile.TemporaryDirectory() as folder:
            settings = {"optim": "muon", "learning_rate": 5e-3, "max_predict_samples": 1, "disable_tqdm": True}
            results = hf_clr.demo(output_dir=folder, max_minutes=SECONDS / 60, **settings)
            plan = SchedulePlan.from_dict(read_json(list_checkpoints(Path(folder))[-1] / "plan.json"))
    finally:
        for rival in rivals:
            rival.kill()
    share = round(results["train_runtime"] / SECONDS, 3)
    return {"updates": results["updates"], "share": share, "is_trough": plan.cycle.is_trough(results["updates"])}


if __name__ == "__main__":
    trials = [TRIALS.once(partial(measure, each), disturbed=each, hardware=hardware()) for each in (False, True)]
    keys = ("disturbed", "updates", "share", "is_trough")
    print_table(keys, [[trial[key] for key in keys] for trial in trials])
