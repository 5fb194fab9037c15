"""A search costs at most a fifth of its run. A shorter run gets an estimate, and a given rate is compared with that."""

import pytest
import torch
import transformers
from helpers import QUIET, marian, rows, trainer, weights
from hypothesis import given
from hypothesis import strategies as st

from hf_clr import CLRSeq2SeqTrainer, CLRTrainer, CLRTrainingArguments, find_learning_rate
from hf_clr.range_test.estimate import estimate_peak, peak_limits
from hf_clr.range_test.rule import Limits
from hf_clr.range_test.search import search_updates

AUTOMATIC = {"lr_scheduler_type": "triangular", "auto_find_lr": True}


class Counting(CLRSeq2SeqTrainer):
    """The count is the class's, which the search does not restore."""

    rows_trained = rows_read = 0

    def training_step(self, model, inputs, *args):
        Counting.rows_trained += len(inputs["labels"])
        return super().training_step(model, inputs, *args)

    def prediction_step(self, model, inputs, *args, **kwargs):
        Counting.rows_read += len(inputs["labels"])
        return super().prediction_step(model, inputs, *args, **kwargs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("updates", "batch", "is_searched"), [(20, 8, False), (200, 8, True), (200, 2, False), (360, 2, True)]
)
def test_the_rows_that_a_search_trains_on_and_reads_cost_at_most_a_fifth(tmp_path, updates, batch, is_searched):
    Counting.rows_trained = Counting.rows_read = 0
    settings = AUTOMATIC | {"max_steps": updates, "per_device_train_batch_size": batch, "on_collapse": "warn"}
    run = trainer(tmp_path, data=rows(64), kind=Counting, **settings)
    run.train()
    cost = Counting.rows_trained - updates * batch + Counting.rows_read / 3
    assert cost <= updates * batch / 5 and (run.range_test is not None) == is_searched == (cost > 0)


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    return trainer(tmp_path_factory.mktemp("idle"), data=rows(64))


@given(st.integers(1, 5000), st.integers(0, 500))
def test_a_longer_run_never_gets_a_shorter_search(idle, updates, more):
    assert search_updates(idle, updates) <= min(updates / 5, search_updates(idle, updates + more))


@pytest.mark.slow
@pytest.mark.parametrize("optim", ["adamw_torch", "muon", "sgd"])
def test_a_run_too_short_for_a_search_learns_at_an_estimate_and_resumes_at_it(tmp_path, capsys, optim):
    settings = AUTOMATIC | {"max_steps": 30, "optim": optim}
    whole = trainer(tmp_path, save_strategy="steps", save_steps=20, **settings)
    before = whole.evaluate()["eval_loss"]
    trained_on = whole.evaluate(rows())["eval_loss"]
    whole.train()
    assert f"its peak is an estimate: {whole.plan.max_lr:g}." in capsys.readouterr().err
    assert whole.evaluate(rows())["eval_loss"] < 0.9 * trained_on and whole.evaluate()["eval_loss"] < before
    resumed = trainer(tmp_path, **settings)
    resumed.train(tmp_path / "checkpoint-20")
    assert torch.equal(weights(resumed.model), weights(whole.model))


def encoder_trainer(folder):
    """Its model looks pretrained. It is 40 wide, and its usual weight is 0.08."""
    sizes = {"hidden_size": 40, "intermediate_size": 80, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=600, **sizes))
    for weight in model.parameters():
        torch.nn.init.constant_(weight, 0.08)
    data = [{"input_ids": [1, 2 + row % 2], "labels": row % 2} for row in range(8)]
    return CLRTrainer(model, CLRTrainingArguments(str(folder), **QUIET), train_dataset=data)


def test_a_pretrained_models_estimate_is_its_usual_weight_over_its_width(tmp_path):
    run = encoder_trainer(tmp_path)
    assert (estimate_peak(run), estimate_peak(run, is_short=True)) == (0.08 / 40, 2 * 0.08 / 40)


def test_a_text_encoders_peak_is_limited_unless_only_its_head_is_trained(tmp_path):
    run = encoder_trainer(tmp_path)
    assert peak_limits(run) == Limits(highest=2 * 0.08 / 40)
    run.model.bert.requires_grad_(False)
    assert peak_limits(run) == Limits()


def test_a_fresh_classifiers_peak_is_at_most_a_fifth_of_a_weight_and_a_translators_is_free(tmp_path):
    model = torch.nn.Linear(4, 2)
    torch.nn.init.constant_(model.weight, 0.5)
    assert peak_limits(CLRTrainer(model, CLRTrainingArguments(str(tmp_path), **QUIET))) == Limits(highest=0.1)
    assert peak_limits(trainer(tmp_path)) == Limits()


def test_sgds_least_peak_keeps_the_size_of_a_clipped_update_and_needs_the_stock_optimizer(tmp_path):
    loose, tight = (trainer(tmp_path, optim="sgd", max_grad_norm=norm) for norm in (1.0, 0.1))
    assert peak_limits(tight).lowest == pytest.approx(10 * peak_limits(loose).lowest)
    assert find_learning_rate(tight, end_lr=0.01, num_updates=6).max_lr == peak_limits(tight).lowest
    model = marian()
    with_momentum = {"optimizers": (torch.optim.SGD(model.parameters(), momentum=0.9), None)}
    assert peak_limits(trainer(tmp_path, model, extras=with_momentum, optim="sgd")) == Limits()
    assert peak_limits(trainer(tmp_path, optim="sgd", max_grad_norm=0)) == Limits()


@pytest.mark.parametrize(
    ("settings", "remark"),
    [
        ({"learning_rate": 5e-5}, "learning_rate (5e-05) is far below"),
        ({"learning_rate": 0.5}, "learning_rate (0.5) is far above"),
        ({"learning_rate": 1e-2}, None),
        ({"learning_rate": 5e-5, "optim": "sgd"}, None),
        ({"learning_rate": None}, None),
        ({}, None),
    ],
)
def test_a_given_rate_that_is_far_off_is_named_once_and_still_used(tmp_path, capsys, settings, remark):
    run = trainer(tmp_path, marian(), max_steps=1, **settings)
    run.train()
    run.train()
    said = capsys.readouterr().err
    assert said.count(remark or " is far ") == bool(remark)
    assert run.plan.max_lr == (settings.get("learning_rate") or 5e-5)
