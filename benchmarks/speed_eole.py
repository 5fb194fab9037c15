"""Eole's turn in the speed benchmark. It runs in Eole's own environment, so it imports nothing of ours."""

import json
import resource
import sys
import time
from pathlib import Path

import torch
from eole.bin.run.train import train
from eole.config.run import TrainConfig
from eole.trainer import Trainer

folder = Path(sys.argv[1])
workload = json.loads((folder / "workload.json").read_text())
config = TrainConfig(
    data={"pairs": {"path_src": str(folder / "src"), "path_tgt": str(folder / "tgt")}},
    src_vocab=str(folder / "vocab"),
    share_vocab=True,
    src_vocab_size=workload["pieces"],
    transforms=[],
    seed=42,
    model={
        "architecture": "transformer",
        "layers": workload["layers"],
        "hidden_size": workload["width"],
        "transformer_ff": workload["feed_forward"],
        "heads": workload["heads"],
        "add_qkvbias": True,
        "add_ffnbias": True,
        "add_final_linear_bias": True,
        "share_embeddings": True,
        "share_decoder_embeddings": True,
        "embeddings": {"word_vec_size": workload["width"], "position_encoding_type": "SinusoidalInterleaved"},
    },
    training={
        "model_path": str(folder / "eole"),
        "train_steps": workload["updates"],
        "batch_type": "tokens",
        "normalization": "tokens",
        "batch_size": workload["max_tokens"],
        # One pass over the pairs, sorted together, and no workers to compete with torch for the cores.
        "bucket_size": len((folder / "src").read_text().splitlines()),
        "num_workers": 0,
        "optim": "adamw",
        "learning_rate": 5e-5,
        "max_grad_norm": 1,
        "label_smoothing": 0.1,
        "dropout": [0.1],
        "attention_dropout": [0.0],
        "self_attn_backend": "pytorch",
        "gpu_ranks": [0] if torch.cuda.is_available() else [],
    },
)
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
