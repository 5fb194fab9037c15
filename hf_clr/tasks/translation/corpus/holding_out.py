"""Draw validation and test sets, and store them with a run."""

import heapq
import math
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path

import numpy as np

from ....data.splits import SPLITS
from ....data.trained_on import TrainedOn, exact_hashes, text_hash
from ....errors import UsageError
from ....storage.files import read_json, write_json
from ....storage.manifest import KEPT_SETS_FILE
from ..formats.columns import Pair

_HELD_OUT_PAIRS = 1000
_HELD_OUT_SHARE = 0.05

# By split, the whole set of raw pairs.
Sets = dict[str, list[Pair]]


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


def pair_name(languages: tuple[str, str]) -> str:
    return ":".join(languages)


def write_sets(folder: Path, by_languages: Mapping[str, Sets]) -> None:
    write_json(folder / KEPT_SETS_FILE, dict(by_languages))


def read_sets(folder: Path) -> dict[str, Sets]:
    """By pair of languages."""
    try:
        return {
            languages: {split: [(s.strip(), t.strip()) for s, t in sets[split]] for split in SPLITS if split in sets}
            for languages, sets in read_json(folder / KEPT_SETS_FILE).items()
        }
    except (AttributeError, TypeError, ValueError):
        raise UsageError(f"{folder / KEPT_SETS_FILE} is damaged: it does not hold a run's held-out pairs.") from None
