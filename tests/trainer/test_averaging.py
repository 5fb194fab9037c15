import shutil

import pytest
import torch
from helpers import QUIET, collate, logged, marian, rows, trainer, weights
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from transformers import MarianMTModel, Trainer, TrainerCallback, TrainingArguments

from hf_clr import CyclicalLRCallback, UsageError, WeightAveragingCallback, find_learning_rate
from hf_clr.trainer.averaging import WeightMean, has_stalled

RUN = {"learning_rate": 5e-2, "max_steps": 12, "eval_strategy": "steps", "eval_steps": 1, "save_steps": 1}
RUN |= {"lr_scheduler_type": "constant"}


class RawWeights(TrainerCallback):
    def __init__(self):
        self.after = {}

    def on_optimizer_step(self, args, state, control, model=None, **_):
        self.after[state.global_step + 1] = weights(model)


def ours(folder, *callbacks, **changes):
    settings = RUN | {"weight_averaging": "nt_asgd", "averaging_patience": 1} | changes
    return trainer(folder, marian(0.2), extras={"callbacks": [*callbacks]}, **settings)


def stock(folder, *callbacks, finetune=False, **changes):
    args = TrainingArguments(str(folder), **QUIET | RUN | changes)
    callbacks = [WeightAveragingCallback("nt_asgd", patience=1, finetune=finetune), *callbacks]
    return Trainer(marian(0.2), args, collate, rows(), rows(seed=1), callbacks=callbacks)


def averaged_updates(run):
    (began,) = logged(run, "averaging_began")
    losses = logged(run, "eval_loss")
    assert began == next(step for step in range(1, 13) if has_stalled(losses[:step], 1)) < 11
    return range(began + 1, 13)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=12), st.integers(0, 6))
def test_the_trigger_is_the_papers(losses, n):
    *earlier, current = losses
    t = len(earlier)
    assert has_stalled(losses, n) == (t > n and current > min(earlier[index] for index in range(t - n)))


@pytest.mark.slow
@pytest.mark.parametrize("build", [ours, stock])
def test_the_average_is_what_is_scored_and_saved_and_resumes_exactly(tmp_path, build):
    raw = RawWeights()
    whole = build(tmp_path / "whole", raw, save_strategy="steps")
    whole.train()
    expected = torch.stack([raw.after[step] for step in averaged_updates(whole)]).mean(0)
    torch.testing.assert_close(weights(whole.model), expected)
    saved = MarianMTModel.from_pretrained(tmp_path / "whole" / "checkpoint-12")
    assert torch.equal(weights(saved), weights(whole.model))

    for step in range(1, 12):
        # With this argument, Trainer replaces the callback by a new one.
        resumed = build(tmp_path / "resumed", restore_callback_states_from_checkpoint=step == 9)
        resumed.train(str(tmp_path / "whole" / f"checkpoint-{step}"))
        assert torch.equal(weights(resumed.model), weights(whole.model)), step
        assert logged(resumed, "eval_loss") == logged(whole, "eval_loss"), step
        assert logged(resumed, "averaging_began") == logged(whole, "averaging_began"), step
    assert logged(whole, "eval_loss")[-1] == whole.evaluate()["eval_loss"]


@pytest.mark.slow
def test_training_goes_on_from_the_raw_weights_after_a_search_and_a_second_time(tmp_path):
    plain = ours(tmp_path, weight_averaging="none", averaging_patience=None)
    plain.train()
    raw = RawWeights()
    run = ours(tmp_path, raw)
    find_learning_rate(run, num_updates=5)
    run.train()
    assert torch.equal(raw.after[12], weights(plain.model))
    run.train()
    expected = torch.stack([raw.after[step] for step in averaged_updates(run)]).mean(0)
    torch.testing.assert_close(weights(run.model), expected)


@pytest.mark.slow
def test_the_best_checkpoint_is_the_average_that_scored_best(tmp_path):
    best = {"load_best_model_at_end": True, "metric_for_best_model": "nll", "save_strategy": "steps"}
    run = ours(tmp_path, eval_delay=8, **best)
    run.train()
    assert min(logged(run, "eval_nll")) == run.evaluate()["eval_nll"]


@pytest.mark.slow
def test_a_moved_run_resumes_and_one_without_its_raw_weights_is_refused(tmp_path):
    whole = ours(tmp_path / "old", save_strategy="steps")
    whole.train()
    checkpoint = shutil.move(tmp_path / "old", tmp_path / "new") / "checkpoint-11"
    resumed = ours(tmp_path / "other")
    resumed.train(str(checkpoint))
    assert torch.equal(weights(resumed.model), weights(whole.model))
    plain, onward = (ours(tmp_path, weight_averaging="none", averaging_patience=None) for _ in range(2))
    plain.train()
    onward.train(str(checkpoint))
    assert torch.equal(weights(onward.model), weights(plain.model))
    (checkpoint / "raw_weights.safetensors").unlink()
    with pytest.raises(UsageError, match=r"raw_weights\.safetensors"):
        ours(tmp_path).train(str(checkpoint))


def test_fine_tuning_averages_at_once_and_ends_at_a_stall(tmp_path):
    raw = RawWeights()
    run = stock(tmp_path, raw, finetune=True, max_steps=60)
    run.train()
    losses = logged(run, "eval_loss")
    assert [has_stalled(losses[: end + 1], 1) for end in range(len(losses))] == [False] * (len(losses) - 1) + [True]
    torch.testing.assert_close(weights(run.model), torch.stack([*raw.after.values()]).mean(0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_mean_covers_tied_and_unused_weights_and_outlasts_rounding(tmp_path, dtype):
    model = nn.ModuleDict({name: nn.Linear(2, 2) for name in ("used", "tied", "unused", "frozen")}).to(dtype)
    model.tied.weight = model.used.weight
    model.frozen.requires_grad_(False)
    mean, seen = WeightMean(model), []
    for count in range(600):
        mean.show_raw()
        model.used.weight.data.fill_(count / 100)
        seen.append(weights(model).double())
        mean.add(count)
        mean.show_mean()
        if count == 300:
            mean.save(tmp_path / "raw")
            mean = WeightMean(model)
            mean.load(tmp_path / "raw")
    torch.testing.assert_close(weights(model), torch.stack(seen).mean(0).to(dtype))
    assert model.tied.weight is model.used.weight


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lr_scheduler_type": "sine"}, "cycle's rise"),
        ({"eval_strategy": "no"}, "needs a validation set"),
        ({"averaging_patience": -1}, "at least 0"),
        ({"weight_averaging": "ntasgd"}, "Did you mean 'nt_asgd'"),
    ],
)
def test_settings_that_cannot_average_are_refused(tmp_path, changes, message):
    with pytest.raises(UsageError, match=message):
        ours(tmp_path, **changes)


def test_the_callback_checks_the_schedule_that_other_callbacks_set(tmp_path):
    with pytest.raises(UsageError, match="cycle's rise"):
        stock(tmp_path, CyclicalLRCallback()).train()
