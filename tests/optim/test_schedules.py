import csv
import math

import pytest
import torch
from helpers import QUIET, AppliedRates, collate, logged, marian, rows, trainer
from hypothesis import given
from hypothesis import strategies as st
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments

from hf_clr import CLRTrainingArguments, CyclicalLRCallback, UsageError, get_scheduler
from hf_clr.optim.cycle import SHAPES, Cycle, CycleSettings


def formula(name, t, b, m, s, d=1.0, shrink_base=False, w=0):
    """The schedules as the paper writes them, independently of `Cycle`."""
    if t < w:
        return m * t / w
    t -= w
    c = math.floor((t + s * (name == "full_cosine")) / (2 * s))
    low = b * d**c if shrink_base else b
    heights = {
        "triangular": 1 - abs(t / s - 2 * c - 1),
        "sine": math.sin(math.pi * t / (2 * s)) ** 2,
        "full_cosine": math.cos(math.pi * t / (2 * s)) ** 2,
    }
    return low + max(m * d**c - low, 0) * heights[name]


def stock_trainer(folder, extras, **arguments):
    args = Seq2SeqTrainingArguments(str(folder), **QUIET, **arguments)
    return Seq2SeqTrainer(extras.pop("model", None) or marian(), args, collate, train_dataset=rows(), **extras)


@pytest.mark.slow
def test_rates_equal_the_authors(real_data):
    with (real_data.parent / "reference_rates.csv").open() as file:
        table = [row for row in csv.DictReader(file) if row["schedule"] in ("triangular", "sine")]
    assert len(table) > 20
    for row in table:
        cycle = Cycle(
            row["schedule"], float(row["step_size"]), float(row["shrink"]), row["shrink_base"].lower() in ("1", "true")
        )
        rate = cycle.rate(int(row["step"]), float(row["base_lr"]), float(row["max_lr"]))
        assert rate == pytest.approx(float(row["lr"]), rel=1e-9, abs=0)


@given(
    st.sampled_from(SHAPES),
    st.integers(0, 900),
    st.integers(1, 60),
    st.floats(0.1, 1),
    st.booleans(),
    st.integers(0, 9),
)
def test_cycle_follows_the_formula(name, step, size, shrink, shrink_base, warmup):
    warmup *= name == "full_cosine"
    rate = Cycle(name, size, shrink, shrink_base, warmup_steps=warmup).rate(step, 1e-4, 1e-2)
    assert rate == pytest.approx(formula(name, step, 1e-4, 1e-2, size, shrink, shrink_base, warmup), rel=1e-9)


@given(st.sampled_from(SHAPES), st.integers(30, 600), st.integers(1, 7), st.floats(0.05, 0.95))
def test_fitted_cycles_end_at_a_trough(name, total, count, rise):
    cycle = CycleSettings(name, num_cycles=count, rise_fraction=rise).fit(total, None)
    troughs = [step for step in range(1, total + 1) if cycle.is_trough(step)]
    assert len(troughs) == count and troughs[-1] == total
    assert cycle.rate(total, 1.0, 100.0) == pytest.approx(1.0, abs=1e-4)


def test_rise_fraction_moves_the_peak():
    rates = [Cycle("triangular", 5, rise_fraction=0.2).rate(step, 0, 8) for step in range(11)]
    assert rates == pytest.approx([0, 4, 8, 7, 6, 5, 4, 3, 2, 1, 0])


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("route", ["arguments", "nested", "callback", "optimizers"])
def test_applied_and_logged_rates_are_the_formula(tmp_path, name, route):
    applied, cycle = AppliedRates(), {"base_lr": 1e-4, "step_size": 2, "shrink": 0.5}
    common = {"learning_rate": 1e-2, "max_steps": 10, "logging_steps": 1, "gradient_accumulation_steps": 2}
    if route in ("arguments", "nested"):
        settings = cycle if route == "arguments" else {"lr_scheduler_kwargs": cycle}
        run = trainer(tmp_path, extras={"callbacks": [applied]}, lr_scheduler_type=name, **settings, **common)
    elif route == "callback":
        run = stock_trainer(tmp_path, {"callbacks": [CyclicalLRCallback(name, **cycle), applied]}, **common)
    else:
        model = marian()
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-2)
        extras = {"model": model, "optimizers": (optimizer, get_scheduler(name, optimizer, **cycle))}
        run = stock_trainer(tmp_path, {**extras, "callbacks": [applied]}, **common)
    run.train()
    expected = [formula(name, step, 1e-4, 1e-2, 2, 0.5) for step in range(10)]
    assert applied.rates == pytest.approx(expected) and logged(run, "learning_rate") == pytest.approx(expected)


def test_epochs_count_the_last_partial_update(tmp_path):
    run = trainer(
        tmp_path,
        lr_scheduler_type="triangular",
        step_size_epochs=1,
        per_device_train_batch_size=3,
        gradient_accumulation_steps=2,
        num_train_epochs=1.5,
        logging_steps=1,
    )
    run.train()
    rates = logged(run, "learning_rate")
    assert rates.index(max(rates)) == 4


@pytest.mark.slow
@pytest.mark.parametrize(("name", "peak_at"), [("inverse_sqrt", 3), ("full_cosine", 3), ("triangular", 6)])
def test_warmup_epochs_applies_where_there_is_a_warmup(tmp_path, name, peak_at):
    run = trainer(tmp_path, lr_scheduler_type=name, warmup_epochs=1, num_train_epochs=4, logging_steps=1)
    run.train()
    assert logged(run, "learning_rate")[peak_at] == pytest.approx(5e-5)


def test_groups_keep_their_ratio_and_betas_and_state_is_plain(tmp_path):
    groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": rate} for rate in (1e-2, 1e-3)]
    optimizer = torch.optim.AdamW(groups)
    scheduler = get_scheduler("sine", optimizer, base_lr=1e-4, step_size=3)
    for _ in range(8):
        optimizer.step()
        scheduler.step()
        first, second = optimizer.param_groups
        assert first["lr"] == pytest.approx(10 * second["lr"]) and first["betas"] == (0.9, 0.999)
    torch.save(scheduler.state_dict(), tmp_path / "state")
    assert torch.load(tmp_path / "state", weights_only=True)["last_epoch"] == 8


@given(st.sampled_from(SHAPES), st.integers(0, 30), st.booleans())
def test_a_schedule_resumes_whether_it_is_built_before_or_after_its_optimizer_is_restored(
    name, updates, is_built_first
):
    whole, resumed = (torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0) for _ in range(2))
    schedule = get_scheduler(name, whole, step_size=10)
    for _ in range(updates):
        whole.step()
        schedule.step()
    if is_built_first:
        restored = get_scheduler(name, resumed, step_size=10)
    resumed.load_state_dict(whole.state_dict())
    if not is_built_first:
        restored = get_scheduler(name, resumed, step_size=10)
    restored.load_state_dict(schedule.state_dict())
    assert resumed.param_groups[0]["lr"] == pytest.approx(formula(name, updates, 0.01, 1.0, 10))


@pytest.mark.parametrize("route", ["arguments", "callback"])
def test_a_second_train_starts_afresh_from_the_current_rate(tmp_path, route):
    applied, common = AppliedRates(), {"learning_rate": 1e-2, "max_steps": 4}
    if route == "arguments":
        run = trainer(tmp_path, extras={"callbacks": [applied]}, lr_scheduler_type="triangular", **common)
    else:
        run = stock_trainer(tmp_path, {"callbacks": [CyclicalLRCallback(), applied]}, **common)
    run.train()
    run.args.learning_rate = 1e-3
    run.train()
    assert applied.rates == pytest.approx([formula("triangular", step, 1e-5, 1e-3, 2) for step in range(4)])


@pytest.mark.slow
def test_each_trial_of_a_hyperparameter_search_has_its_own_cycle(tmp_path):
    peaks, applied = [], AppliedRates()
    extras = {"model_init": lambda: marian(), "callbacks": [applied]}
    run = trainer(tmp_path, extras=extras, lr_scheduler_type="triangular", step_size=2, max_steps=6)
    sizes = iter([4.5, 1.5])

    def objective(metrics):
        peaks.append(applied.rates[1])
        return metrics["eval_nll"]

    run.hyperparameter_search(lambda trial: {"step_size": next(sizes)}, objective, n_trials=2, backend="optuna")
    assert peaks == pytest.approx([formula("triangular", 1, 5e-7, 5e-5, size) for size in (4.5, 1.5)])


def test_a_scheduler_of_another_optimizer_is_refused(tmp_path):
    scheduler = get_scheduler("sine", torch.optim.SGD(marian().parameters(), lr=1), step_size=2)
    with pytest.raises(UsageError, match="another optimizer"):
        trainer(tmp_path, extras={"optimizers": (None, scheduler)}).train()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"base_lr": 1.0, "learning_rate": 0.1}, "above the peak"),
        ({"step_size": 0}, "step_size must be"),
        ({"step_size": 4, "num_cycles": 2}, "give only one"),
        ({"warmup_steps": 4}, "rise_fraction"),
        ({"shrink": 2}, "at most 1"),
        ({"lr_scheduler_type": "triangle"}, "Did you mean 'triangular'"),
        ({"lr_scheduler_kwargs": {"stepsize": 4}}, "Did you mean 'step_size'"),
        ({"lr_scheduler_kwargs": {"step_size": 4}, "step_size": 5}, "but 4 in lr_scheduler_kwargs"),
        ({"auto_find_lr": True, "learning_rate": 0.1}, "one or the other"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, cause):
    with pytest.raises(UsageError, match=cause):
        CLRTrainingArguments("unused", **{"lr_scheduler_type": "triangular", "use_cpu": True, **settings})


@given(st.sampled_from(["triangular", "sine"]), st.floats(0.05, 0.95), st.floats(0, 0.9))
def test_a_cycle_holds_its_peak_for_that_share_and_keeps_its_troughs(shape, rise, hold):
    cycle = Cycle(shape, 100, rise_fraction=rise, hold_fraction=hold)
    rates = [cycle.rate(step, 0.0, 1.0) for step in range(401)]
    assert rates[:200].count(1) == pytest.approx(200 * hold, abs=1.01) and max(rates) <= 1
    assert rates[::200] == [0, 0, 0] and cycle.is_trough(200)
    assert hold < 0.01 or rates.index(1) == pytest.approx(cycle.first_rise, abs=1.01)
