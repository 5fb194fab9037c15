"""Eole's turn in the race, with the schedule, the second beta and the initialisation of its own WMT17 recipe."""

import json
import sys
import time
from pathlib import Path

import torch
from eole.bin.run.train import train
from eole.trainer import Trainer
from eole_config import read_workload, train_config

folder = Path(sys.argv[1])
workload, figures = read_workload(folder), {"curve": []}
stock_train, stock_step, stock_validate = Trainer.train, Trainer._train_step, Trainer.validate


def timed(trainer, *args, **kwargs):
    trainer.model_saver, trainer.start = None, time.perf_counter()
    trainer.valid_loss.criterion.label_smoothing = 0.0
    return stock_train(trainer, *args, **kwargs)


def counted(trainer, batches, normalization, total, *args, **kwargs):
    stock_step(trainer, batches, normalization, total, *args, **kwargs)
    figures.update(updates=trainer.optim.training_step - 1, epochs_run=round(total.n_tokens / workload["tokens"], 2))


def off_the_clock(trainer, *args, **kwargs):
    stopped, statistics = time.perf_counter(), stock_validate(trainer, *args, **kwargs)
    figures["curve"].append([round(stopped - trainer.start, 1), round(statistics.xent(), 4)])
    trainer.start += time.perf_counter() - stopped
    return statistics


Trainer.train, Trainer._train_step, Trainer.validate = timed, counted, off_the_clock
Trainer._should_stop_early = lambda *_: figures["epochs_run"] >= workload["epochs"]
torch.set_flush_denormal(True)
# Noam's rate is this over the roots of the width and of the update, once the warm-up is over.
scale = workload["peak"] * (workload["width"] * workload["warmup"]) ** 0.5
schedule = {"decay_method": "noam", "learning_rate": scale, "warmup_steps": workload["warmup"], "adam_beta2": 0.998}
rest = {"param_init_method": "xavier_uniform", "weight_decay": workload["weight_decay"], "valid_batch_size": 2048}
train(train_config(folder, workload["seed"], train_steps=10**9, valid_steps=workload["interval"], **schedule, **rest))
print(json.dumps(figures))
