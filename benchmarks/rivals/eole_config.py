"""Eole's settings for a workload. It runs in Eole's own environment, so it imports nothing of ours."""

import json

import torch
from eole.config.run import TrainConfig


def read_workload(folder):
    return json.loads((folder / "workload.json").read_text())


def train_config(folder, seed=42, **training):
    """The same shape as ours, on the same pieces. `training` adds to the settings that every benchmark has."""
    workload = read_workload(folder)
    sets = {name: prefix for name, prefix in (("pairs", ""), ("valid", "valid-")) if (folder / f"{prefix}src").exists()}
    return TrainConfig(
        data={name: {f"path_{side}": f"{folder}/{at}{side}" for side in ("src", "tgt")} for name, at in sets.items()},
        src_vocab=str(folder / "vocab"),
        share_vocab=True,
        src_vocab_size=workload["pieces"],
        transforms=[],
        seed=seed,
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
            "batch_type": "tokens",
            "normalization": "tokens",
            "batch_size": workload["max_tokens"],
            # The pairs are sorted together, and no workers compete with torch for the cores.
            "bucket_size": len((folder / "src").read_text().splitlines()),
            "num_workers": 0,
            "optim": "adamw",
            "max_grad_norm": 1,
            "label_smoothing": 0.1,
            "dropout": [0.1],
            "attention_dropout": [0.0],
            "self_attn_backend": "pytorch",
            "gpu_ranks": [0] if torch.cuda.is_available() else [],
            **training,
        },
    )
