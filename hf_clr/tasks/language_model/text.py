"""Find the files of a text's splits, read their lines, and hold out what is missing."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path
from typing import Any

from ...data.archives import extract, is_archive
from ...data.cache import fingerprint
from ...data.file_kinds import extension, uncompressed_name, unreadable_by_name
from ...data.lines import MAX_BLANK_LINES, read_lines, too_long
from ...data.locate import locate
from ...data.opening import MAX_LINE_BYTES, first_text
from ...data.records import read_json_lines, read_parquet_rows
from ...data.splits import (
    LIMITS,
    SPLITS,
    corpus_files,
    loaded_splits,
    named_files,
    require_one_set,
    split_of,
    warn_unused,
)
from ...data.trained_on import TrainedOn
from ...errors import UsageError
from .settings import TextSettings

logger = logging.getLogger(__name__)

# A file, or a split that `datasets` has loaded.
Source = Any

_TEXT_SUFFIXES = ("", ".txt", ".tokens", ".raw", ".text")
_TABLE_SUFFIXES = (".parquet", ".jsonl", ".ndjson")
_MARKUP_SUFFIXES = {".csv", ".tsv", ".json", ".arrow", ".ipynb", ".xml", ".html", ".htm", ".xhtml", ".sgm", ".sgml"}
_MARKUP_SUFFIXES |= {".tmx", ".xlf", ".xliff", ".sdlxliff", ".tei", ".conllu", ".po", ".srt", ".vtt", ".yaml", ".yml"}
_MARKUP_START = re.compile(r'\s*(<\?xml|<!doctype|<(html|tmx|xliff|srcset|refset)\b|(\[\s*)?\{\s*"[^"]+"\s*:)', re.I)
# Mostly prose, so it is read, with a warning.
_LIGHT_MARKUP_SUFFIXES = (".md", ".markdown", ".rst", ".tex")
_TAG = re.compile(r'</(?!s>)\w+>|<\w+ [\w:-]+="')
_TEXT_COLUMNS = ("text", "sentence")

_HELD_OUT_SHARE = 0.05


def find_sources(settings: TextSettings, splits: tuple[str, ...] = SPLITS) -> dict[str, list[Source]]:
    """The sources of each of `splits` that the text has. What names no split is the first of them."""
    config = settings.dataset_config_name
    root = locate(settings.dataset_name, config) if settings.dataset_name else {}
    folder = root if isinstance(root, Path) and root.is_dir() else None
    found = {
        split: [path for name in names for path in _named_files(name, split, folder)]
        for split in SPLITS
        if (names := getattr(settings, f"{split}_file"))
    }
    loaded = {} if isinstance(root, Path) else loaded_splits(root, splits)
    for split in (split for split in splits if split not in found):
        if folder:
            taken = {path.resolve() for paths in found.values() for path in paths}
            files = [path for path in corpus_files(folder, config) if path.resolve() not in taken]
            found[split] = _choose_files(files, folder, split, takes_unnamed=split == splits[0])
        elif isinstance(root, Path):
            found[split] = [root] if split == splits[0] else []
        else:
            found[split] = [root[loaded[split]]] if split in loaded else []
    if not found[splits[0]]:
        where = f" in {settings.dataset_name}" if settings.dataset_name else ""
        raise UsageError(f"Found no {splits[0]} text{where}. Name it with --{splits[0]}_file.")
    if settings.text_column and all(_is_plain(source) for split in splits for source in found[split]):
        raise UsageError(f"--text_column is for Parquet and JSON Lines, and {found[splits[0]][0]} is plain text.")
    return {split: found[split] for split in splits if found[split]}


def read_source(source: Source, settings: TextSettings) -> Iterator[str]:
    if _is_plain(source):
        _check_for_markup(source)
        yield from read_lines(source)
        return
    name = source if isinstance(source, Path) else "The data set"
    first_key = None
    blank = 0
    for number, row in _rows(source):
        if not isinstance(row, dict):
            raise UsageError(f"{name}, row {number}: expected an object with a key for the text.")
        key = _text_column(list(row), settings.text_column, f"{name}, row {number}")
        first_key = first_key or key
        text = row[key]
        if key.lower() != first_key.lower():
            raise UsageError(f"{name}, row {number}: its text is under {key}, but the first row's under {first_key}.")
        if not isinstance(text, str | None):
            raise UsageError(f"{name}, row {number}: holds {type(text).__name__}, not text.")
        # On the Hub, WikiText's rows keep their line feeds, but for the blank ones.
        for line in (text or "").removesuffix("\n").split("\n"):
            if len(line) > MAX_LINE_BYTES:
                raise too_long(f"{name}, row {number}")
            if (blank := 0 if line.strip() else blank + 1) > MAX_BLANK_LINES:
                raise UsageError(f"{name}, row {number}: over the limit of {MAX_BLANK_LINES:,} blank lines in a row.")
            yield line


def _check_for_markup(path: Path) -> None:
    start = first_text(path)
    if extension(path) in _MARKUP_SUFFIXES or _MARKUP_START.match(start):
        raise UsageError(f"{path}: its markup would be read as words. Save its text as .txt, .jsonl or .parquet.")
    if extension(path) in _LIGHT_MARKUP_SUFFIXES or _TAG.search(start):
        logger.warning("%s seems to have markup, which is read as words.", path)


def _rows(source: Source) -> Iterator[tuple[int, Any]]:
    if not isinstance(source, Path):
        return enumerate(source, 1)
    return read_parquet_rows(source) if extension(source) == ".parquet" else read_json_lines(source)


def _text_column(names: list[str], wanted: str | None, place: str) -> str:
    options = [wanted.lower()] if wanted else _TEXT_COLUMNS
    matches = [name for option in options for name in names if name.lower() == option]
    if not matches and (wanted or len(names) != 1):
        raise UsageError(f"{place}: the columns are {', '.join(names)}. Choose the text with --text_column.")
    return (matches or names)[0]


def _is_plain(source: Source) -> bool:
    return isinstance(source, Path) and extension(source) not in _TABLE_SUFFIXES


def _named_files(name: str, split: str, folder: Path | None) -> list[Path]:
    if not (files := named_files(name, folder)):
        raise UsageError(f"--{split}_file: there is no file {name}.")
    return [file for path in files for file in (_archive_files(path, split) if is_archive(path) else [path])]


def _archive_files(archive: Path, split: str) -> list[Path]:
    folder = extract(archive)
    files = corpus_files(folder, None)
    if not (chosen := files if len(files) == 1 else _choose_files(files, folder, split, takes_unnamed=True)):
        raise UsageError(f"{archive} has no {split} text. Unpack it, and name its files with --{split}_file.")
    warn_unused((path.name for path in files if path not in chosen), f"it is not the {split} text of {archive.name}")
    return chosen


def _choose_files(files: list[Path], folder: Path, split: str, takes_unnamed: bool) -> list[Path]:
    files = [
        path for path in files if Path(uncompressed_name(path)).stem.lower() not in ("readme", "license", "licence")
    ]
    splits = {path: split_of(path.relative_to(folder).as_posix()) for path in files}
    chosen = [path for path in files if splits[path] == split and extension(path) not in (".json", ".md", ".py")]
    if (takes_unnamed and not any(splits.values())) or (split == "train" and not chosen):
        chosen = [path for path in files if not splits[path] and extension(path) in (*_TEXT_SUFFIXES, *_TABLE_SUFFIXES)]
        if not chosen:  # Reading it says what it is.
            chosen = [path for path in files if unreadable_by_name(path) or extension(path) in _MARKUP_SUFFIXES][:1]
    elif split == "train":
        unnamed = (path for path in files if not splits[path] and extension(path) in (".txt", *_TABLE_SUFFIXES))
        warn_unused((path.relative_to(folder) for path in unnamed), "the name gives no split")
    # A download may lie beside the text that came out of it.
    chosen = [path for path in chosen if not is_archive(path)] or chosen
    require_one_set([path.relative_to(folder).as_posix() for path in chosen], folder, split)
    return chosen


@dataclass(frozen=True)
class Text:
    """`fingerprint` stands for all that was read, before any of it was held out or cut."""

    lines: dict[str, list[str]]
    held_out: dict[str, list[str]]  # As they were drawn.
    fingerprint: str


def load_text(settings: TextSettings, learned: TrainedOn | None = None) -> Text:
    """A missing set is held out from the end of the training text, in one piece: context matters to the model.

    It loses the lines that the model has `learned` already.
    """
    lines = {split: _read(sources, settings) for split, sources in find_sources(settings).items()}
    content = fingerprint({split: fingerprint(*part) for split, part in lines.items()})
    train = lines["train"]
    held_out = {}
    default = max(round(_HELD_OUT_SHARE * len(train)), 1)
    for split in ("test", "validation"):
        size = default if (given := getattr(settings, f"{split}_size")) is None else given
        if split in lines and given is not None:
            logger.warning("%s_size is not used, since the text has a %s set.", split, split)
        elif split not in lines and size:
            held_out[split] = train[-size:]
            del train[-size:]
            if not (_has_words(train) and _has_words(held_out[split])):
                raise UsageError(
                    f"The text has too few lines to hold out {size} for {split}. "
                    f"Break it into more, as `fold -s` does, name a --{split}_file, or set --{split}_size (0 for none)."
                )
            if _has_words(new := [*compress(held_out[split], ~(learned or TrainedOn()).holds(held_out[split]))]):
                lines[split] = new
            else:
                logger.warning(
                    "There is no %s set: the model was trained on those lines. Name a --%s_file.", split, split
                )
    return Text({split: _cut(lines[split], split, settings) for split in SPLITS if split in lines}, held_out, content)


def load_split(settings: TextSettings, split: str) -> list[str]:
    """Load one split of a text, which need have no other."""
    return _cut(_read(find_sources(settings, (split,))[split], settings), split, settings)


def _read(sources: list[Source], settings: TextSettings) -> list[str]:
    lines = list(chain.from_iterable(read_source(source, settings) for source in sources))
    if not _has_words(lines):
        name = sources[0] if isinstance(sources[0], Path) else f"A split of {settings.dataset_name}"
        raise UsageError(f"{name} has no words.")
    return lines


def _has_words(lines: list[str]) -> bool:
    return any(line.strip() for line in lines)


def _cut(lines: list[str], split: str, settings: TextSettings) -> list[str]:
    return lines[: getattr(settings, LIMITS[split])]
