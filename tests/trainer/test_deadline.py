"""`max_minutes`, on a clock that only the updates move."""

import os
import signal

import pytest
from helpers import AppliedRates, logged, quick_settings, rows, trainer
from hypothesis import given
from hypothesis import strategies as st

import hf_clr
from hf_clr import UsageError
from hf_clr.optim.cycle import Cycle
from hf_clr.range_test.estimate import brief_muon_peak, estimate_peak

RUN = {"lr_scheduler_type": "triangular", "learning_rate": 1e-3, "max_minutes": 1, "max_tokens": 200}


@given(st.lists(st.tuples(st.integers(1, 20), st.integers(1, 200)), min_size=1, max_size=6), st.integers(1, 3))
def test_stretching_keeps_the_past_and_ends_at_a_trough(changes, cycles):
    cycle, step, total = Cycle("triangular", 0.5 / cycles, pace=((0, 0.0), (1000, 1.0))), 0, 1000
    for advance, left in changes:
        step = min(step + advance, total - 1)
        past = [cycle.rate(each, 0, 1) for each in range(step + 1)]
        cycle = cycle.ending_at(total := step + left, step)
        assert [cycle.rate(each, 0, 1) for each in range(step + 1)] == pytest.approx(past, abs=1e-6)
    assert cycle.is_trough(total) and cycle.troughs_until(total) == cycles


@pytest.mark.slow
@pytest.mark.parametrize("later_pace", [1, 2, 0.5], ids=["steady", "slowing down", "speeding up"])
def test_a_run_ends_at_a_trough_on_time(tmp_path, clock, later_pace):
    clock.pace, applied = lambda: 1 if clock.now < 30 else later_pace, AppliedRates()
    run = trainer(tmp_path, extras={"callbacks": [applied]}, eval_strategy="steps", eval_steps=999, num_cycles=2, **RUN)
    run.train()
    assert 54 <= clock.now <= 63 and run.plan.cycle.is_trough(run.state.global_step) and run.args.max_steps == -1
    assert applied.rates == pytest.approx(run.plan.rates(run.state.global_step))
    assert max(applied.rates) > 0.9e-3 and applied.rates[-1] < 0.2e-3 and len(logged(run, "eval_nll")) == 2


@pytest.mark.slow
def test_a_resumed_run_counts_its_earlier_sitting_and_not_the_pause(tmp_path, clock):
    def pace():
        if clock.now == 25:
            os.kill(os.getpid(), signal.SIGTERM)
        return 1

    clock.pace = pace
    with pytest.raises(SystemExit):
        trainer(tmp_path, **RUN).train()
    clock.now += 1000
    resumed = trainer(tmp_path, save_strategy="steps", **RUN)
    resumed.train(resume_from_checkpoint=True)
    assert 54 <= clock.now - 1000 <= 63 and resumed.plan.cycle.is_trough(resumed.state.global_step)
    ended = clock.now
    trainer(tmp_path, **RUN).train(resume_from_checkpoint=True)
    assert clock.now == ended


@pytest.mark.slow
def test_the_search_counts_and_a_budget_too_short_for_it_has_none(tmp_path, clock):
    settings = RUN | {"learning_rate": None, "auto_find_lr": True}
    short = trainer(tmp_path, **settings)
    short.train()
    assert 54 <= clock.now <= 63 and short.range_test is None
    clock.now, clock.pace = 0, lambda: 0.25
    run = trainer(tmp_path, data=rows(99), **settings)
    run.train()
    assert 54 <= clock.now <= 63 and run.range_test.updates + run.state.global_step < 240
    assert run.range_test.updates <= run.state.global_step / 5


@pytest.mark.slow
@pytest.mark.parametrize(("initialization", "searches"), [("lexical", False), ("scaled", True)])
def test_a_brief_muon_run_from_the_lexical_start_spends_its_time_on_training(tmp_path, clock, initialization, searches):
    clock.pace = lambda: 0.2
    settings = RUN | {"learning_rate": None, "auto_find_lr": True, "optim": "muon", "initialization": initialization}
    run = trainer(tmp_path, data=rows(99), **settings)
    run.train()
    assert (run.range_test is not None) == searches
    assert (run.state.global_step < 270) == searches


def test_the_estimate_for_a_brief_muon_run_falls_with_its_length(tmp_path):
    run = trainer(tmp_path, optim="muon", initialization="lexical")
    lengths = (50, 200, 800, 1500, 1501)
    short, middling, long, longest, too_long = (brief_muon_peak(run, updates) for updates in lengths)
    assert short == middling == estimate_peak(run)
    assert longest == long == pytest.approx(short / 2, rel=0.05) and too_long is None


@pytest.mark.slow
def test_a_dry_run_expects_the_whole_budget(corpus, tmp_path, clock):
    settings = quick_settings(corpus, tmp_path / "run", max_steps=None, learning_rate=None, dry_run=True)
    assert hf_clr.train(**settings, auto_find_lr=True, max_minutes=1)["expected_minutes"] == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"max_steps": 5}, "leave out max_steps"),
        ({"num_train_epochs": 2}, "num_train_epochs"),
        ({"step_size": 5}, "whole cycles"),
        ({"lr_scheduler_type": "linear"}, "triangular"),
        ({"max_minutes": 0}, "above 0"),
    ],
)
def test_settings_that_cannot_keep_a_deadline_are_refused(tmp_path, changes, cause):
    with pytest.raises(UsageError, match=cause):
        trainer(tmp_path, **RUN | changes)


@pytest.mark.slow
def test_the_flag_replaces_a_recipes_length(corpus, tmp_path, clock):
    (recipe := tmp_path / "mine.yaml").write_text("num_train_epochs: 50\n")
    clock.pace = lambda: 6
    results = hf_clr.train(recipe, **quick_settings(corpus, tmp_path / "run", max_steps=None, max_minutes=1))
    assert results["updates"] in (9, 10)
