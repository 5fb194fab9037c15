"""A run keeps its validation and test sets, so that one that continues it on another corpus is scored on the same."""

from collections.abc import Mapping
from pathlib import Path

from ...corpora.splits import SPLITS
from ...errors import UsageError
from ...files import read_json, write_json
from ...runs.folder import KEPT_SETS_FILE
from .columns import Pair

# By split, the whole set of raw pairs.
Sets = dict[str, list[Pair]]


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
