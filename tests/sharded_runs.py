"""Whole runs under `recipes/accelerate/fsdp.yaml`, and the same runs under DDP, for `test_sharding.py` to compare.

One launch has them all, since each costs its processes' imports. The last run is killed, for the command to resume.
"""

import os
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest
import sharded_checks
import torch
from helpers import TINY
from overheads import cut_overheads
from torch.nn.modules.module import register_module_forward_pre_hook

import hf_clr
from hf_clr.range_test import search
from hf_clr.runs.keeper import FolderKeeper
from hf_clr.trainer import peak

# A large epsilon keeps AdamW from making a full step of a gradient that is only rounding error.
COMMON = {"adam_epsilon": 1e-3, "generation_max_length": 4, "disable_tqdm": True}
LANGUAGES = {"source_lang": "de", "target_lang": "en", "num_beams": 1}
BRIEF = {"learning_rate": 1e-2, "max_steps": 2, "dropout": 0}
EACH_UPDATE = {"eval_strategy": "steps", "eval_steps": 1}
WIDE = "encoder_layers=1,decoder_layers=1,d_model=128,encoder_ffn_dim=16,decoder_ffn_dim=16"


def settings_of(folder, launch):
    """Each run's settings. Dropout draws other masks on the fast path, which a sharded model does not take."""
    corpus = {"dataset_name": folder / "corpus"}
    tuning = {"train_file": folder / "letters/train", "validation_file": folder / "corpus/valid", "test_size": 0}
    tuning |= LANGUAGES | {"max_tokens": 300, "gradient_accumulation_steps": 2, "learning_rate": 1e-2, "max_steps": 3}
    fresh = LANGUAGES | {"config_overrides": WIDE, "vocab_size": 121, "monolingual_file": folder / "text.en"}
    return {
        "automatic": corpus | fresh | {"dropout": 0, "max_steps": 6},
        "continued": {"continue_from": folder / launch / "automatic", "max_steps": 2},
        "lora": tuning | {"model_name_or_path": folder / "Llama", "lora_rank": 3, "metric_for_best_model": "chrf"},
        "new-tokens": tuning | {"model_name_or_path": folder / "opus-mt", "dropout": 0},
        # The highest loss counts as the best, so that the first evaluation is.
        "earlier": corpus | TINY | BRIEF | EACH_UPDATE | {"metric_for_best_model": "nll", "greater_is_better": True},
    }


def brief(folder, name, **changes):
    settings = TINY | COMMON | {"dataset_name": folder / "corpus", "output_dir": folder / name, "optim": "muon"}
    return settings | {"learning_rate": 1e-2, "max_steps": 5, "save_strategy": "steps", "save_steps": 2} | changes


def fail_in_training(module, inputs):
    if module.training and isinstance(module, torch.nn.LayerNorm):
        raise torch.OutOfMemoryError("CUDA out of memory.")


def run_out_of_memory(folder):
    """Return the messages with which the run stopped, before it went through."""
    # Some batches have fewer rows than there are parts.
    settings = {"dropout": 0, "max_steps": 2, "max_tokens": 64}
    hf_clr.train(**brief(folder, "roomy", **settings))
    messages = []
    for _ in range(2):  # Both processes run out at once, so that this launch can go on.
        with register_module_forward_pre_hook(fail_in_training), pytest.raises(hf_clr.TrainingError) as error:
            hf_clr.train(**brief(folder, "cramped", **settings))
        messages.append(str(error.value))
        torch.distributed.barrier()
    hf_clr.train(**brief(folder, "cramped", **settings))
    return messages


def kill_at_update_three(keeper, args, state, control, **_):
    if state.global_step == 3:
        os.kill(os.getpid(), signal.SIGKILL)


def main(folder):
    search.MOST_COST = 100  # These runs are too short to afford one.
    seen = {}
    for launch, sharding in (("ddp", {}), ("fsdp2", sharded_checks.FSDP2)):
        os.environ["ACCELERATE_USE_FSDP"] = "true" if sharding else "false"
        for name, settings in settings_of(folder, launch).items():
            with mock.patch.object(peak, "search_updates", return_value=12):
                hf_clr.train(**COMMON, **settings, output_dir=folder / launch / name)
        seen[launch] = sharded_checks.measure(folder / launch / "scripts", **sharding)
    seen["messages"] = run_out_of_memory(folder)
    torch.save(seen, folder / f"rank{torch.distributed.get_rank()}.pt")

    hf_clr.train(**brief(folder, "unbroken", dropout=0.1))
    FolderKeeper.on_step_end = kill_at_update_three
    hf_clr.train(**brief(folder, "killed", dropout=0.1))


if __name__ == "__main__":
    cut_overheads()
    main(Path(sys.argv[1]))
