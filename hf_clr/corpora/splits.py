"""The files of a corpus's folder, and the split that each one's name gives."""

import re
from pathlib import Path

from ..files import RUN_LOCK_FILE

SPLITS = ("train", "validation", "test")
LOCATIONS = ("dataset_name", "train_file", "validation_file", "test_file")
_SPLIT_WORDS = {
    "train": r"train(ing)?",
    "validation": r"val(id(ation)?)?|(news)?dev(el(opment)?)?",
    "test": r"(news|dev)?test(ing)?|tst",
}
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+|[-_.]part[-_]?\d+|(^|[-_.])\d{4,5}(?=\.parquet)")


def split_of(name: str) -> str | None:
    """The split that a path names. A file's own name outranks its folders'."""
    for component in reversed(Path(name).parts):
        words = re.findall("[a-z]+", component.lower())
        for split, pattern in _SPLIT_WORDS.items():
            if any(re.fullmatch(pattern, word) for word in words):
                return split
    return None


def set_name(name: str) -> str:
    """The name that the shards of one set share."""
    return _SHARD_NUMBER.sub("", name)


def corpus_files(folder: Path, config: str | None) -> list[Path]:
    """Those under the configuration's own folder, if it has one. Hidden files and runs are left out."""
    root = folder / config if config and (folder / config).is_dir() else folder
    runs = {lock.parent for lock in root.glob(f"*/**/{RUN_LOCK_FILE}")}
    return sorted(
        path
        for path in root.rglob("*")
        if path.is_file()
        and not any(part[0] in "._" for part in path.relative_to(folder).parts)
        and runs.isdisjoint(path.parents)
        and path.name != "range_test.json"
    )
