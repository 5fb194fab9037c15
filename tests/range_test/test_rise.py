"""What the range test knows of the real run's rise, and what it does with it."""

import numpy as np
import pytest
import torch
from helpers import QUIET, VOCAB, collate, marian, rows, trainer
from transformers import AutoModelForSeq2SeqLM, GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

from hf_clr import CyclicalLRCallback, find_learning_rate
from hf_clr.models.initialization import scale_initial_weights
from hf_clr.range_test.search import PlannedRise

QUICK = {"lr_scheduler_type": "triangular", "rise_fraction": 0.05}


def rise(run):
    return PlannedRise(run).updates(1000, 100)


def stock(folder, model, *callbacks, **extras):
    return Trainer(model, TrainingArguments(str(folder), **QUIET), collate, rows(), callbacks=[*callbacks], **extras)


@pytest.mark.parametrize(
    ("arguments", "updates"),
    [
        (QUICK, 50),
        ({"lr_scheduler_type": "sine", "num_cycles": 5}, 100),
        ({"lr_scheduler_type": "triangular", "step_size_epochs": 2}, 200),
        ({"lr_scheduler_type": "full_cosine", "warmup_epochs": 0.3}, 30),
        ({"lr_scheduler_type": "linear", "warmup_steps": 0.04}, 40),
        ({"lr_scheduler_type": "linear", "auto_find_lr": True}, 0),
        ({"lr_scheduler_type": "linear"}, None),
        ({"lr_scheduler_type": "full_cosine", "warmup_steps": 5000}, None),
    ],
    ids=str,
)
def test_the_rise_is_the_updates_before_the_first_peak(tmp_path, arguments, updates):
    assert rise(trainer(tmp_path, **arguments)) == pytest.approx(updates)


def test_a_stock_trainer_has_its_callbacks_rise_and_none_with_a_scheduler_of_its_own(tmp_path):
    cycle, model = CyclicalLRCallback(rise_fraction=0.2), marian()
    assert rise(stock(tmp_path, model, cycle)) == 200
    optimizer = torch.optim.AdamW(model.parameters())
    own = optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1)
    assert rise(stock(tmp_path, model, cycle, optimizers=own)) is None


def test_only_an_encoder_with_random_weights_needs_a_slow_rise(tmp_path):
    trainer(tmp_path, trained := marian(), max_steps=1).train()
    trained.save_pretrained(tmp_path / "model")
    scale_initial_weights(scaled := marian(), np.arange(VOCAB))
    language_model = GPT2LMHeadModel(GPT2Config(vocab_size=VOCAB, n_embd=8, n_layer=1, n_head=1))
    for model in (AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "model"), scaled, language_model):
        assert rise(trainer(tmp_path, model, **QUICK)) is None


@pytest.mark.slow
def test_a_quarter_of_the_slow_rise_halves_the_peak_that_a_search_finds(tmp_path):
    slow, quick = (
        find_learning_rate(trainer(tmp_path, **QUICK | {"rise_fraction": share}, max_steps=200), num_updates=40)
        for share in (0.4, 0.1)
    )
    assert quick.curve == slow.curve and quick.max_lr == pytest.approx(slow.max_lr / 2, rel=0.06)
