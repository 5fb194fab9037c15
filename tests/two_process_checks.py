"""Runs on one process and on two, for `test_processes.py` to compare."""

import sys
from pathlib import Path

import torch
from helpers import AppliedRates, logged, marian, rows, trainer, weights
from overheads import cut_overheads

from hf_clr import CLRSeq2SeqTrainer, find_learning_rate
from hf_clr.runtime.processes import leave_group, rank_and_size


def measure(folder, size):
    seen = {}
    for fast_path in (True, False):
        for smoothing in (0.0, 0.1):
            run = trainer(
                folder,
                data=rows(24),
                logging_steps=1,
                **{"per_device_train_batch_size": 6, "gradient_accumulation_steps": 4 // size, "max_steps": 2},
                **{"optim": "sgd", "learning_rate": 1, "fast_path": fast_path, "label_smoothing_factor": smoothing},
            )
            run.evaluate()
            seen[f"loss {fast_path} {smoothing}"] = torch.tensor(run.train().training_loss)
            seen[f"weights {fast_path} {smoothing}"] = weights(run.model)

    settings = {"per_device_train_batch_size": 6, "gradient_accumulation_steps": 4 // size, "max_steps": 3}
    # A large epsilon keeps AdamW's half from making a full step of a gradient that is only rounding error.
    run = trainer(folder, data=rows(24), optim="muon", learning_rate=1e-2, adam_epsilon=1e-3, **settings)
    run.train()
    seen["weights under Muon"] = weights(run.model)

    for name, batching in {"rows": {"per_device_eval_batch_size": 4}, "tokens": {"max_tokens": 30}}.items():
        output = trainer(folder, predict_with_generate=True, generation_max_length=5, **batching).predict(rows())
        seen[f"nll {name}"] = torch.tensor(output.metrics["test_nll"])
        seen[f"labels {name}"], seen[f"generated {name}"] = map(torch.tensor, (output.label_ids, output.predictions))

    for accumulation in (1, 2):
        applied, cycle = AppliedRates(), {"lr_scheduler_type": "triangular", "step_size": 3, "max_steps": 9}
        extras = {"callbacks": [applied]}
        trainer(folder, extras=extras, max_tokens=30, gradient_accumulation_steps=accumulation, **cycle).train()
        seen[f"rates {accumulation}"] = torch.tensor(applied.rates, dtype=torch.float64) * 1e5
    return seen


class SpoiltOnOneRank(CLRSeq2SeqTrainer):
    def training_step(self, *args):
        loss = super().training_step(*args)
        return loss * torch.nan if self.args.process_index == 1 and self.state.global_step == 4 else loss


def measure_ranks(folder):
    settings = {"lr_scheduler_type": "sine", "learning_rate": 1e-2, "max_tokens": 30, "num_train_epochs": 3}
    alone = trainer(folder, marian(0.2), save_strategy="steps", save_steps=1, **settings)
    alone.train()
    searched = trainer(folder, marian(0.2), **settings)
    peak = find_learning_rate(searched, num_updates=10).max_lr
    searched.train()
    resumed = trainer(folder, marian(0.2), **settings)
    resumed.train(str(folder / f"checkpoint-{alone.state.global_step // 3 + 1}"))
    stopped = find_learning_rate(trainer(folder, kind=SpoiltOnOneRank, **settings), loss="train").updates
    trained = {"alone": alone, "searched": searched, "resumed": resumed}
    return {"peak": peak, "stopped": stopped, **{name: weights(run.model) for name, run in trained.items()}}


class SpoiltAtAHighRate(CLRSeq2SeqTrainer):
    def training_step(self, *args):
        is_spoilt = self.args.process_index == 1 and self.optimizer.param_groups[0]["lr"] > 8e-3
        return super().training_step(*args) * (torch.nan if is_spoilt else 1)


def measure_guard(folder):
    settings = {"lr_scheduler_type": "triangular", "learning_rate": 1e-2, "max_tokens": 30}
    rewound = trainer(folder, marian(0.2), kind=SpoiltAtAHighRate, max_steps=14, on_collapse="rewind", **settings)
    rewound.train()
    direct = trainer(folder, marian(0.2), max_steps=14, **settings | {"learning_rate": rewound.plan.max_lr})
    direct.train()
    timed = trainer(folder, max_minutes=0.02, **settings)
    timed.train()
    facts = {"rewinds": len(rewound.plan.rewinds), "gain": rewound.guard.checks[-1].source_gain}
    facts["timed"] = timed.plan.rates(timed.state.global_step)
    return {"guard": facts, "rewound": [weights(run.model) for run in (rewound, direct)]}


def measure_averaging(folder):
    settings = {"lr_scheduler_type": "constant", "learning_rate": 0.1, "max_tokens": 30, "max_steps": 12}
    settings |= {"weight_averaging": "nt_asgd", "averaging_patience": 0, "eval_strategy": "steps", "eval_steps": 1}
    whole = trainer(folder, marian(0.2), save_strategy="steps", save_steps=10, **settings)
    whole.train()
    resumed = trainer(folder, marian(0.2), **settings)
    resumed.train(str(folder / "checkpoint-10"))
    return {"began": logged(whole, "averaging_began"), "averages": [weights(run.model) for run in (whole, resumed)]}


if __name__ == "__main__":
    cut_overheads()
    folder = Path(sys.argv[1])
    seen = measure(folder, 2) | measure_ranks(folder) | measure_averaging(folder / "averaged")
    seen |= measure_guard(folder / "guarded")
    rank, size = rank_and_size()
    torch.save({**seen, "size": size}, folder / f"rank{rank}.pt")
    leave_group()
