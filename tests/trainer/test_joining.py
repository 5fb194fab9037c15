"""Batches whose pairs are joined two by two."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from hf_clr.trainer.transforms.joining import JoiningCollator

END = 0
LENGTHS = st.lists(st.tuples(st.integers(1, 100), st.integers(1, 100)), min_size=1, max_size=9)


def numbered(lengths):
    """Each pair's tokens are its number, and negative in the target."""
    return [
        {"input_ids": [number] * source + [END], "labels": [-number] * target + [END]}
        for number, (source, target) in enumerate(lengths, 1)
    ]


def width(rows):
    return max(len(ids) for row in rows for ids in row.values())


@given(LENGTHS, st.integers(0, 200), st.integers(101, 300), st.integers(0, 99))
def test_joining_keeps_every_token_the_two_sides_in_step_and_the_limits(lengths, room, positions, seed):
    rows = numbered(lengths)
    budget = width(rows) * len(rows) + room
    batch = JoiningCollator(list, 0.9, budget, positions, seed)(rows)
    assert rows == numbered(lengths) and width(batch) * len(batch) <= budget and width(batch) <= positions
    for side in ("input_ids", "labels"):
        before, after = (Counter(token for row in each for token in row[side][:-1]) for each in (rows, batch))
        assert before == after and all(row[side][-1] == END for row in batch)
    assert all([*dict.fromkeys(row["input_ids"])] == [-n for n in dict.fromkeys(row["labels"])] for row in batch)


def test_the_share_is_of_batches_and_a_batch_decides_the_same_each_time():
    collate = JoiningCollator(list, 0.4, None, None, 0)
    batches = [numbered([(source, target)] * 4) for source in range(1, 31) for target in range(1, 31)]
    sizes = Counter(len(collate(rows)) for rows in batches)
    assert sizes.keys() == {2, 4} and 0.35 < sizes[2] / len(batches) < 0.45
    assert [*map(collate, batches)] == [*map(collate, batches)]


def test_rows_with_no_end_token_stay_apart_and_a_mask_is_kept():
    collate, rows = JoiningCollator(list, 0.999, None, None, 0), numbered([(2, 2), (3, 3)])
    open_ended = [{**row, "input_ids": row["input_ids"][:-1]} for row in rows]
    assert collate(open_ended) == open_ended
    (joined,) = collate([{**row, "attention_mask": [1] * len(row["input_ids"])} for row in rows])
    assert joined["attention_mask"] == [1] * 6
