"""The mixin and the search, on Trainers and optimizers that users have written."""

import dataclasses
import json
import random
from collections import defaultdict

import numpy as np
import pytest
import schedulefree
import torch
from helpers import PAD, QUIET, AppliedRates, collate, logged, marian, rows, trainer, weights
from transformers import (
    EarlyStoppingCallback,
    HfArgumentParser,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    Trainer,
    TrainingArguments,
)
from transformers.optimization import Adafactor, AdafactorSchedule

from hf_clr import (
    CLRMixin,
    CLRSeq2SeqTrainer,
    CLRSeq2SeqTrainingArguments,
    RangeTestCallback,
    UsageError,
    find_learning_rate,
    get_optimizer,
)
from hf_clr.optim.table import kind_of

AUTOMATIC = {"lr_scheduler_type": "triangular", "auto_find_lr": True, "max_steps": 6}


@pytest.fixture(autouse=True)
def _short_searches(monkeypatch):
    monkeypatch.setattr("hf_clr.range_test.ramp.MIN_UPDATES", 10)
    monkeypatch.setattr("hf_clr.range_test.search.MOST_COST", 100)


class Counter:
    def __init__(self):
        self.batches, self.generator = 0, np.random.default_rng(0)


class Distilling(Seq2SeqTrainer):
    """Keeps state of every kind, and trains a weight that is not the model's."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.temperature, self.teacher = torch.nn.Parameter(torch.ones(1)), marian(seed=1).requires_grad_(False)
        self.seen, self.by_length, self.total, self.counter = [], defaultdict(list), torch.zeros(1), Counter()
        self.steps, self.noise = 0, random.Random(0)

    def create_optimizer(self, *args, **kwargs):
        trained = [*self.model.parameters(), self.temperature]
        self.optimizer = self.optimizer or torch.optim.AdamW(trained, self.args.learning_rate)
        return self.optimizer

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        if model.training:
            self.temperature.grad = None
            self.seen.append((self.noise.random(), self.counter.generator.random()))
            self.by_length[inputs["labels"].shape[1]].append(self.steps)
            self.total += 1
            self.steps, self.counter.batches = self.steps + 1, self.counter.batches + 1
            self.teacher.lm_head.weight.lerp_(self.model.lm_head.weight.detach(), 0.1)
        loss = 100 + outputs.loss * self.temperature.square().sum()
        return (loss, outputs) if return_outputs else loss

    def traces(self):
        tensors = [self.total, self.temperature, weights(self.teacher), weights(self.model)]
        return [self.seen, self.by_length, self.steps, self.counter.batches, *(each.tolist() for each in tensors)]


class Mixed(CLRMixin, Distilling):
    pass


@pytest.mark.slow
def test_an_automatic_run_on_a_subclass_equals_one_that_is_given_its_rate(tmp_path):
    searched = trainer(tmp_path, kind=Mixed, **AUTOMATIC)
    assert searched.train().training_loss > 100 and not searched.uses_fast_path
    bounds = {"auto_find_lr": False, "learning_rate": searched.plan.max_lr, "base_lr": searched.plan.base_lr}
    given = trainer(tmp_path, kind=Mixed, **AUTOMATIC | bounds)
    given.train()
    assert searched.traces() == given.traces() and searched.evaluate()["eval_loss"] > 100


def test_weights_outside_the_model_are_in_the_checkpoint(tmp_path):
    whole = trainer(tmp_path, kind=Mixed, max_steps=6, learning_rate=1e-2, save_strategy="steps", save_steps=4)
    whole.train()
    resumed = trainer(tmp_path, kind=Mixed, max_steps=6, learning_rate=1e-2)
    resumed.train(tmp_path / "checkpoint-4")
    assert resumed.temperature.item() == whole.temperature.item() != 1


def test_another_bases_prediction_step_and_scheduler_are_used(tmp_path):
    class Other(Seq2SeqTrainer):
        def prediction_step(self, *args, **kwargs):
            return torch.tensor(7.0), None, None

        def create_scheduler(self, num_training_steps, optimizer=None):
            self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda step: 0.5)

    run = trainer(tmp_path, kind=type("Both", (CLRMixin, Other), {}), max_steps=2, logging_steps=1)
    run.train()
    assert run.evaluate()["eval_loss"] == pytest.approx(7) and logged(run, "learning_rate") == [2.5e-5] * 2


@pytest.mark.slow
def test_the_arguments_never_change_and_the_plan_is_saved(tmp_path):
    run = trainer(tmp_path, save_strategy="steps", save_steps=6, **AUTOMATIC)
    args, before = run.args, run.args.to_dict()
    run.train()
    assert run.args is args and args.to_dict() == before and dataclasses.replace(args, seed=1).auto_find_lr
    assert run.plan.from_dict(json.loads((tmp_path / "checkpoint-6/plan.json").read_text())) == run.plan
    assert (run.plan.max_lr, run.plan.cycle.step_size, run.plan.total_updates) == (run.range_test.max_lr, 3, 6)


def test_a_rate_that_is_set_later_clashes_with_the_search(tmp_path):
    run = trainer(tmp_path, extras={"model_init": lambda: marian()}, **AUTOMATIC)
    with pytest.raises(UsageError, match="auto_find_lr"):
        run.hyperparameter_search(lambda trial: {"learning_rate": 1e-3}, n_trials=1, backend="optuna")


def test_stock_arguments_are_refused_and_ours_parse_as_flags(tmp_path):
    with pytest.raises(UsageError, match="CLRArgumentsMixin"):
        Mixed(marian(), Seq2SeqTrainingArguments(str(tmp_path), **QUIET))
    flags = ["--optim=muon", "--max_tokens=9", "--lr_scheduler_type=sine", "--use_cpu"]
    (args,) = HfArgumentParser(CLRSeq2SeqTrainingArguments).parse_args_into_dataclasses(flags)
    assert (args.to_dict()["optim"], args.max_tokens, args.is_cyclical) == ("muon", 9, True)


@pytest.mark.slow
def test_the_search_skips_an_evaluate_that_needs_metrics(tmp_path):
    class Scored(CLRSeq2SeqTrainer):
        def evaluate(self, *args, **kwargs):
            return {"twice": 2 * super().evaluate(*args, **kwargs)["eval_score"]}

    run = trainer(tmp_path, kind=Scored, extras={"compute_metrics": lambda output: {"score": 1}}, **AUTOMATIC)
    run.train()
    assert run.range_test.curve.loss == "sample" and run.evaluate() == {"twice": 2}


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_early_stopping_does_not_cut_a_range_test_short(tmp_path, order):
    test = RangeTestCallback(num_updates=8, loss="validation", start_lr=1e-12, end_lr=1e-11)
    best = {"eval_strategy": "epoch", "save_strategy": "best", "metric_for_best_model": "loss", "max_steps": 20}
    args = TrainingArguments(str(tmp_path), **QUIET | best)
    Trainer(marian(), args, collate, rows(), rows(), callbacks=[test, EarlyStoppingCallback(1)][::order]).train()
    assert len(test.result.curve.rates) == 8 and not list(tmp_path.iterdir()) and args.save_strategy == "best"


def test_rows_without_labels_are_predicted(tmp_path):
    def unlabelled(batch):
        return collate(batch) | {"labels": None, "decoder_input_ids": torch.full((len(batch), 1), PAD)}

    run = trainer(tmp_path, max_tokens=40)
    run.data_collator = unlabelled
    assert run.predict(rows()).predictions[0].shape[:2] == (21, 1)


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, source):
        self.source, self.position = source, 0

    def __iter__(self):
        if not isinstance(self.source, list):
            yield from self.source
        while self.position < len(self.source):
            self.position += 1
            yield self.source[self.position - 1]


def test_a_streams_position_is_restored_and_one_that_is_read_once_is_refused(tmp_path):
    stream = Stream(rows(200))
    assert find_learning_rate(trainer(tmp_path, data=stream, max_steps=5)).updates >= 4
    assert stream.position == 0
    source = iter(rows(200))
    with pytest.raises(UsageError, match="only once"):
        find_learning_rate(trainer(tmp_path, data=Stream(source), max_steps=5))
    assert len([*source]) == 200


class Lookahead(torch.optim.Optimizer):
    """Has state that its `state_dict` leaves out."""

    def __init__(self, weights):
        self.inner, self.count = torch.optim.AdamW(weights, 1e-2), 0
        super().__init__(self.inner.param_groups, self.inner.defaults)
        self.slow = [weight.detach().clone() for weight in self.param_groups[0]["params"]]

    @torch.no_grad()
    def step(self, closure=None):
        self.inner.param_groups, self.count = self.param_groups, self.count + 1
        self.inner.step()
        for slow, weight in zip(self.slow, self.param_groups[0]["params"], strict=True):
            if self.count % 3 == 0:
                weight.copy_(slow.lerp_(weight, 0.5))


def with_a_frozen_group(weights):
    first, *rest = weights
    return torch.optim.AdamW([{"params": [first], "lr": 0.0}, {"params": rest}], 1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("build", [Lookahead, with_a_frozen_group, schedulefree.SGDScheduleFree])
def test_a_search_between_two_runs_leaves_any_optimizer_as_it_was(tmp_path, build):
    def train(searches):
        model = marian(0.1)
        extras = {"optimizers": (build([*model.parameters()]), None)}
        run = trainer(tmp_path, model, extras=extras, lr_scheduler_type="triangular", max_steps=4)
        run.train()
        if searches:
            assert find_learning_rate(run).updates >= 4
        run.train()
        return weights(model)

    assert torch.equal(train(True), train(False))


def test_optimizers_get_their_kinds_profile():
    model = marian()
    kinds = [schedulefree.SGDScheduleFree, torch.optim.ASGD, schedulefree.AdamWScheduleFree, torch.optim.RMSprop]
    optimizers = [kind(model.parameters()) for kind in kinds]
    optimizers += [
        schedulefree.ScheduleFreeWrapper(torch.optim.SGD(model.parameters())),
        get_optimizer("muon", model, lr=1),
    ]
    assert [*map(kind_of, optimizers)] == ["sgd", "sgd", "adam", "adam", "sgd", "muon"]


def test_an_optimizer_with_no_rate_trains_under_its_own_schedule_and_is_refused_a_cycle(tmp_path):
    model, applied = marian(), AppliedRates()
    optimizer = Adafactor(model.parameters(), lr=None)
    with pytest.raises(UsageError, match="its own rate"):
        trainer(tmp_path, model, extras={"optimizers": (optimizer, None)}, **AUTOMATIC).train()
    extras = {"optimizers": (optimizer, AdafactorSchedule(optimizer)), "callbacks": [applied]}
    trainer(tmp_path, model, extras=extras, max_steps=2).train()
    assert len(applied.rates) == 2


def test_rotation_spares_folders_that_only_look_like_checkpoints(tmp_path):
    for name in ("checkpoint-best", "checkpoint-1-keep"):
        (tmp_path / name).mkdir()
    best = {"load_best_model_at_end": True, "eval_strategy": "steps", "eval_steps": 1, "learning_rate": 0}
    trainer(tmp_path, max_steps=3, save_strategy="steps", save_steps=1, save_total_limit=1, **best).train()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint-1", "checkpoint-1-keep", "checkpoint-best"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["trainer_state.json", "plan.json", "batching.json"])
def test_a_checkpoint_with_json_of_the_wrong_shape_is_refused(tmp_path, name):
    trainer(tmp_path, max_steps=1, save_strategy="steps").train()
    for content in ("{}", "[]", "null"):
        (tmp_path / "checkpoint-1" / name).write_text(content)
        with pytest.raises(UsageError, match=f"{name} is cut short or damaged"):
            trainer(tmp_path).train(tmp_path / "checkpoint-1")


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{"lr_scheduler_type": "triangular"}, {"early_stopping_patience": 2}])
def test_patience_that_can_never_fire_gets_a_warning(tmp_path, changes):
    with pytest.warns(UserWarning, match="can never fire"):
        trainer(tmp_path, **{"early_stopping_patience": 1, "eval_strategy": "epoch"} | changes).train()
