"""Draw pairs by a hash of their text: a seeded draw that does not depend on the order of the rows."""

import heapq
import math
from collections.abc import Iterable
from itertools import islice

import numpy as np

from ...corpora.trained_on import TrainedOn, exact_hashes, text_hash
from ...errors import UsageError
from .columns import Pair

_HELD_OUT_PAIRS = 1000
_HELD_OUT_SHARE = 0.05


def hold_out(
    pairs: Iterable[tuple[str, Pair]], asked: dict[str, int | None], taken: set[str], seed: int, learned: TrainedOn
) -> dict[str, list[Pair]]:
    """For each split that is `asked` for, the pairs whose keys hash lowest.

    No key comes twice or is in `taken`, and neither side of a pair is one that the model has `learned`.
    """
    reserved, room = set(taken), sum(size or _HELD_OUT_PAIRS for size in asked.values())
    lowest: list[tuple[int, int, Pair]] = []
    position = 0
    for position, (key, pair) in enumerate(pairs, 1):
        entry = (-text_hash(f"{seed} {key}"), position, pair)
        if key not in reserved and (len(lowest) < room or entry > lowest[0]) and not learned.holds(pair).any():
            reserved.add(key)
            (heapq.heappush if len(lowest) < room else heapq.heappushpop)(lowest, entry)
    given = [size for size in asked.values() if size]
    spare = max(len(lowest) - sum(given), 0) / max(len(asked) - len(given), 1)
    usual = min(_HELD_OUT_PAIRS, int(position * _HELD_OUT_SHARE))
    # Of an odd number, the validation set gets one more: a run can do without a test set.
    sizes = {
        split: size or min(usual, math.ceil(spare) if split == "validation" else int(spare))
        for split, size in asked.items()
    }
    if position and (sum(sizes.values()) > len(lowest) or sum(sizes.values()) >= position):
        which = ", that the model was not trained on" if len(learned.sources) else ""
        raise UsageError(
            f"Cannot hold {sum(sizes.values()):,} of {position:,} clean pairs out with sources of their own{which}. "
            "Lower --validation_size or --test_size."
        )
    drawn = iter(sorted(lowest, reverse=True))
    return {
        split: [entry[2] for entry in sorted(islice(drawn, size), key=lambda entry: entry[1])]
        for split, size in sizes.items()
        if size
    }


def in_sample(pairs: Iterable[Pair], size: int, seed: int) -> np.ndarray:
    """Whether each pair is in a random sample of this size. A larger sample contains a smaller one."""
    hashes = exact_hashes(f"{seed}\t{source}\t{target}" for source, target in pairs)
    chosen = np.zeros(len(hashes), bool)
    chosen[np.argsort(hashes, kind="stable")[:size]] = True
    return chosen
