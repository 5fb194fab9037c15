"""What fine-tuning costs beside the stock Trainer: `python -m benchmarks.models.fine_tuning [speed] [memory]`.

`speed` is one pass of t5-small over chat pairs: run nothing else. `memory` is two updates of 4,096 tokens, of a random
model with NLLB-600M's shape. Each contender has a process of its own.
"""

import json
import random
import resource
import subprocess
import sys
import time
from functools import partial

import torch
import transformers

import hf_clr
from benchmarks.auto.corpora import CORPORA
from benchmarks.records import WORK, Record, hardware, has_native_bf16, print_table
from hf_clr.corpora.corpus import load_corpus
from hf_clr.corpora.settings import CorpusSettings

RECORD = Record("fine_tuning_costs")
CONTENDERS = {"speed": ("stock", "grouped", "grouped-bf16", "ours"), "memory": ("ours", "stock")}
PAIRS, ROWS_A_BATCH = 480, 16
COMMON = {"output_dir": WORK / "costs", "use_cpu": not torch.cuda.is_available(), "save_strategy": "no"}
COMMON |= {"disable_tqdm": True, "learning_rate": 1e-4}


def speed(contender):
    """With no settings, ours takes about as many updates as the stock batch gives."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    data = CORPORA["chat"]()
    corpus = load_corpus(CorpusSettings(**data | {"dataset_name": str(data["dataset_name"])}, train_sample_size=PAIRS))
    pairs = zip(*corpus.raw("train"), strict=True)
    rows = [dict(tokenizer(f"translate English to German: {source}", text_target=target)) for source, target in pairs]
    if contender == "ours":
        args = hf_clr.CLRSeq2SeqTrainingArguments(auto_recipe=True, num_train_epochs=1, **COMMON)
        trainer = hf_clr.CLRSeq2SeqTrainer(model, args, train_dataset=rows, processing_class=tokenizer)
    else:
        args = transformers.Seq2SeqTrainingArguments(
            num_train_epochs=1,
            per_device_train_batch_size=ROWS_A_BATCH,
            train_sampling_strategy="group_by_length" if "grouped" in contender else "random",
            bf16="bf16" in contender,
            **COMMON,
        )
        trainer = transformers.Seq2SeqTrainer(model, args, transformers.DataCollatorForSeq2Seq(tokenizer, model), rows)
    began = time.perf_counter()
    trainer.train()
    return {"seconds": round(time.perf_counter() - began, 1), "updates": trainer.state.global_step}


def memory(contender):
    """Ours is told that the device has 16 GB, and chooses the rest."""
    halves = {"layers": 12, "ffn_dim": 4096, "attention_heads": 16, "layerdrop": 0.0}
    shape = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in halves.items()}
    model = transformers.M2M100ForConditionalGeneration(
        transformers.M2M100Config(vocab_size=256_206, d_model=1024, **shape)
    )
    ids = [random.Random(row).choices(range(4, 256_000), k=32) for row in range(256)]
    rows = [{"input_ids": each, "labels": each} for each in ids]
    settings = COMMON | {"max_steps": 2, "per_device_train_batch_size": 128, "bf16": has_native_bf16()}
    if contender == "ours":
        from hf_clr.trainer import measuring

        measuring.total_memory = lambda device: 16e9
        args = hf_clr.CLRSeq2SeqTrainingArguments(auto_recipe=True, **settings)
        trainer = hf_clr.CLRSeq2SeqTrainer(model, args, train_dataset=rows)
    else:
        trainer = transformers.Seq2SeqTrainer(model, transformers.Seq2SeqTrainingArguments(**settings), None, rows)
    trainer.train()
    peak = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else resource.getrusage(0).ru_maxrss * 1024
    return {"peak_gb": round(peak / 1e9, 1)}


def in_own_process(part, contender):
    done = subprocess.run([sys.executable, "-m", __spec__.name, part, contender], capture_output=True, text=True)
    if done.returncode in (-9, 137):
        return {"peak_gb": None, "killed": "out of memory"}
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def main(*parts):
    if parts[1:] and parts[1] in CONTENDERS[parts[0]]:
        return print(json.dumps({"speed": speed, "memory": memory}[parts[0]](parts[1])))
    for part in parts or CONTENDERS:
        names = [name for name in CONTENDERS[part] if "bf16" not in name or has_native_bf16()]
        key = {"part": part, "hardware": hardware()}
        rows = [RECORD.once(partial(in_own_process, part, name), contender=name, **key) for name in names]
        figure = {"speed": "seconds", "memory": "peak_gb"}[part]
        print_table(["Contender", figure], ([row["contender"], row[figure]] for row in rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
