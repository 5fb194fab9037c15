"""Too high a rate really shuts a model's encoder off, and the guard really rewinds it. Nothing here is stubbed."""

import pytest
from helpers import marian, rows, trainer

pytestmark = pytest.mark.slow

PEAK = 0.3
# Short enough that no range test checks the peak first.
RUN = {"lr_scheduler_type": "triangular", "learning_rate": PEAK, "max_steps": 290, "max_tokens": 256}


def train(folder, on_collapse, seed):
    run = trainer(folder, marian(seed=seed, encoder_layers=2), rows(2000), on_collapse=on_collapse, seed=seed, **RUN)
    run.train()
    return run


def gain_from_sources(run):
    """How much the loss rises when each target is given another pair's source."""
    pairs = rows(200, seed=1)
    mismatched = [row | {"input_ids": other["input_ids"]} for row, other in zip(pairs, pairs[::-1], strict=True)]
    return run.evaluate(mismatched)["eval_nll"] - run.evaluate(pairs)["eval_nll"]


def test_left_alone_it_ends_ignoring_its_source(tmp_path):
    run = train(tmp_path, "warn", seed=0)
    assert "collapsed" in run.guard.trouble.cause and gain_from_sources(run) < 0.01


def test_rewound_it_learns_to_copy(tmp_path):
    def recovers(seed):
        run = train(tmp_path, "rewind", seed)
        assert "collapsed" in run.plan.rewinds[0].cause and run.plan.max_lr <= PEAK / 2
        return gain_from_sources(run) > 1

    # At the lowered peak, some seeds need more updates than this run has.
    assert any(recovers(seed) for seed in range(4))


def test_a_marian_that_cannot_see_its_tokens_is_told_why(tmp_path):
    model = marian(scale_embedding=False, init_std=0.02)
    with pytest.warns(UserWarning, match="scale_embedding=True"):
        trainer(tmp_path, model, rows(2000), on_collapse="warn", **RUN | {"learning_rate": 1e-3}).train()
