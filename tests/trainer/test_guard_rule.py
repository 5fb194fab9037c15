"""The guard's decision, on the health checks of recorded runs and on made-up ones."""

import math

import pytest
from helpers import on_record
from hypothesis import given
from hypothesis import strategies as st

from hf_clr.trainer.guard.diagnosis import Check, Trouble, check_interval, diagnose, is_healthy, lowered_peak


def last_gain(run):
    """A model with no source has none to ignore."""
    return next((check[-1] for check in reversed(run["checks"]) if check[-1] is not None), math.inf)


RECORDS = ("from_scratch", "race", "rate_trials", "false_alarms")
RECORDED = [run for record in RECORDS for run in on_record(record) if run.get("checks")]
# Told apart by how they ended. The guard must judge each from its earlier checks too.
SOUND = [run for run in RECORDED if last_gain(run) > 0.1]
DEAF = [run for run in RECORDED if abs(last_gain(run)) < 1e-4]
USELESS = [run for run in RECORDED if run.get("test_bleu", 100) < 5]


def first_alarm(checks, total):
    return next(filter(None, (diagnose(checks[:end], total) for end in range(len(checks) + 1))), None)


def replayed(run):
    return first_alarm([Check(*check) for check in run["checks"]], run["updates"])


def made_up(losses, gains=None, noise=0.01):
    pairs = zip(losses, gains or [None] * len(losses), strict=True)
    return [Check(20 * index, 1e-3 * index, loss, noise, gain) for index, (loss, gain) in enumerate(pairs, 1)]


def name(run):
    return "-".join(str(run[key]) for key in ("run", "task", "optimizer", "changes", "peak") if key in run)


def test_no_run_on_record_that_ends_using_its_source_raises_an_alarm():
    assert len(SOUND) > 100 and not [name(run) for run in SOUND if replayed(run)]


def test_every_run_on_record_that_ends_ignoring_its_source_is_reported():
    assert DEAF and not [name(run) for run in DEAF if not replayed(run)]


def test_every_useless_run_on_record_is_caught_within_three_checks_of_its_encoders_death():
    assert USELESS
    for run in USELESS:
        alarm, last_sign_of_life = replayed(run), max(check[0] for check in run["checks"] if abs(check[-1]) > 1e-5)
        assert "ignores its source" in alarm.cause and alarm.blames_rate and alarm.never_learned
        assert alarm.step <= last_sign_of_life + 3 * check_interval(run["updates"])


def test_a_batch_of_one_row_hides_no_collapse():
    lost = made_up([5] * 8, [0.5, 1.2, 1.3, 1.4, 0.1, None, 0.01, None])
    assert diagnose(lost[:-1], 1000) and diagnose(lost, 1000) and not is_healthy(lost)
    assert diagnose(made_up([5] * 10, [1e-4] * 8 + [None, 1e-4]), 200)


def test_the_gain_of_random_weights_may_dwindle_in_the_first_updates_only():
    gains = [6e-5, -5e-7, 0, 0, 5e-7, -1e-6, 3e-6, 1e-5]
    assert first_alarm(made_up([6] * 8, gains), 1000) is None
    assert first_alarm(made_up([6] * 12, [3e-5] * 4 + gains), 1000).never_learned


def test_a_model_that_loses_its_source_is_caught_though_its_loss_hardly_moves():
    checks = made_up([6, 5, 4.6, 4.5, 4.7, 4.6], [0, 0.5, 1.2, 1.3, 0.1, 0.01])
    assert first_alarm(checks, 1000) == Trouble("has collapsed: it ignores its source", 120, 5e-3)
    assert is_healthy(checks[:4]) and not is_healthy(checks[:5]) and not is_healthy(checks[:1])


def test_a_slow_learner_is_left_alone_and_one_that_never_learns_is_reported_but_not_rewound():
    checks = made_up([6] * 10, [2e-5, -5e-5, 1e-5, 3e-5, 2e-4, -1e-4, 4e-4, 1e-3, 6e-4, 2e-3])
    assert first_alarm(checks, 1000) is None and not first_alarm(checks, 200).blames_rate


@pytest.mark.parametrize(
    ("losses", "noise", "is_trouble"),
    [
        ([8, 5, 4, 9, 4, 3.9], 0.01, False),  # It recovers.
        ([8, 5, 4, 9, 8.5], 0.01, True),
        ([8, 4, 2, 2.6, 2.7, 1.9], 0.01, False),  # A later cycle's rise.
        ([3.8, 3.7, 3.7, 4.1, 4.2], 0.01, False),  # Fine-tuning has next to no fall to measure by.
        ([0.01, -0.02, 0.0, 0.05, 0.06], 0.03, False),  # A policy's loss wanders around zero.
    ],
)
def test_only_a_large_spike_that_lasts_is_trouble(losses, noise, is_trouble):
    assert (first_alarm(made_up(losses, noise=noise), 1000) is not None) == is_trouble


@given(st.lists(st.floats(0, 20), max_size=40), st.lists(st.floats(0.01, 5), min_size=40, max_size=40))
def test_a_falling_loss_with_a_growing_gain_is_never_trouble(losses, gains):
    assert first_alarm(made_up(sorted(losses, reverse=True), sorted(gains)[: len(losses)]), 500) is None


@given(st.floats(1e-6, 100), st.floats(0, 2))
def test_a_lowered_peak_is_between_a_fifth_and_a_half(peak, share):
    assert 0.19 * peak <= lowered_peak(peak, Trouble("", 1, share * peak)) <= 0.53 * peak
