"""One run of the race, in a process of its own. The last line printed is its figures."""

import json
import math
import os
import shutil
import subprocess
import sys
import time

from hf_clr.cli.process import flush_subnormals, tune_allocator

entry = json.loads(sys.argv[1])
if entry["contender"] not in ("script", "stock", "eole"):
    tune_allocator()  # Before torch is imported, as on the command line.

import torch  # noqa: E402
import transformers  # noqa: E402

import hf_clr  # noqa: E402
from benchmarks.models.workloads import write_for_eole  # noqa: E402
from benchmarks.optim import race_tasks  # noqa: E402
from benchmarks.records import ROOT, WORK  # noqa: E402
from hf_clr.models.collating import PairCollator  # noqa: E402
from hf_clr.models.shapes import ARCHITECTURES  # noqa: E402
from hf_clr.runs.driver import Run  # noqa: E402
from hf_clr.runtime.processes import preserved_rng  # noqa: E402
from hf_clr.storage.files import read_json  # noqa: E402
from hf_clr.tasks.translation.task import TranslationTask  # noqa: E402

READINGS_AN_EPOCH, READING_ROWS = 2, 64
folder = WORK / "race" / ",".join(map(str, entry.values()))
given = race_tasks.settings(entry["corpus"]) | {"output_dir": folder, "seed": entry["seed"]}
budget = {"max_minutes": entry["seconds"] / 60} if "seconds" in entry else {"num_train_epochs": entry["epochs"]}
given |= budget | {"learning_rate": entry["peak"], "eval_strategy": "no"}
warmup_epochs = race_tasks.WARMUP_EPOCHS[entry["corpus"]]


class Stopwatch(transformers.TrainerCallback):
    """Reads the validation NLL twice an epoch, with the clock stopped. Under a deadline, it reads only once."""

    def __init__(self, rows, tokenizer):
        self.start, self.curve = time.perf_counter(), []
        rows = sorted(rows, key=lambda row: len(row["labels"]))
        parts = (rows[start : start + READING_ROWS] for start in range(0, len(rows), READING_ROWS))
        self.batches = [*map(PairCollator(tokenizer), parts)]

    def on_step_end(self, args, state, control, model=None, optimizer=None, **_):
        is_due = state.epoch * READINGS_AN_EPOCH >= len(self.curve) + 1 and "seconds" not in entry
        if not is_due and state.global_step < state.max_steps:
            return
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        stopped, total, tokens = time.perf_counter(), 0, 0
        for part in (model, optimizer):  # Schedule-Free swaps its average in.
            part.eval()
        with torch.no_grad(), preserved_rng(args.device):
            for batch in self.batches:
                count = int((batch["labels"] != -100).sum())
                loss = model(**{name: ids.to(args.device) for name, ids in batch.items()}).loss
                total, tokens = total + loss.item() * count, tokens + count
        self.curve.append([round(stopped - self.start, 1), round(total / tokens, 4)])
        self.start += time.perf_counter() - stopped


class RacedTask(TranslationTask):
    def build_trainer(self, data, model, args):
        start, trainer = time.perf_counter(), super().build_trainer(data, model, args)  # It initialises the model.
        if entry["contender"] == "prodigy":
            from prodigyopt import Prodigy

            trainer.optimizer = Prodigy([weight for weight in trainer.model.parameters() if weight.requires_grad])
        self.watch = Stopwatch(trainer.eval_dataset, model.tokenizer)
        self.watch.start = start
        trainer.add_callback(self.watch)
        return trainer


def prepared():
    """A stock model with its tokenizer and its rows. They are then in the cache for any timed run."""
    run = Run(TranslationTask, given | race_tasks.ADAMW | {"learning_rate": 1e-3})
    model, trainer = run.build(*run.load())
    return model, trainer.train_dataset, trainer.eval_dataset, len(trainer.get_train_dataloader())


def on_fast_path():
    prepared()
    named = {name: value for name, value in given.items() if value is not None}
    own = race_tasks.on_fast_path(entry["contender"], entry["corpus"])
    run = Run(RacedTask, own | named | {"save_total_limit": 1})
    results = run.train()
    figures = {name: results[name] for name in ("updates", "learning_rate", "rewinds", "collapsed")}
    figures |= {} if "max_predict_samples" in given else {"test_bleu": results["test_bleu"]}
    sample = {"dataset_name": given["dataset_name"], "max_eval_samples": given.get("max_eval_samples")}
    figures["eval_bleu"] = hf_clr.evaluate(folder, split="validation", **sample)["bleu"]
    if (folder / "range_test.json").exists():
        figures["search_updates"] = hf_clr.RangeTestResult.load(folder).updates
    checks = read_json(run.folder.checkpoints()[-1] / "guard.json")["checks"]
    figures["checks"] = [[value and float(f"{value:.4g}") for value in check.values()] for check in checks]
    return figures | {"curve": run.task.watch.curve}


def on_stock_trainer():
    model, rows, validation, updates_an_epoch = prepared()
    args = transformers.Seq2SeqTrainingArguments(
        folder,
        per_device_train_batch_size=math.ceil(len(rows) / updates_an_epoch),
        train_sampling_strategy="group_by_length",
        warmup_steps=round(warmup_epochs * updates_an_epoch),
        save_strategy="no",
        bf16=entry.get("bf16", False),
        use_cpu=not torch.cuda.is_available(),
        **{name: value for name, value in race_tasks.ADAMW.items() if name != "max_tokens"},
        **{name: given[name] for name in ("num_train_epochs", "learning_rate", "seed", "disable_tqdm")},
    )
    if args.bf16 and args.use_cpu:  # The default attention is so slow there that it would undo bf16's gain.
        model.network.set_attn_implementation("eager")
    collator = transformers.DataCollatorForSeq2Seq(model.tokenizer, model.network)
    trainer = transformers.Seq2SeqTrainer(model.network, args, collator, rows, processing_class=model.tokenizer)
    trainer.add_callback(watch := Stopwatch(validation, model.tokenizer))
    watch.start = time.perf_counter()
    trainer.train()
    return {"updates": trainer.state.global_step, "curve": watch.curve}


def in_a_script():
    model, rows, validation, _ = prepared()
    own = budget | {name: given[name] for name in ("seed", "disable_tqdm")}
    args = hf_clr.CLRSeq2SeqTrainingArguments(folder, auto_recipe=True, use_cpu=not torch.cuda.is_available(), **own)
    watch = Stopwatch(validation, model.tokenizer)
    transformers.set_seed(entry["seed"])
    network, watch.start = type(model.network)(model.network.config), time.perf_counter()
    data = {"train_dataset": rows, "eval_dataset": validation, "processing_class": model.tokenizer}
    trainer = hf_clr.CLRSeq2SeqTrainer(network, args, callbacks=[watch], **data)
    trainer.train()
    return {"updates": trainer.state.global_step, "learning_rate": trainer.plan.max_lr, "curve": watch.curve}


def on_eole():
    model, rows, validation, updates_an_epoch = prepared()
    write_for_eole(folder, len(model.tokenizer), {"": rows, "valid-": validation})
    workload = ARCHITECTURES[given["architecture"]]._asdict() | race_tasks.ADAMW | {"pieces": len(model.tokenizer)}
    workload |= entry | {"warmup": round(warmup_epochs * updates_an_epoch)}
    workload |= {"interval": updates_an_epoch // READINGS_AN_EPOCH, "tokens": sum(map(len, rows["labels"]))}
    (folder / "workload.json").write_text(json.dumps(workload))
    command = [os.environ["EOLE_PYTHON"], ROOT / "benchmarks/rivals/eole_race.py", folder]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()[-1])


flush_subnormals()
shutil.rmtree(folder, ignore_errors=True)  # A resumed run could not be timed.
elsewhere = {"script": in_a_script, "stock": on_stock_trainer, "eole": on_eole}
print(json.dumps(elsewhere.get(entry["contender"], on_fast_path)()))
