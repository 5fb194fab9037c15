"""The guard on real trainers."""

import os
import signal
import warnings

import pytest
import torch
from helpers import AppliedRates, At, logged, marian, quick_settings, rows, trainer, weights
from transformers import TrainerCallback

from hf_clr import CLRSeq2SeqTrainer, DivergenceError, RangeTestResult, UsageError
from hf_clr.range_test.rule import Curve
from hf_clr.runs.folder import RunFolder
from hf_clr.trainer.guard.diagnosis import Trouble
from hf_clr.trainer.guard.monitor import MAX_REWINDS

RUN = {"lr_scheduler_type": "triangular", "learning_rate": 2e-2, "max_steps": 30, "max_tokens": 80}


@pytest.fixture(autouse=True)
def _short_intervals(monkeypatch):
    monkeypatch.setattr("hf_clr.trainer.guard.diagnosis._SHORTEST_INTERVAL", 2)
    monkeypatch.setattr("hf_clr.trainer.guard.rewinding._SHORTEST_INTERVAL", 4)
    monkeypatch.setattr("hf_clr.trainer.guard.monitor.is_healthy", lambda checks: checks[-1].loss < 10)
    monkeypatch.setattr("hf_clr.trainer.guard.diagnosis._has_lost_source", lambda *_: False)


class Harm(TrainerCallback):
    """Spoils the model for as long as the rate has been above a limit, as too high a rate does."""

    def __init__(self, limit=1.7e-2, factor=torch.nan):
        self.limit, self.factor = limit, factor

    def on_optimizer_step(self, args, state, control, model=None, optimizer=None, **_):
        if optimizer.param_groups[0]["lr"] > self.limit:
            model.model.decoder.layers[0].final_layer_norm.weight.data *= self.factor


def build(folder, *callbacks, **changes):
    return trainer(folder, marian(0.1), rows(60), {"callbacks": [*callbacks]}, **RUN | changes)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("factor", [torch.nan, 5], ids=["not finite", "a spike"])
@pytest.mark.parametrize("schedule", [{}, {"lr_scheduler_type": "linear", "warmup_steps": 15}], ids=["cycle", "stock"])
def test_a_rewind_goes_back_lowers_the_peak_and_goes_on(tmp_path, factor, schedule, caplog):
    applied = AppliedRates()
    run = build(tmp_path, Harm(factor=factor), applied, on_collapse="rewind", logging_steps=1, **schedule)
    run.train()
    (rewind,) = run.plan.rewinds
    assert 0 < rewind.back_to < 13 < rewind.step and rewind.max_lr == run.plan.max_lr <= 1e-2
    assert max(applied.rates) == pytest.approx(rewind.max_lr) and len(applied.rates) == 30 - rewind.back_to
    assert run.guard.trouble is None and max(logged(run, "loss")) < 5 and not names(tmp_path)
    assert f"Going back to update {rewind.back_to}" in caplog.text and run.args.learning_rate == 2e-2


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{"optim": "muon"}, {"num_cycles": 2}])
def test_a_killed_run_resumes_exactly_across_a_rewind(tmp_path, changes):
    class Kill(TrainerCallback):
        updates = 0

        def on_step_end(self, *args, **kwargs):
            Kill.updates += 1
            if Kill.updates % 7 == 0:
                raise KeyboardInterrupt  # As SIGKILL, it saves nothing.

    settings = {"on_collapse": "rewind", "save_strategy": "steps", "save_steps": 3, "save_total_limit": 1, **changes}
    whole = build(tmp_path / "whole", Harm(), **settings)
    whole.train()
    for sitting in range(30):
        resumed = build(tmp_path / "killed", Harm(), Kill(), **settings)
        try:
            resumed.train(resume_from_checkpoint=any((tmp_path / "killed").glob("checkpoint-*")))
            break
        except KeyboardInterrupt:
            assert sitting < 20
    assert whole.plan.rewinds and resumed.plan == whole.plan and names(tmp_path / "killed") == ["checkpoint-30"]
    assert torch.equal(weights(resumed.model), weights(whole.model))


@pytest.mark.slow
def test_a_collapse_before_learning_lengthens_a_quick_rise_and_only_then_lowers_the_peak(tmp_path, monkeypatch, caplog):
    troubles = [Trouble("has collapsed", 4, 1.0, never_learned=True)] * 2

    def diagnose(checks, total):
        return troubles.pop() if troubles and checks else None

    monkeypatch.setattr("hf_clr.trainer.guard.monitor.diagnose", diagnose)
    monkeypatch.setattr("hf_clr.trainer.guard.monitor.check_interval", lambda total: 2)
    settings = {"learning_rate": None, "auto_find_lr": True, "rise_fraction": 0.1}
    run = build(tmp_path, applied := AppliedRates(), **settings)
    run.stored_range_test = RangeTestResult(2e-4, 2e-2, True, 0, None, None, None, Curve([], []))
    run.train()
    assert [(each.max_lr, each.rise_fraction) for each in run.plan.rewinds] == [(2e-2, 0.5), (1e-2, None)]
    assert run.plan.cycle.rise_fraction == 0.5 and "with the rise lengthened to 50% of the cycle" in caplog.text
    assert applied.rates == pytest.approx(run.plan.rates(len(applied.rates)))


@pytest.mark.slow
def test_a_run_that_ends_barely_using_its_source_says_so_and_is_no_collapse(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("hf_clr.trainer.guard.diagnosis._SHORTEST_JUDGED_RUN", 30)
    monkeypatch.setattr("hf_clr.trainer.guard.monitor.source_gain", lambda *_: 0.02)
    (run := build(tmp_path)).train()
    assert run.guard.trouble is None and caplog.text.count("It needs a longer run") == 1


@pytest.mark.slow
def test_a_moved_checkpoint_is_its_own_healthy_state(tmp_path):
    with pytest.raises(SystemExit):
        build(tmp_path, At(12, lambda _: os.kill(os.getpid(), signal.SIGTERM)), on_collapse="rewind").train()
    resumed = build(tmp_path / "elsewhere", Harm(), on_collapse="rewind")
    resumed.train(tmp_path / "checkpoint-12")
    assert [rewind.back_to for rewind in resumed.plan.rewinds] == [12]


@pytest.mark.slow
def test_it_stops_after_its_tries_and_a_second_train_has_the_given_peak(tmp_path):
    run = build(tmp_path, harm := Harm(limit=0), applied := AppliedRates(), on_collapse="rewind")
    with pytest.raises(DivergenceError, match=f"{MAX_REWINDS} rewinds.*did not help"):
        run.train()
    assert not names(tmp_path)
    harm.limit = 1
    run.model.load_state_dict(marian().state_dict())
    run.optimizer.state.clear()
    run.train()
    assert max(applied.rates) == pytest.approx(2e-2) and not run.plan.rewinds


@pytest.mark.slow
def test_stop_raises_and_warn_is_the_default_for_a_given_rate(tmp_path):
    with pytest.raises(DivergenceError, match="has diverged: its loss rose"):
        build(tmp_path, Harm(factor=5), on_collapse="stop").train()
    run = build(tmp_path, Harm(factor=5))
    with pytest.warns(UserWarning, match="has diverged") as caught:
        run.train()
    assert run.state.global_step == 30 and run.guard.trouble and len(caught) == 1


@pytest.mark.slow
def test_rewind_is_the_default_for_a_found_rate(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_clr.range_test.ramp.MIN_UPDATES", 10)
    monkeypatch.setattr("hf_clr.range_test.search.MOST_COST", 100)
    run = build(tmp_path, auto_find_lr=True, learning_rate=None, max_steps=4)
    run.train()
    assert run.guard.action == "rewind"


@pytest.mark.slow
def test_a_guard_that_never_fires_changes_nothing(tmp_path, monkeypatch):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        guarded = build(tmp_path, on_collapse="rewind")
        guarded.train()
    monkeypatch.setattr("hf_clr.trainer.guard.monitor.check_interval", lambda total: 10**6)
    plain = build(tmp_path)
    plain.train()
    assert torch.equal(weights(guarded.model), weights(plain.model))
    assert len(guarded.guard.checks) == 15 and not plain.guard.checks


@pytest.mark.slow
def test_the_source_gain_is_zero_for_a_model_that_ignores_its_source(tmp_path):
    deaf = marian()
    deaf.model.decoder.layers[0].encoder_attn.out_proj.requires_grad_(False).weight.zero_()
    gains = []
    for model in (deaf, marian()):
        run = trainer(tmp_path, model, rows(30), **RUN | {"max_steps": 80, "max_tokens": 300})
        run.train()
        gains.append(run.guard.checks[-1].source_gain)
    assert gains[0] == pytest.approx(0, abs=1e-5) and gains[1] > 1


def test_rewinding_with_the_users_own_scheduler_is_refused(tmp_path):
    optimizer = torch.optim.SGD((model := marian()).parameters(), 0.1)
    extras = {"optimizers": (optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2))}
    with pytest.raises(UsageError, match="your own scheduler"):
        trainer(tmp_path, model, extras=extras, on_collapse="rewind").train()


def test_an_overflow_under_a_loss_scaler_costs_one_update_and_moves_no_trough(tmp_path):
    class Overflowing(CLRSeq2SeqTrainer):
        def compute_loss(self, *args, **kwargs):
            return super().compute_loss(*args, **kwargs) * (torch.inf if self.state.global_step == 2 else 1)

    applied = AppliedRates()
    settings = RUN | {"max_steps": 8, "optim": "adamw_torch", "logging_steps": 4, "max_grad_norm": 0}
    run = trainer(tmp_path, extras={"callbacks": [applied]}, kind=Overflowing, **settings)
    run.accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=4.0)
    run.train()
    assert applied.rates == pytest.approx(run.plan.rates(8)) and run.accelerator.scaler.get_scale() == 2
    assert weights(run.model).isfinite().all() and max(logged(run, "loss")) < 5


@pytest.mark.slow
def test_a_run_shows_its_rewinds_and_its_collapse(cli, corpus, tmp_path, monkeypatch):
    def diagnose(checks, total):
        return Trouble("has collapsed: it ignores its source", 4, 1) if checks and checks[-1].rate > 2e-3 else None

    monkeypatch.setattr("hf_clr.trainer.guard.monitor.diagnose", diagnose)
    settings = quick_settings(
        corpus, None, max_steps=6, rise_fraction=0.8, max_predict_samples=1, generation_max_length=3
    )
    runs = {action: tmp_path / "runs" / action for action in ("rewind", "warn")}
    shown = {action: cli("train", **settings, on_collapse=action, output_dir=path)[1] for action, path in runs.items()}
    assert "Rewinds: 1" in shown["rewind"] and "collapsed" in shown["warn"] and "collapsed" not in shown["rewind"]
    results = [RunFolder(path).results() for path in runs.values()]
    assert [(each["rewinds"], each["collapsed"]) for each in results] == [(1, False), (0, True)]
    assert all("ignores its source" in (path / "README.md").read_text() for path in runs.values())
    cli("report", tmp_path / "runs", output_dir=tmp_path / "report")
    assert "warn,collapsed" in (tmp_path / "report" / "runs.csv").read_text()


@pytest.mark.slow
def test_a_trouble_that_has_passed_is_still_repeated_in_the_summary(cli, corpus, tmp_path, monkeypatch):
    def diagnose(checks, total):
        return Trouble("has collapsed: it ignores its source", 12, 1) if len(checks) == 1 else None

    for module in ("monitor", "diagnosis"):
        monkeypatch.setattr(f"hf_clr.trainer.guard.{module}.diagnose", diagnose)
    output = cli("train", **quick_settings(corpus, tmp_path, max_steps=24, generation_max_length=3))[1]
    assert "At update 12 the model has collapsed" in output and not RunFolder(tmp_path).results()["collapsed"]


@pytest.mark.slow
@pytest.mark.parametrize(("peak", "is_lowered"), [(1e-2, False), (0.5, True)])
def test_a_given_peak_that_is_large_beside_the_weights_gives_way_to_a_found_one(
    tmp_path, monkeypatch, peak, is_lowered
):
    monkeypatch.setattr("hf_clr.trainer.peak._SHORTEST_CHECKED_RUN", 30)
    monkeypatch.setattr("hf_clr.range_test.ramp.MIN_UPDATES", 60)
    monkeypatch.setattr("hf_clr.range_test.search.MOST_COST", 100)
    run = build(tmp_path, applied := AppliedRates(), on_collapse="rewind", learning_rate=peak)
    run.train()
    assert [(rewind.step, rewind.old_max_lr) for rewind in run.plan.rewinds] == [(0, peak)] * is_lowered
    assert max(applied.rates) == pytest.approx(run.plan.max_lr) and (run.plan.max_lr < peak / 2) == is_lowered
    direct = build(tmp_path, learning_rate=run.plan.max_lr)
    direct.train()
    torch.testing.assert_close(weights(run.model), weights(direct.model))


@pytest.mark.slow
def test_batches_of_misaligned_pairs_are_no_collapse_but_a_deaf_model_is(tmp_path, monkeypatch):
    def deafen(model):
        model.model.encoder.requires_grad_(False).layers[0].final_layer_norm.weight.data.zero_()

    monkeypatch.undo()
    monkeypatch.setattr("hf_clr.trainer.guard.diagnosis._has_spiked", lambda *_: False)
    monkeypatch.setattr("hf_clr.trainer.guard.monitor.check_interval", lambda total: 1)
    pairs = [{"input_ids": [word, word, 0], "labels": [word, word, 0]} for word in range(2, 22)] * 6
    pairs += [{"input_ids": [word] * 19 + [0], "labels": [5, 0]} for word in range(2, 22)]
    settings = RUN | {"max_steps": 120, "on_collapse": "stop"}
    trainer(tmp_path, data=pairs, **settings).train()
    with pytest.raises(DivergenceError, match=r"update 10[01] the model has collapsed"):
        trainer(tmp_path, data=pairs, extras={"callbacks": [At(100, deafen)]}, **settings).train()
