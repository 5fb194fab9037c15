"""The files of a corpus's folder, and the split that each one's name gives."""

import logging
import re
from collections.abc import Collection, Iterable
from glob import escape, glob, has_magic
from itertools import takewhile
from pathlib import Path

from .file_kinds import COMPRESSIONS, uncompressed_name
from .run_files import without_runs

logger = logging.getLogger(__name__)

SPLITS = ("train", "validation", "test")
LOCATIONS = ("dataset_name", "train_file", "validation_file", "test_file")
LIMITS = {"train": "max_train_samples", "validation": "max_eval_samples", "test": "max_predict_samples"}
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
    return _SHARD_NUMBER.sub("", str(Path(name).with_name(uncompressed_name(Path(name)))))


def corpus_files(folder: Path, config: str | None) -> list[Path]:
    """Those under the configuration's own folder, if it has one. Hidden files and runs are left out."""
    root = folder / config if config and (folder / config).is_dir() else folder
    shown = (path for path in root.rglob("*") if not any(part[0] in "._" for part in path.relative_to(folder).parts))
    files = sorted(without_runs(filter(Path.is_file, shown), root))
    kept = without_copies(files)
    warn_unused(sorted({*files} - {*kept}), "the same name is there with less compression")
    return kept


def matching_files(pattern: str) -> list[Path]:
    """The files that a name or a pattern stands for. A pattern matches none of a run's files."""
    if Path(pattern).is_file():
        return [Path(pattern)]
    files = [path for path in map(Path, sorted(glob(pattern, recursive=True))) if path.is_file()]  # noqa: PTH207
    if not files:
        return []
    # The folders before the first wildcard were named outright. An escaped bracket is no wildcard.
    parts = zip(Path(pattern).parent.parts, files[0].parts, strict=False)
    fixed = takewhile(lambda both: not has_magic(both[0]) or both[0] == escape(both[1]), parts)
    return without_runs(files, Path(*(name for _, name in fixed)))


def without_copies(files: Iterable[Path], preferred: Collection[Path] = ()) -> list[Path]:
    """One of train.de, train.de.gz and train.de.xz: a preferred one, or else the first in that order."""
    files, ranks = list(files), {suffix: rank for rank, suffix in enumerate(COMPRESSIONS, 1)}
    chosen: dict[Path, Path] = {}
    for path in sorted(files, key=lambda path: (path not in preferred, ranks.get(path.suffix.lower(), 0))):
        chosen.setdefault(path.with_name(uncompressed_name(path)), path)
    kept = {*chosen.values()}
    return [path for path in files if path in kept]


def warn_unused(names: Iterable[object], reason: str) -> None:
    if listed := [*map(str, names)]:
        more = f" and {len(listed) - 12:,} more" * (len(listed) > 12)
        logger.warning("Not used, since %s: %s%s.", reason, ", ".join(listed[:12]), more)
