"""The rule that reads a curve, on recorded curves of real models and on the shapes that fool other finders."""

import math

import numpy as np
import pytest
from helpers import on_record
from hypothesis import given
from hypothesis import strategies as st

from hf_clr.optim.table import PROFILES
from hf_clr.range_test.rule import Curve, Limits, has_diverged, read_curve

RATES = np.geomspace(1e-5, 1e-1, 200)


def valley(turn):
    return 8 - 3 / (1 + (turn / 10 / RATES) ** 2) + (RATES / turn / 5) ** 2


def noise(spread):
    return np.random.default_rng(0).normal(0, spread, len(RATES))


def read(losses, run_updates=1000, **facts):
    return read_curve(Curve(RATES[: len(losses)].tolist(), list(losses), **{"updates": 200, **facts}), run_updates)


@pytest.mark.parametrize("search", on_record("rate_curves"), ids="{0[task]}-{0[loss]}-{0[seed]}".format)
def test_recorded_curves_give_a_peak_beside_one_that_trained_within_2_percent_of_the_best(search):
    trials = [trial for trial in on_record("rate_trials") if trial["task"] == search["task"] and trial["seed"] == 42]
    losses = {trial["peak"]: trial["nll"] or math.inf for trial in trials}
    good = [peak for peak, nll in losses.items() if nll <= 1.02 * min(losses.values())]
    reading = read_curve(Curve.from_dict(search["curve"]), search["run_updates"])
    assert min(good) / 1.5 <= reading.max_lr <= max(good) * 1.5
    assert reading.advice is None or "loss='validation'" in reading.advice


@pytest.mark.parametrize(
    ("task", "run_updates"),
    [("m30k-short", 400), ("iwslt-short", 400), ("t5-lora", 200), ("ptb-gpt2", 200), ("trl", 200), ("muon", 1000)],
)
def test_a_recorded_sweep_of_30_updates_gives_a_peak_beside_the_grids_best(task, run_updates):
    (search,) = (each for each in on_record("rate_sweeps") if (each["task"], each["num_updates"]) == (task, 30))
    losses = {trial["peak"]: trial["nll"] or math.inf for trial in on_record("rate_trials") if trial["task"] == task}
    good = [peak for peak, nll in losses.items() if nll <= 1.01 * min(losses.values())]
    curve = Curve.from_dict(search["curve"])
    reading = read_curve(curve, run_updates, None if curve.pretrained else run_updates / 2)
    assert min(good) / 1.3 <= reading.max_lr <= max(good) * 1.3


@pytest.mark.parametrize("spread", [0, 0.2])
def test_a_valley_gives_two_stalls_and_a_peak_before_its_lowest_point(spread):
    reading = read(valley(1e-3) + noise(spread))
    assert reading.advice is None and reading.base_lr == pytest.approx(reading.max_lr / 100)
    assert 2e-4 < reading.max_lr <= RATES[valley(1e-3).argmin()] < reading.second_stall


@given(st.floats(0, 1e-2), st.floats(1e-5, 1))
def test_limits_move_a_peak_only_as_far_as_they_must_and_the_base_with_it(lowest, width):
    reading = read(valley(1e-3))
    limited = Limits(lowest, lowest + width).apply(reading)
    assert limited.max_lr == pytest.approx(np.clip(reading.max_lr, lowest, lowest + width), rel=0.05)
    assert limited.base_lr == pytest.approx(limited.max_lr / 100)


def test_sgd_takes_the_second_stall_and_a_long_run_a_lower_peak():
    adam, sgd, long = read(valley(1e-3)), read(valley(1e-3), optimizer="sgd"), read(valley(1e-3), 64_000)
    assert adam.max_lr == pytest.approx(adam.first_stall, rel=0.05)
    assert sgd.max_lr == pytest.approx(sgd.second_stall, rel=0.05)
    assert long.max_lr == pytest.approx(adam.max_lr / 2, rel=0.05)


@pytest.mark.parametrize(
    ("optimizer", "rise", "share"), [("adam", 4000, 1), ("adam", 100, 0.5), ("adam", 0, 0.25), ("muon", 0, 1)]
)
def test_a_quick_rise_lowers_adams_peak(optimizer, rise, share):
    curve = Curve(RATES.tolist(), list(valley(1e-3)), optimizer=optimizer, updates=200)
    assert read_curve(curve, 1000, rise).max_lr == pytest.approx(share * read_curve(curve, 1000).max_lr, rel=0.05)


@pytest.mark.parametrize(("width", "is_pretrained", "share"), [(2, False, 1), (30, False, 1.5), (30, True, 1)])
def test_from_scratch_a_flat_floor_moves_the_peak_a_little_way_into_it(width, is_pretrained, share):
    losses = 5 + np.log(1e-3 / RATES).clip(min=0) + 5 * np.log(RATES / 1e-3 / width).clip(min=0)
    reading = read(losses, pretrained=is_pretrained)
    assert reading.advice is None and reading.max_lr == pytest.approx(share * reading.first_stall, rel=0.05)


@pytest.mark.parametrize(
    ("losses", "advice", "highest"),
    [
        (np.full(200, 5.0), "did not move", 5e-5),
        (5 + noise(0.5), "did not move", 5e-5),
        (-np.log(RATES), "still falling at 0.1. Try start_lr=0.001 and end_lr=10", 0.1),
        (5 + np.log(RATES / 1e-5) * 5, "rose from the first rate", 1e-6),
        ([5, math.nan], "rose from the first rate on. Try start_lr=1e-09 and end_lr=1e-05", 1e-6),
        (5 + (RATES / 1e-2) ** 2, "did not fall", 1e-4),
        ([5, 4, 3], "larger num_updates", 5e-5),
    ],
    ids=["flat", "noisy", "never diverging", "rising at once", "NaN at once", "only harm", "too short"],
)
def test_a_curve_with_no_valley_gives_cautious_bounds_and_says_what_to_try(losses, advice, highest):
    reading = read(losses)
    assert advice in reading.advice and 0 < reading.base_lr < reading.max_lr <= highest


def test_one_bad_batch_is_no_divergence():
    assert not has_diverged([5] * 20 + [50], "train")
    assert has_diverged([5] * 20 + [50] * 5, "train") and has_diverged([5, math.inf], "train")


@given(st.lists(st.floats(-1e6, 1e6) | st.just(math.nan), max_size=60), st.sampled_from([*PROFILES]), st.booleans())
def test_any_curve_gives_usable_bounds_that_the_sweep_has_tried(losses, optimizer, is_train):
    reading = read(losses, optimizer=optimizer, loss="train" if is_train else "validation")
    assert 0 < reading.base_lr < reading.max_lr < math.inf
    assert reading.advice or reading.max_lr <= 1.05 * RATES[len(losses) - 1]


@given(st.floats(3e-4, 3e-3), st.floats(0.01, 100))
def test_the_peak_follows_the_valley_and_not_the_scale_of_the_loss(turn, scale):
    assert read(valley(turn) * scale).max_lr == pytest.approx(read(valley(1e-3)).max_lr * turn / 1e-3, rel=0.12)
