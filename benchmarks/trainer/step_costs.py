"""What Muon, the guard and a consistency loss add to an update: `python -m benchmarks.trainer.step_costs`."""

import json
import time
from collections import Counter
from functools import partial
from itertools import accumulate
from statistics import median

import torch
from transformers import PrinterCallback, TrainerCallback, set_seed

from benchmarks.records import WORK, Record, hardware, print_table
from benchmarks.translation.data import pairs, tokenised, vocabulary
from hf_clr import CLRSeq2SeqTrainer, CLRSeq2SeqTrainingArguments
from hf_clr.models.marian import build_marian
from hf_clr.trainer.guard.diagnosis import check_interval
from hf_clr.trainer.guard.monitor import source_gain

TRIALS, MEMORY = Record("step_costs"), Record("step_memory")
WORKLOADS = {"tiny": ("multi30k", 5000, 24), "small": ("iwslt14-partial", 8000, 12)}
VARIANTS = {"adamw": {}, "muon": {"optim": "muon"}, "consistency": {"optim": "muon", "consistency_weight": 1.0}}
_WARM_UP_UPDATES, _RECIPE_UPDATES = 3, 1518


class Stopwatch(TrainerCallback):
    """Sums the seconds in whole updates and in the optimizer, once the first few updates are past."""

    def __init__(self):
        self.seconds = Counter()

    def on_step_begin(self, *args, **kwargs):
        self.began = time.perf_counter()

    def on_pre_optimizer_step(self, *args, **kwargs):
        self.stepped = time.perf_counter()

    def on_optimizer_step(self, args, state, control, **kwargs):
        if state.global_step >= _WARM_UP_UPDATES:
            now = time.perf_counter()
            self.seconds.update(update=now - self.began, optimizer=now - self.stepped, count=1)


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def build(shape, variant, updates):
    corpus, pieces, _ = WORKLOADS[shape]
    text = pairs(corpus)
    tokenizer = vocabulary(text, pieces)
    set_seed(0)
    settings = {"max_tokens": 2048, "max_steps": updates, "label_smoothing_factor": 0.1, "use_cpu": True}
    args = CLRSeq2SeqTrainingArguments(
        WORK / "step-costs", save_strategy="no", disable_tqdm=True, **settings, **VARIANTS[variant]
    )
    model, rows, watch = build_marian(shape, len(tokenizer)), tokenised(text, tokenizer)[0], Stopwatch()
    trainer = CLRSeq2SeqTrainer(model, args, train_dataset=rows, processing_class=tokenizer, callbacks=[watch])
    trainer.remove_callback(PrinterCallback)
    return trainer, watch


def measure_memory(shape, variant):
    """The most that torch holds at once in two updates: weights, gradients, the optimizer's state and activations."""
    with torch.profiler.profile(profile_memory=True) as profile:
        build(shape, variant, 2)[0].train()
    profile.export_chrome_trace(str(trace := WORK / "step-costs" / "trace.json"))
    events = (event for event in json.loads(trace.read_text())["traceEvents"] if event["name"] == "[memory]")
    return {"peak_mb": round(max(accumulate(event["args"]["Bytes"] for event in events)) / 2**20)}


def measure(shape, variant):
    trainer, watch = build(shape, variant, WORKLOADS[shape][-1])
    trainer.train()
    state = [value for each in trainer.optimizer.state.values() for value in each.values() if torch.is_tensor(value)]
    batches = [batch for batch, _ in zip(trainer.get_train_dataloader(), range(9), strict=False)]
    seconds = {name: watch.seconds[name] / watch.seconds["count"] for name in ("update", "optimizer")}
    seconds["check"] = median(timed(partial(source_gain, trainer, batch)) for batch in batches)
    figures = {f"{name}_ms": round(1000 * value, 1) for name, value in seconds.items()}
    return figures | {"state_mb": round(sum(value.nbytes for value in state) / 2**20, 1)}


if __name__ == "__main__":
    table = []
    for shape in WORKLOADS:
        for variant in VARIANTS:
            row = TRIALS.once(partial(measure, shape, variant), shape=shape, variant=variant, hardware=hardware())
            guard = row["check_ms"] / (row["update_ms"] * check_interval(_RECIPE_UPDATES))
            shares = f"{row['optimizer_ms'] / row['update_ms']:.1%}", f"{guard:.2%}"
            memory = MEMORY.once(partial(measure_memory, shape, variant), shape=shape, variant=variant)
            table.append([shape, variant, row["update_ms"], memory["peak_mb"], row["state_mb"], *shares])
    costs = ["Update, ms", "Peak memory, MB", "Optimizer state, MB", "Optimizer's share", "Checks' share"]
    print_table(["Shape", "Variant", *costs], table)
