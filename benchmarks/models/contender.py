"""One timed `train()` of the speed benchmark. The last line printed is its figures."""

import json
import math
import resource
import sys
import time
from functools import partial
from pathlib import Path

from hf_clr.cli.process import tune_allocator

folder, contender = Path(sys.argv[1]), sys.argv[2]
if contender == "ours-cli":
    tune_allocator()  # Before torch is imported, as on the command line.

import torch  # noqa: E402
import transformers  # noqa: E402
from datasets import load_from_disk  # noqa: E402

import hf_clr  # noqa: E402
from hf_clr.models.kernels import linear  # noqa: E402
from hf_clr.models.marian import build_marian  # noqa: E402

workload, pairs = json.loads((folder / "workload.json").read_text()), load_from_disk(folder / "pairs")
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def timed(work):
    start = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def limit_seconds():
    """The model's matrix products on unpadded tokens, forward and backward, at the best rate for a large product."""
    width, inner, layers = workload["width"], workload["feed_forward"], workload["layers"]
    products = 0
    for row in pairs:
        source, target = len(row["input_ids"]), len(row["labels"])
        weights = source * (6 * width + 2 * inner) + target * (6 * width + 2 * inner)
        attention = 2 * (source * source + target * target + source * target)
        products += width * (layers * (weights + attention) + target * workload["pieces"])
    size = 2048 if device.type == "cpu" else 8192
    square = torch.randn(size, size, device=device)
    # On AMD processors our kernel is quicker than torch.mm, which would then be no limit.
    seconds = min(timed(partial(product, square, square)) for product in (torch.mm, linear) for _ in range(10))
    return 3 * products / size**3 * seconds


def training_seconds():
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "tokenizer")
    model = build_marian(workload["shape"], len(tokenizer))
    common = {
        "output_dir": folder / "out",
        "num_train_epochs": 1,
        "label_smoothing_factor": 0.1,
        "bf16": contender.endswith("bf16"),
        "use_cpu": device.type == "cpu",
        "save_strategy": "no",
        "disable_tqdm": True,
    }
    if contender.startswith("ours"):
        args = hf_clr.CLRSeq2SeqTrainingArguments(max_tokens=workload["max_tokens"], **common)
        trainer = hf_clr.CLRSeq2SeqTrainer(model, args, train_dataset=pairs, processing_class=tokenizer)
    else:
        args = transformers.Seq2SeqTrainingArguments(
            per_device_train_batch_size=math.ceil(len(pairs) / workload["updates"]),
            train_sampling_strategy="group_by_length" if contender.startswith("grouped") else "random",
            **common,
        )
        collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
        trainer = transformers.Seq2SeqTrainer(model, args, collator, train_dataset=pairs, processing_class=tokenizer)
    seconds = timed(trainer.train)
    assert abs(trainer.state.global_step - workload["updates"]) <= 1
    return seconds


seconds = limit_seconds() if contender == "limit" else training_seconds()
peak = torch.cuda.max_memory_allocated() / 2**20 if device.type == "cuda" else resource.getrusage(0).ru_maxrss / 2**10
print(json.dumps({"tokens_per_second": round(sum(map(len, pairs["labels"])) / seconds), "peak_mb": round(peak)}))
