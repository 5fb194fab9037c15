"""The files of a corpus's folder, and the split that each one's name gives."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from glob import escape, glob, has_magic
from pathlib import Path

from ..errors import UsageError
from ..storage.manifest import LOCK_FILE, RANGE_TEST_FILES, WORKING_FOLDERS, is_checkpoint, uses
from ..storage.ownership import OwnedFiles, outputs_in
from .file_kinds import COMPRESSIONS, uncompressed_name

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
# A message lists at most so many names.
MOST_LISTED = 12
# Only so much of a recipe.yaml is searched for the sign that it is a run's.
_RECIPE_BYTES = 2**20


def split_of(name: str) -> str | None:
    """Return the split that a path names, if any. A file's own name outranks its folders' names."""
    for component in reversed(Path(name).parts):
        words = re.findall("[a-z]+", component.lower())
        for split, pattern in _SPLIT_WORDS.items():
            if any(re.fullmatch(pattern, word) for word in words):
                return split
    return None


def set_name(name: str) -> str:
    """Return the name that the shards of one set share."""
    path = Path(name)
    uncompressed = path.with_name(uncompressed_name(path))
    return _SHARD_NUMBER.sub("", str(uncompressed))


def corpus_files(folder: Path, config: str | None) -> list[Path]:
    """Return a corpus's files, from the configuration's own folder if it has one, without hidden files and runs."""
    root = folder / config if config and (folder / config).is_dir() else folder
    shown = (path for path in root.rglob("*") if not _is_hidden(path.relative_to(folder)))
    files = sorted(without_runs(filter(Path.is_file, shown), root))
    kept = without_copies(files)
    warn_unused(sorted(set(files) - set(kept)), "the same name is there with less compression")
    return kept


def _is_hidden(path: Path) -> bool:
    return any(part.startswith((".", "_")) for part in path.parts)


def matching_files(pattern: str) -> list[Path]:
    """Return the files that a name or a pattern stands for. A pattern matches none of a run's files."""
    if Path(pattern).is_file():
        return [Path(pattern)]
    files = [path for path in map(Path, sorted(glob(pattern, recursive=True))) if path.is_file()]  # noqa: PTH207
    if not files:
        return []
    # The folders before the first wildcard were named outright. An escaped bracket is no wildcard.
    fixed = []
    for written, found in zip(Path(pattern).parent.parts, files[0].parts, strict=False):
        if has_magic(written) and written != escape(found):
            break
        fixed.append(found)
    return without_runs(files, Path(*fixed))


def named_files(name: str, folder: Path | None, ending: str = "") -> list[Path]:
    """Return the files that a file flag's name or pattern matches, as it is or anywhere in the corpus's folder.

    With an `ending`, which is a pattern too, the name is a prefix.
    """
    patterns = [os.path.expanduser(name)]  # noqa: PTH111 (pathlib raises for an unknown ~user.)
    if folder:
        patterns += [f"{escape(str(folder))}/{name}", f"{escape(str(folder))}/**/{name}"]
    for pattern in patterns:
        if files := matching_files(pattern + ending):
            return files
    return []


def loaded_splits(names: Collection[str], splits: Sequence[str]) -> dict[str, str]:
    """Return the name of the set in a loaded data set that serves each of these splits.

    An only set whose name gives no split serves as the first.
    """
    found: dict[str, str] = {}
    for name in sorted(names, key=lambda name: name not in SPLITS):
        split = split_of(name)
        if split is None and len(names) == 1:
            split = splits[0]
        if split is None or split in found:
            warn_unused([name], f"the data set has another {split} set" if split else "the name gives no split")
        elif split in splits:
            found[split] = name
    return found


def require_one_set(names: Collection[str], folder: Path, split: str) -> None:
    """Refuse files that compete for a split, since the user must choose. The shards of one set do not compete."""
    if len({set_name(name) for name in names}) > 1:
        listed = ", ".join(list(names)[:MOST_LISTED])
        raise UsageError(
            f"{folder} has several candidates for the {split} set: {listed}. "
            f"Choose one or more with --{split}_file, or a folder of them with --dataset_config_name."
        )


def without_copies(files: Iterable[Path], preferred: Collection[Path] = ()) -> list[Path]:
    """Keep one of train.de, train.de.gz and train.de.xz: a preferred one, or else the first in that order."""
    files = list(files)
    ranks = {suffix: rank for rank, suffix in enumerate(COMPRESSIONS, 1)}
    chosen: dict[Path, Path] = {}
    for path in sorted(files, key=lambda path: (path not in preferred, ranks.get(path.suffix.lower(), 0))):
        chosen.setdefault(path.with_name(uncompressed_name(path)), path)
    kept = set(chosen.values())
    return [path for path in files if path in kept]


def warn_unused(names: Iterable[object], reason: str) -> None:
    listed = [str(name) for name in names]
    if listed:
        more = f" and {len(listed) - MOST_LISTED:,} more" if len(listed) > MOST_LISTED else ""
        logger.warning("Not used, since %s: %s%s.", reason, ", ".join(listed[:MOST_LISTED]), more)


def without_runs(paths: Iterable[Path], root: Path) -> list[Path]:
    """Return these paths, which lie under `root`, without the files of runs.

    A run further down is left out whole. Of a run in `root` itself, only what it wrote is left out.

    What `prepare` wrote further down is a second copy of the corpus, and is left out unless there is nothing else.
    """
    is_run = cache(_is_run)
    outputs = cache(outputs_in)
    prepared = cache(lambda folder: OwnedFiles(folder, "prepare").recorded())

    def is_ours(path: Path) -> bool:
        inner = path.relative_to(root)
        return (
            path.name in RANGE_TEST_FILES
            or path in outputs(path.parent)
            or any(is_run(root / folder) for folder in inner.parents[:-1])
            or (is_run(root) and _may_belong_to_run(inner.parts[0]))
        )

    kept = [path for path in paths if not is_ours(path)]
    originals = [path for path in kept if path.parent == root or path.name not in prepared(path.parent)]
    return originals or kept


def _may_belong_to_run(name: str) -> bool:
    """Return whether a run writes something of this name. A copy of a run may lack the list of what it wrote."""
    return uses(name) is not None or is_checkpoint(name) or name in (*WORKING_FOLDERS, "wandb")


def _is_run(folder: Path) -> bool:
    if (folder / LOCK_FILE).exists():
        return True
    with suppress(OSError), (folder / "recipe.yaml").open("rb") as recipe:  # A copy of a run may lack the lock.
        return b"\nhf_clr:" in recipe.read(_RECIPE_BYTES)
    return False
