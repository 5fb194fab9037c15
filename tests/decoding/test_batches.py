import threading

from hypothesis import given
from hypothesis import strategies as st

from hf_clr.decoding.batches import Batcher


@given(st.lists(st.floats(0.001, 2), max_size=60), st.integers(1, 4), st.integers(1, 30))
def test_each_row_is_run_once_in_a_batch_that_fits(costs, workers, room):
    def work(rows):
        if len(rows) > room:
            raise MemoryError
        return [costs[row] for row in rows]

    batches = list(Batcher(10, 10, "cpu", workers).run(work, costs))
    assert sorted(row for rows, _ in batches for row in rows) == list(range(len(costs)))
    for rows, result in batches:
        assert result == [costs[row] for row in rows]
        assert len(rows) == 1 or len(rows) * max(result) <= 1.000001


def test_little_work_is_shared_among_workers_that_run_at_once():
    together = threading.Barrier(3, timeout=60)
    batches = Batcher(10, 10, "cpu", workers=3).run(lambda rows: together.wait(), [0.01] * 12)
    assert [len(rows) for rows, _ in batches] == [4, 4, 4]
