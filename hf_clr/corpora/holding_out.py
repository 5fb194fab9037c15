"""Draw validation and test sets, and store them with a run."""

import heapq
import math
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path

import numpy as np

from ..data.splits import SPLITS
from ..data.trained_on import TrainedOn, bare_form, exact_hashes, text_hash
from ..errors import UsageError
from ..storage.files import read_json, write_json
from ..storage.manifest import KEPT_SETS_FILE
from .formats.columns import Pair

_HELD_OUT_PAIRS = 1000
_HELD_OUT_SHARE = 0.05

# By split, the whole set of raw pairs.
Sets = dict[str, list[Pair]]


def hold_out(
    pairs: Iterable[tuple[str, Pair]], asked: dict[str, int | None], taken: set[str], seed: int, learned: TrainedOn
) -> dict[str, list[Pair]]:
    """For each split that is `asked` for, the pairs whose keys hash lowest.

    No key comes twice or is in `taken`, and neither side of a pair is one that the model has `learned`. A set's usual
    size is a share of the distinct keys, since repeats and near copies leave the training set with the pair itself.
    """
    reserved = set(taken)
    room = sum(size or _HELD_OUT_PAIRS for size in asked.values())
    lowest: list[tuple[int, int, Pair]] = []
    forms: set[str] = set()
    enough = max(_HELD_OUT_PAIRS / _HELD_OUT_SHARE, room + 1)  # Counting further would change no size.
    for position, (key, pair) in enumerate(pairs, 1):
        if len(forms) < enough:
            forms.add(bare_form(key))
        entry = (-text_hash(f"{seed} {key}"), position, pair)
        if key not in reserved and (len(lowest) < room or entry > lowest[0]) and not learned.holds(pair).any():
            reserved.add(key)
            (heapq.heappush if len(lowest) < room else heapq.heappushpop)(lowest, entry)
    given = [size for size in asked.values() if size]
    spare = max(len(lowest) - sum(given), 0) / max(len(asked) - len(given), 1)
    usual = min(_HELD_OUT_PAIRS, int(len(forms) * _HELD_OUT_SHARE))
    # Of an odd number, the validation set gets one more: a run can do without a test set.
    sizes = {
        split: size or min(usual, math.ceil(spare) if split == "validation" else int(spare))
        for split, size in asked.items()
    }
    if forms and (sum(sizes.values()) > len(lowest) or sum(sizes.values()) >= len(forms)):
        which = " that is new to the model" if len(learned.sources) else ""
        raise UsageError(
            f"Cannot hold {sum(sizes.values()):,} pairs out and still train: only {min(len(lowest), len(forms)):,} "
            f"clean pairs have a source of their own{which}. Lower --validation_size or --test_size."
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
