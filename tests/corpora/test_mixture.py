"""The shares of a mix, and the batches that are drawn from it."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_clr import TokenBatchSampler, UsageError
from hf_clr.corpora.mix import share_out

CORPORA = st.lists(
    st.tuples(st.lists(st.integers(1, 30), min_size=1, max_size=40), st.integers(4, 90)), min_size=1, max_size=3
)


@given(CORPORA, st.integers(30, 120), st.integers(1, 4), st.integers(0, 3))
def test_every_epoch_has_its_quotas_and_all_rows_take_turns(corpora, budget, replicas, seed):
    lengths = np.concatenate([own for own, _ in corpora])
    owners = np.repeat(range(len(corpora)), [len(own) for own, _ in corpora])
    quotas, seen = [(len(own), drawn) for own, drawn in corpora], np.zeros(len(lengths), int)
    sampler = TokenBatchSampler(lengths, budget, seed=seed, num_replicas=replicas, quotas=quotas)
    for epoch in range(11):
        sampler.set_epoch(epoch)
        batches = list(sampler)
        assert len(batches) == len(sampler) and len(batches) % replicas == 0
        assert all(len(batch) * lengths[batch].max() <= budget for batch in batches)
        if max(map(len, batches)) > 1:  # Else a batch may be repeated, for the last process.
            rows = np.concatenate(batches)
            assert np.bincount(owners[rows]).tolist() == [drawn for _, drawn in quotas]
            seen += np.bincount(rows, minlength=len(lengths))
            assert all(np.ptp(seen[owners == number]) <= 1 for number in range(len(corpora)))


def test_an_epoch_depends_on_its_number_and_the_seed_alone():
    def epoch(number, seed=0):
        sampler = TokenBatchSampler([5] * 200, 50, seed=seed, quotas=[(100, 150), (100, 20)])
        sampler.set_epoch(number)
        return Counter(row for batch in sampler for row in batch)

    assert epoch(3) == epoch(3) and epoch(3) != epoch(3, seed=1)
    assert all(sum(map(epoch, range(5)), Counter())[row] == 1 for row in range(100, 200))


@pytest.mark.parametrize("quotas", [[(2, 2)], [(1, 1), (2, 0)]])
def test_quotas_must_cover_the_rows(quotas):
    with pytest.raises(UsageError, match="quotas"):
        TokenBatchSampler([1, 2, 3], 9, quotas=quotas)


@given(
    st.lists(st.tuples(st.integers(1, 10**8), st.integers(0, 2)), min_size=1, max_size=8),
    st.lists(st.floats(1e-3, 1e3), max_size=3),
    st.floats(0.1, 100),
)
def test_shares_follow_the_weights_or_else_the_sizes(sections, weights, temperature):
    sizes, places = map(np.array, zip(*sections, strict=True))
    shares = np.array(share_out(sizes.tolist(), places.tolist(), weights, temperature))
    assert shares.sum() == pytest.approx(1)
    weighted = [shares[places == place].sum() / weights[place] for place in {*places} if place < len(weights)]
    assert weighted == pytest.approx(weighted[:1] * len(weighted), rel=1e-3, abs=1e-11)
    for place in {*places} - {*range(len(weights))}:
        assert shares[places == place].sum() == pytest.approx(sizes[places == place].sum() / sizes.sum())
    assert [round(share * sizes.sum()) for share in share_out(sizes.tolist(), range(len(sizes)), [], temperature)] == [
        *sizes
    ]
