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

# Unless its size is given, a set has this many pairs, or this share of a small corpus.
_HELD_OUT_PAIRS = 1000
_HELD_OUT_SHARE = 0.05

# By split, the whole set of raw pairs.
Sets = dict[str, list[Pair]]


def hold_out(
    pairs: Iterable[tuple[str, Pair]], asked: dict[str, int | None], taken: set[str], seed: int, learned: TrainedOn
) -> dict[str, list[Pair]]:
    """Return, for each split that is `asked` for, the pairs whose keys hash lowest.

    No key comes twice or is in `taken`, and neither side of a pair is one that the model has `learned`. A set's usual
    size is a share of the distinct keys, since repeats and near copies leave the training set with the pair itself.
    """
    reserved = set(taken)
    room = sum(size or _HELD_OUT_PAIRS for size in asked.values())
    lowest: list[tuple[int, int, Pair]] = []  # A heap. Hashes are negated, so that the highest one is on top.
    forms: set[str] = set()
    enough = max(_HELD_OUT_PAIRS / _HELD_OUT_SHARE, room + 1)  # Counting further would change no size.
    for position, (key, pair) in enumerate(pairs, 1):
        if len(forms) < enough:
            forms.add(bare_form(key))
        entry = (-text_hash(f"{seed} {key}"), position, pair)
        if key not in reserved and (len(lowest) < room or entry > lowest[0]) and not learned.holds(pair).any():
            reserved.add(key)
            if len(lowest) < room:
                heapq.heappush(lowest, entry)
            else:
                heapq.heappushpop(lowest, entry)
    sizes = _set_sizes(asked, len(lowest), len(forms))
    total = sum(sizes.values())
    if forms and (total > len(lowest) or total >= len(forms)):
        which = " that is new to the model" if len(learned.sources) else ""
        raise UsageError(
            f"Cannot hold {total:,} pairs out and still train: only {min(len(lowest), len(forms)):,} "
            f"clean pairs have a source of their own{which}. Lower --validation_size or --test_size."
        )
    drawn = iter(sorted(lowest, reverse=True))
    sets = {}
    for split, size in sizes.items():
        if size:
            in_corpus_order = sorted(islice(drawn, size), key=lambda entry: entry[1])
            sets[split] = [pair for _, _, pair in in_corpus_order]
    return sets


def _set_sizes(asked: dict[str, int | None], available: int, distinct_keys: int) -> dict[str, int]:
    """Return each set's size. The sets with no given size share the `available` pairs that the others leave."""
    given = [size for size in asked.values() if size]
    spare = max(available - sum(given), 0) / max(len(asked) - len(given), 1)
    usual = min(_HELD_OUT_PAIRS, int(distinct_keys * _HELD_OUT_SHARE))
    sizes = {}
    for split, size in asked.items():
        # Of an odd number, the validation set gets one more: a run can do without a test set.
        own_spare = math.ceil(spare) if split == "validation" else int(spare)
        sizes[split] = size or min(usual, own_spare)
    return sizes


def in_sample(pairs: Iterable[Pair], size: int, seed: int) -> np.ndarray:
    """Return whether each pair is in a random sample of this size. A larger sample contains a smaller one."""
    hashes = exact_hashes(f"{seed}\t{source}\t{target}" for source, target in pairs)
    chosen = np.zeros(len(hashes), bool)
    chosen[np.argsort(hashes, kind="stable")[:size]] = True
    return chosen


def pair_name(languages: tuple[str, str]) -> str:
    return ":".join(languages)


def write_sets(folder: Path, by_languages: Mapping[str, Sets]) -> None:
    write_json(folder / KEPT_SETS_FILE, dict(by_languages))


def read_sets(folder: Path) -> dict[str, Sets]:
    """Return the evaluation sets that are stored in a folder, by pair of languages."""
    try:
        return {
            languages: {split: _stripped(sets[split]) for split in SPLITS if split in sets}
            for languages, sets in read_json(folder / KEPT_SETS_FILE).items()
        }
    except (AttributeError, TypeError, ValueError):
        raise UsageError(f"{folder / KEPT_SETS_FILE} is damaged: it does not hold a run's held-out pairs.") from None


def _stripped(pairs: Iterable[Pair]) -> list[Pair]:
    return [(source.strip(), target.strip()) for source, target in pairs]
