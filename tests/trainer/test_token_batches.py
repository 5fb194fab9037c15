import pytest
import torch
from datasets import Dataset
from helpers import At, logged, rows, trainer
from hypothesis import given
from hypothesis import strategies as st

from hf_clr import TokenBatchSampler, UsageError
from hf_clr.trainer.token_batches import TokenBatchStream, measure_lengths


@given(
    st.lists(st.integers(1, 30), min_size=8, max_size=200),
    st.integers(30, 200),
    st.integers(1, 4),
    st.sampled_from([1, 8]),
)
def test_batches_keep_the_budget_and_cover_every_row(lengths, budget, replicas, multiple):
    sampler = TokenBatchSampler(lengths, budget, num_replicas=replicas, row_multiple=multiple)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        batches = list(sampler)
        assert len(batches) == len(sampler) and len(batches) % replicas == 0
        assert all(len(batch) * max(lengths[row] for row in batch) <= budget for batch in batches)
        seen = [row for batch in batches for row in batch]
        assert set(seen) == set(range(len(lengths)))
        assert len(seen) == max(len(lengths), len(batches))


def test_order_follows_seed_and_epoch():
    def order(seed, epoch):
        sampler = TokenBatchSampler([3, 4, 5] * 30, 20, seed=seed)
        sampler.set_epoch(epoch)
        return list(sampler)

    assert order(0, 0) == order(0, 0) and order(0, 1) != order(0, 0) != order(1, 0)


def test_a_row_over_the_budget_is_kept_and_reported():
    with pytest.warns(UserWarning, match="1 rows are longer"):
        assert list(TokenBatchSampler([2, 50, 2], 10, shuffle=False)) == [[1], [0, 2]]


def test_lengths_are_the_same_from_arrow_and_from_lists():
    assert list(measure_lengths(Dataset.from_list(rows()).select([4, 2]))) == list(
        measure_lengths([rows()[4], rows()[2]])
    )


def test_a_stream_is_dealt_evenly():
    shares = [list(TokenBatchStream(rows(51), 30, rank, num_replicas=2)) for rank in (0, 1)]
    assert len(shares[0]) == len(shares[1])
    assert sorted(str(row) for share in shares for batch in share for row in batch) == sorted(map(str, rows(51)))


@pytest.mark.slow
def test_streamed_data_trains_by_updates_but_not_by_epochs(tmp_path):
    stream = Dataset.from_list(rows()).to_iterable_dataset()
    settings = {
        "data": stream,
        "max_tokens": 40,
        "max_steps": 12,
        "lr_scheduler_type": "triangular",
        "logging_steps": 1,
    }
    run = trainer(tmp_path, **settings)
    run.train()
    assert len(logged(run, "loss")) == 12 and min(logged(run, "loss")) > 0
    with pytest.raises(UsageError, match="needs a training set with a length"):
        trainer(tmp_path, step_size_epochs=1, **settings).train()


@pytest.mark.parametrize("max_tokens", [None, 32])
def test_token_batches_keep_any_model_off_cudnns_attention(tmp_path, max_tokens):
    seen = []
    watch = At(1, lambda _: seen.append(torch.backends.cuda.cudnn_sdp_enabled()))
    trainer(tmp_path, extras={"callbacks": [watch]}, max_tokens=max_tokens, fast_path=False, max_steps=1).train()
    assert seen == [max_tokens is None] and torch.backends.cuda.cudnn_sdp_enabled()
