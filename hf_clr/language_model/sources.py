"""Find the files of a text's splits, and read their lines."""

from collections.abc import Iterator
from glob import escape, glob
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from ..corpora.json_lines import read_json_lines
from ..corpora.lines import read_lines
from ..corpora.locate import locate
from ..corpora.splits import SPLITS, corpus_files, set_name, split_of
from ..errors import UsageError, first_line
from .settings import TextSettings

# A file, or a split that `datasets` has loaded.
Source = Any

_TEXT_SUFFIXES = ("", ".txt", ".tokens", ".raw", ".text")
_TABLE_SUFFIXES = (".parquet", ".jsonl")
_UNREAD_SUFFIXES = (".csv", ".tsv", ".json", ".xml", ".html", ".arrow")
_TEXT_COLUMNS = ("text", "sentence")


def find_sources(settings: TextSettings, splits: tuple[str, ...] = SPLITS) -> dict[str, list[Source]]:
    """The sources of each of `splits` that the text has. What names no split is the first of them."""
    config = settings.dataset_config_name
    root = locate(settings.dataset_name, config, lambda name: False) if settings.dataset_name else {}
    folder = root if isinstance(root, Path) and root.is_dir() else None
    found = {
        split: [path for name in names for path in _named_files(name, split, folder)]
        for split in SPLITS
        if (names := getattr(settings, f"{split}_file"))
    }
    for split in (split for split in splits if split not in found):
        if folder:
            taken = {path.resolve() for paths in found.values() for path in paths}
            files = [path for path in corpus_files(folder, config) if path.resolve() not in taken]
            found[split] = _choose_files(files, folder, split, takes_unnamed=split == splits[0])
        elif isinstance(root, Path):
            found[split] = [root] * (split == splits[0])
        else:
            is_only = len(root) == 1 and split == splits[0]
            found[split] = [table for name, table in root.items() if is_only or split_of(name) == split][:1]
    if not found[splits[0]]:
        where = f" in {settings.dataset_name}" if settings.dataset_name else ""
        raise UsageError(f"Found no {splits[0]} text{where}. Name it with --{splits[0]}_file.")
    if settings.text_column and all(_is_plain(source) for split in splits for source in found[split]):
        raise UsageError(f"--text_column is for Parquet and JSON Lines, and {found[splits[0]][0]} is plain text.")
    return {split: found[split] for split in splits if found[split]}


def read_source(source: Source, column: str | None) -> Iterator[str]:
    if _is_plain(source):
        if _suffix(source) in _UNREAD_SUFFIXES:
            raise UsageError(f"{source}: its markup would be read as words. Save it as .txt, .jsonl or .parquet.")
        yield from read_lines(source)
        return
    name = source if isinstance(source, Path) else "The data set"
    first_key = None
    for number, row in enumerate(_rows(source), 1):
        if not isinstance(row, dict):
            raise UsageError(f"{name}, row {number}: expected an object with a key for the text.")
        key = _text_column(list(row), column, f"{name}, row {number}")
        first_key, text = first_key or key, row[key]
        if key.lower() != first_key.lower():
            raise UsageError(f"{name}, row {number}: its text is under {key}, but that of row 1 under {first_key}.")
        if not isinstance(text, str | None):
            raise UsageError(f"{name}, row {number}: holds {type(text).__name__}, not text.")
        # On the Hub, WikiText's rows keep their line feeds, but for the blank ones.
        yield from (text or "").removesuffix("\n").split("\n")


def _rows(source: Source) -> Iterator[dict[str, Any]]:
    if not isinstance(source, Path):
        yield from source
    elif _suffix(source) == ".jsonl":
        yield from (row for _, row in read_json_lines(source))
    else:
        try:
            for batch in parquet.ParquetFile(source).iter_batches():
                yield from batch.to_pylist()
        except (pa.ArrowException, OSError) as error:
            raise UsageError(f"Cannot read {source}: {first_line(error)}.") from error


def _text_column(names: list[str], wanted: str | None, place: str) -> str:
    options = [wanted.lower()] if wanted else _TEXT_COLUMNS
    matches = [name for option in options for name in names if name.lower() == option]
    if not matches and (wanted or len(names) != 1):
        raise UsageError(f"{place}: the columns are {', '.join(names)}. Choose the text with --text_column.")
    return (matches or names)[0]


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_plain(source: Source) -> bool:
    return isinstance(source, Path) and _suffix(source) not in _TABLE_SUFFIXES


def _named_files(name: str, split: str, folder: Path | None) -> list[Path]:
    """A file or a pattern, as it stands or within the text's folder."""
    name = str(Path(name).expanduser())
    for root in [Path(), *([folder] if folder else [])]:
        for pattern in (escape(name), name):
            paths = [root / match for match in sorted(glob(pattern, root_dir=root, recursive=True))]  # noqa: PTH207
            if files := [path for path in paths if path.is_file()]:
                return files
    raise UsageError(f"--{split}_file: there is no file {name}.")


def _choose_files(files: list[Path], folder: Path, split: str, takes_unnamed: bool) -> list[Path]:
    """Shards are joined. Anything else that competes for a split is the user's to settle."""
    files = [path for path in files if path.stem.lower() not in ("readme", "license", "licence")]
    splits = {path: split_of(path.relative_to(folder).as_posix()) for path in files}
    chosen = [path for path in files if splits[path] == split and _suffix(path) not in (".json", ".md", ".py")]
    if (takes_unnamed and not any(splits.values())) or (split == "train" and not chosen):
        chosen = [path for path in files if not splits[path] and _suffix(path) in (*_TEXT_SUFFIXES, *_TABLE_SUFFIXES)]
    names = [path.relative_to(folder).as_posix() for path in chosen]
    if len({*map(set_name, names)}) > 1:
        raise UsageError(
            f"{folder} has several candidates for the {split} set: {', '.join(names[:12])}. "
            f"Choose with --{split}_file, or a folder of them with --dataset_config_name."
        )
    return chosen
