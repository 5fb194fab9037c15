"""Scripts under FSDP2 on two processes, and the same scripts under DDP, for `test_sharding.py` to compare."""

import torch
from helpers import marian, trainer
from two_process_checks import SpoiltAtAHighRate

from hf_clr import find_learning_rate

CYCLE = {"lr_scheduler_type": "triangular", "max_tokens": 30, "max_steps": 14, "optim": "adamw_torch"}
# A large epsilon keeps AdamW from making a full step of a gradient that is only rounding error.
CYCLE |= {"adam_epsilon": 1e-3, "fast_path": False}
FSDP2 = {"fsdp": True, "fsdp_config": {"state_dict_type": "SHARDED_STATE_DICT"}}


def share_held(run):
    """The bytes of the weights and the optimizer's state in this process, over those of the whole tensors."""
    moments = [value for state in run.optimizer.state.values() for value in state.values() if value.ndim]
    tensors = [*run.model.parameters(), *moments]
    assert moments
    parts = [getattr(tensor, "to_local", tensor.detach)() for tensor in tensors]
    return sum(part.untyped_storage().nbytes() for part in parts) / sum(4 * tensor.numel() for tensor in tensors)


def outcome(run):
    run.train()
    nll = run.evaluate()["eval_nll"]
    for module in run.model.modules():
        getattr(module, "reshard", bool)()
    whole = [getattr(weight, "full_tensor", weight.detach)().flatten() for weight in run.model.parameters()]
    facts = {"nll": nll, "peak": run.plan.max_lr, "rewinds": len(run.plan.rewinds)}
    facts |= {"gain": run.guard.checks[-1].source_gain, "weights": torch.cat(whole).detach()}
    facts["share_held"] = share_held(run)
    return facts | {"is_sharded": any(hasattr(weight, "to_local") for weight in run.model.parameters())}


def measure(folder, **sharding):
    def build(**changes):
        return trainer(folder, marian(), **CYCLE | sharding | changes)

    seen = {"given": outcome(build(learning_rate=1e-2)), "found": outcome(build(auto_find_lr=True))}
    find_learning_rate(searched := build(learning_rate=1e-2), num_updates=10)
    seen["searched"] = outcome(searched)
    seen["muon"] = outcome(build(learning_rate=1e-2, optim="muon", weight_decay=0.1))
    seen["rewound"] = outcome(build(learning_rate=1e-2, on_collapse="rewind", kind=SpoiltAtAHighRate))
    return seen
