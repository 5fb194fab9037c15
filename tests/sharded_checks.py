"""Runs under FSDP2 on two processes, and the same runs under DDP, for `test_sharding.py` to compare."""

import os
import sys
from pathlib import Path

import torch
from accelerate import DistributedType
from accelerate.state import AcceleratorState, PartialState
from helpers import marian, trainer
from two_process_checks import SpoiltAtAHighRate

from hf_clr import find_learning_rate
from hf_clr.range_test import search

CYCLE = {"lr_scheduler_type": "triangular", "max_tokens": 30, "max_steps": 14, "optim": "adamw_torch"}
# A large epsilon keeps AdamW from making a full step of a gradient that is only rounding error.
CYCLE |= {"adam_epsilon": 1e-3, "fast_path": False}
# accelerate cannot shard a table that is tied three ways.
UNTIED = {"tie_word_embeddings": False, "share_encoder_decoder_embeddings": False}
LAYERS = ["MarianEncoderLayer", "MarianDecoderLayer"]
CONFIG = {"version": 2, "transformer_layer_cls_to_wrap": LAYERS, "state_dict_type": "SHARDED_STATE_DICT"}
FSDP2 = {"fsdp": "full_shard auto_wrap", "fsdp_config": CONFIG}


def allow_fsdp_on_cpus():
    """torch shards on CPUs, but accelerate does not offer it there."""
    stock = AcceleratorState.__init__

    def initialize(self, *args, fsdp_plugin=None, **named):
        stock(self, *args, fsdp_plugin=fsdp_plugin, **named)
        if fsdp_plugin:
            self.distributed_type, self.fsdp_plugin = DistributedType.FSDP, fsdp_plugin
            PartialState._shared_state["distributed_type"] = DistributedType.FSDP  # As the stock method does on GPUs.

    AcceleratorState.__init__ = initialize


def outcome(run):
    run.train()
    nll = run.evaluate()["eval_nll"]
    for module in run.model.modules():
        getattr(module, "reshard", bool)()
    whole = [getattr(weight, "full_tensor", weight.detach)().flatten() for weight in run.model.parameters()]
    facts = {"nll": nll, "peak": run.plan.max_lr, "rewinds": len(run.plan.rewinds)}
    facts |= {"gain": run.guard.checks[-1].source_gain, "weights": torch.cat(whole).detach()}
    return facts | {"is_sharded": any(hasattr(weight, "to_local") for weight in run.model.parameters())}


def measure(folder, **sharding):
    def build(**changes):
        return trainer(folder, marian(**UNTIED), **CYCLE | sharding | changes)

    seen = {"given": outcome(build(learning_rate=1e-2)), "found": outcome(build(auto_find_lr=True))}
    find_learning_rate(searched := build(learning_rate=1e-2), num_updates=10)
    seen["searched"] = outcome(searched)
    seen["rewound"] = outcome(build(learning_rate=1e-2, on_collapse="rewind", kind=SpoiltAtAHighRate))
    return seen


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    search.MOST_COST = 100  # These runs are too short to afford one.
    seen = {"ddp": measure(folder / "ddp")}
    allow_fsdp_on_cpus()
    seen["fsdp2"] = measure(folder / "fsdp2", **FSDP2)
    torch.save(seen, folder / f"rank{torch.distributed.get_rank()}.pt")
    torch.distributed.barrier()
    # torch's caches of device meshes keep gloo's threads alive, and those can abort Python as it exits.
    os._exit(0)
