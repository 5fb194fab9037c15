import json
import math
import random

import numpy as np
import pytest
import torch
from helpers import QUIET, AppliedRates, collate, logged, marian, rows, trainer, weights
from peft import LoraConfig, get_peft_model
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments

from hf_clr import (
    CLRSeq2SeqTrainer,
    CyclicalLRCallback,
    RangeTestCallback,
    RangeTestResult,
    UsageError,
    find_learning_rate,
)


def stock(folder, model=None, extras=None, **arguments):
    args = Seq2SeqTrainingArguments(str(folder), **QUIET | arguments)
    return Seq2SeqTrainer(
        model or marian(0.1), args, collate, train_dataset=rows(), eval_dataset=rows(seed=1), **extras or {}
    )


def with_own_optimizer(folder):
    model = marian(0.1)
    return stock(folder, model, {"optimizers": (torch.optim.SGD(model.parameters(), 0.1, 0.9), None)}, max_steps=6)


SETUPS = {
    "stock": lambda folder: stock(folder, extras={"callbacks": [CyclicalLRCallback()]}, max_steps=6),
    "own optimizer": with_own_optimizer,
    "ours": lambda folder: trainer(folder, marian(0.1), max_tokens=40, lr_scheduler_type="sine", max_steps=6),
    "bf16": lambda folder: trainer(folder, marian(0.1), bf16=True, gradient_accumulation_steps=2, max_steps=6),
    "lora": lambda folder: trainer(
        folder,
        get_peft_model(marian(0.1), LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["q_proj"])),
        max_steps=6,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SETUPS)
def test_search_then_train_equals_train_alone(tmp_path, name):
    def train(searches):
        run = SETUPS[name](tmp_path)
        if searches:
            assert 4 <= find_learning_rate(run, num_updates=8).updates <= 8
        run.train()
        return weights(run.model), (random.random(), np.random.rand(), torch.rand(1).item())

    (alone, draws), (after, later_draws) = train(False), train(True)
    assert torch.equal(alone, after) and draws == later_draws


def test_an_exception_restores_everything_and_nothing_is_written(tmp_path):
    class Failing(CLRSeq2SeqTrainer):
        def training_step(self, *args):
            loss = super().training_step(*args)
            if self.state.global_step == 5:
                raise KeyError
            return loss

    settings = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "best", "metric_for_best_model": "nll"}
    run = trainer(tmp_path, marian().eval(), kind=Failing, **settings)
    before, arguments = weights(run.model), run.args.to_dict()
    with pytest.raises(KeyError):
        find_learning_rate(run)
    assert torch.equal(weights(run.model), before) and run.args.to_dict() == arguments and not run.model.training
    assert all(weight.grad is None for weight in run.model.parameters())
    assert run.optimizer is None and not list(tmp_path.iterdir())


@pytest.mark.parametrize(("mode", "spacing"), [("linear", np.linspace), ("exponential", np.geomspace)])
def test_the_callback_sweeps_a_stock_trainer(tmp_path, mode, spacing):
    test, applied = RangeTestCallback(start_lr=1e-4, end_lr=1e-2, num_updates=9, mode=mode), AppliedRates()
    run = stock(tmp_path, extras={"callbacks": [test, applied]}, max_steps=50, save_strategy="epoch")
    run.train()
    for rates in (applied.rates, logged(run, "learning_rate"), test.result.curve.rates):
        assert rates == pytest.approx(spacing(1e-4, 1e-2, 9))
    assert test.result.curve.losses == logged(run, "loss")
    assert run.args.save_strategy == "epoch" and not list(tmp_path.iterdir())


def test_the_papers_protocol_rises_once_an_epoch_on_validation_loss(tmp_path):
    test, applied = RangeTestCallback(start_lr=1e-3, end_lr=3e-3, num_epochs=3), AppliedRates()
    run = trainer(tmp_path, extras={"callbacks": [test, applied]}, num_train_epochs=5)
    run.train()
    assert applied.rates == pytest.approx([1e-3] * 3 + [2e-3] * 3 + [3e-3] * 3)
    assert test.result.curve.losses == logged(run, "eval_nll")


@pytest.mark.slow
def test_accumulation_gives_the_same_curve(tmp_path):
    def losses(size, accumulation):
        run = trainer(
            tmp_path, data=rows(32), per_device_train_batch_size=size, gradient_accumulation_steps=accumulation
        )
        return find_learning_rate(run, num_updates=10, end_lr=1e-2, loss="train").curve.losses

    assert losses(8, 1) == pytest.approx(losses(2, 4), rel=1e-4)


def test_updates_that_a_loss_scaler_skips_do_not_advance_the_sweep(tmp_path):
    test = RangeTestCallback(num_updates=6, end_lr=1e-3)
    run = trainer(tmp_path, extras={"callbacks": [test]}, max_steps=200, max_grad_norm=0)
    run.accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127, backoff_factor=2.0**-20)
    run.model.lm_head.weight.register_hook(lambda gradient: gradient * 1e6)
    run.train()
    assert test.result.updates > 6 and test.result.curve.rates == pytest.approx(np.geomspace(1e-5, 1e-3, 6))


@pytest.mark.slow
@pytest.mark.parametrize("build", [stock, trainer])
def test_nan_is_seen_as_divergence_and_stored_as_json(tmp_path, build):
    run = build(tmp_path, optim="sgd", max_grad_norm=0)
    result = find_learning_rate(run, start_lr=1e20, end_lr=1e30, loss="train")
    assert not math.isfinite(result.curve.losses[-1]) and result.updates < 10 and not result.confident
    stored = json.loads(result.save(tmp_path).read_text(), parse_constant=pytest.fail)
    assert 0 < stored["base_lr"] < stored["max_lr"] < 1e20 and stored["confident"] is False
    assert RangeTestResult.load(tmp_path).to_dict() == stored
    assert result._repr_png_()[:4] == (tmp_path / "range_test.png").read_bytes()[:4] == b"\x89PNG"


@pytest.mark.slow
def test_auto_find_lr_trains_within_the_bounds_and_a_resume_does_not_search(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_clr.range_test.search.MOST_COST", 100)
    settings = {"lr_scheduler_type": "triangular", "auto_find_lr": True, "max_steps": 8, "logging_steps": 1}
    run = trainer(tmp_path, data=rows(400), save_strategy="steps", save_steps=3, **settings)
    run.train()
    found, rates = RangeTestResult.load(tmp_path), logged(run, "learning_rate")
    assert (rates[0], rates[4]) == pytest.approx((found.base_lr, found.max_lr)) and found.updates <= 100

    monkeypatch.setattr("hf_clr.trainer.peak.find_learning_rate", None)
    resumed = trainer(tmp_path, data=rows(400), **settings)
    resumed.train(str(tmp_path / "checkpoint-3"))
    assert torch.equal(weights(resumed.model), weights(run.model))


@pytest.mark.slow
def test_an_unsure_search_warns_and_a_given_base_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_clr.range_test.search.MOST_COST", 100)
    model = marian()
    model.requires_grad_(False).model.encoder.layers[0].self_attn.k_proj.bias.requires_grad_()  # It has no effect.
    run = trainer(
        tmp_path, model, lr_scheduler_type="sine", auto_find_lr=True, base_lr=1e-9, max_steps=2, logging_steps=1
    )
    with pytest.warns(UserWarning, match="cautious bounds"):
        run.train()
    assert logged(run, "learning_rate")[0] == pytest.approx(1e-9)


@pytest.mark.parametrize(("run_updates", "cost"), [(50, 100), (1500, 225), (10**6, 250)])
def test_cost_is_a_share_of_the_run_between_a_floor_and_a_ceiling(run_updates, cost):
    assert RangeTestCallback().settings.length(run_updates, None) == cost


@pytest.mark.parametrize("settings", [{"start_lr": 1, "end_lr": 0.1}, {"mode": "cubic"}, {"num_updates": 0}])
def test_bad_sweeps_are_refused(settings):
    with pytest.raises(UsageError):
        RangeTestCallback(**settings)
