"""Eole's turn in the speed benchmark. It runs in Eole's own environment, so it imports nothing of ours."""

import json
import resource
import sys
import time
from pathlib import Path

import torch
from eole.bin.run.train import train
from eole.trainer import Trainer
from eole_config import read_workload, train_config

folder = Path(sys.argv[1])
config = train_config(folder, train_steps=read_workload(folder)["updates"], learning_rate=5e-5)
untimed, figures = Trainer.train, {}


def timed(trainer, *args, **kwargs):
    trainer.model_saver = None  # The other contenders save nothing.
    start = time.perf_counter()
    statistics = untimed(trainer, *args, **kwargs)
    figures["tokens_per_second"] = round(statistics.n_tokens / (time.perf_counter() - start))
    return statistics


Trainer.train = timed
train(config)
peak = (
    torch.cuda.max_memory_allocated() / 2**20 if torch.cuda.is_available() else resource.getrusage(0).ru_maxrss / 2**10
)
print(json.dumps({**figures, "peak_mb": round(peak)}))
