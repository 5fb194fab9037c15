"""Work out from their names which files make up each split."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import TypeAlias

from datasets import DatasetDict

from ..data.archives import extract, is_archive
from ..data.file_kinds import extension, uncompressed_name, unreadable_by_name
from ..data.languages import base_language, standard_language
from ..data.locate import locate
from ..data.splits import (
    MOST_LISTED,
    corpus_files,
    loaded_splits,
    named_files,
    require_one_set,
    set_name,
    split_of,
    warn_unused,
    without_copies,
)
from ..errors import UsageError
from .formats.gettext import catalogues_in
from .formats.readers import (
    XLIFF_SUFFIXES,
    AlignedFiles,
    Catalogues,
    LoadedSplit,
    PairFile,
    Part,
    holds_pairs,
    is_last_resort,
)
from .formats.tatoeba import is_anki_list
from .settings import CorpusSettings
from .sides import SIDE_ENDING, align_files, lacks_other_side

logger = logging.getLogger(__name__)

# The documents of IWSLT14's standard test set. For de-en, they have 6,750 pairs.
_IWSLT14_TEST = ("ted.dev2010", "tedx.dev2012", "ted.tst2010", "ted.tst2011", "ted.tst2012")
_NOTES = re.compile("readme|licen[cs]e", re.IGNORECASE)

# What `dataset_name` names: a folder, a file or a loaded data set. None if it is unset.
Root: TypeAlias = Path | DatasetDict | None


def locate_corpus(settings: CorpusSettings) -> Root:
    """Return the folder, file or loaded data set that `dataset_name` names, or None if it is unset."""
    if not settings.dataset_name:
        return None
    return locate(settings.dataset_name, settings.dataset_config_name, _hyphenated_names(settings.languages))


def complete_parts(
    settings: CorpusSettings, splits: tuple[str, ...], root: Root, named: dict[str, list[Part]], taken: list[Part]
) -> dict[str, list[Part]]:
    """Return the parts of each of `splits` that the corpus has. `named` parts replace their split's own."""
    wanted = [split for split in splits if split not in named]
    if isinstance(root, Path) and root.is_dir():
        taken = taken + [part for parts in named.values() for part in parts]
        found = _folder_parts(root, settings, wanted, taken, is_only_set=len(splits) == 1)
    elif isinstance(root, Path):
        found = {splits[0]: named_parts(str(root), splits[0], None, settings, "dataset_name")}
    else:
        loaded = root or {}
        found = {}
        for split, name in loaded_splits(loaded, splits).items():
            found[split] = [LoadedSplit(f"{settings.dataset_name} ({name})", loaded[name])]
    complete = {}
    for split in splits:
        parts = named.get(split) or found.get(split)
        if parts:
            complete[split] = parts
    return complete


def _hyphenated_names(languages: tuple[str, str]) -> list[str]:
    """Return the pair's name in its own direction and then in the other, as in de-en and en-de."""
    source, target = map(base_language, languages)
    return [f"{source}-{target}", f"{target}-{source}"]


def _pair_names(languages: tuple[str, str]) -> list[str]:
    """Return every way to name the pair, as in de-en, en-de, deen and ende."""
    source, target = map(base_language, languages)
    return [*_hyphenated_names(languages), source + target, target + source]


def _sides_of(aligned: list[AlignedFiles]) -> set[Path]:
    return {path for part in aligned for path in (part.source, part.target)}


def _split_within(folder: Path, path: Path) -> str | None:
    """Return the split that a file's path gives, counting only the part of it inside `folder`."""
    return split_of(str(path.relative_to(folder)))


def joined_parts(found: list[tuple[str, list[Part]]]) -> list[Part]:
    """Join the parts that several names stand for.

    A part that two names reach, as both its sides do, is read once. A name that the user repeats is read again.
    """
    first_names: dict[Part, str] = {}
    joined = []
    for name, parts in found:
        for part in parts:
            first_name = first_names.setdefault(part, name)
            if first_name == name:
                joined.append(part)
    return joined


def named_parts(name: str, split: str, root: Root, settings: CorpusSettings, flag: str) -> list[Part]:
    """Return the parts that one value of a file flag names.

    It may be a file of pairs, one side of parallel text, the two sides' prefix, an archive, or a pattern.
    """
    folder = root if isinstance(root, Path) and root.is_dir() else None
    matched = named_files(name, folder)
    is_prefix = not matched
    if is_prefix:
        matched = _without_neighbours(named_files(name, folder, "[._-]*"), Path(name).name, settings)
    if not matched:
        raise UsageError(f"--{flag}: there is no file {name}.")
    files = without_copies(matched)
    parents = {path.parent for path in files}
    beside = {sibling for parent in parents for sibling in parent.iterdir() if sibling.is_file()}
    named = set(files)
    aligned, lone = align_files(without_copies(sorted(beside), preferred=named), settings)
    parts: list[Part] = [part for part in aligned if part.source in named or part.target in named]
    sides = _sides_of(aligned)
    rest = [path for path in files if path not in sides]
    tables = dict.fromkeys(filter(holds_pairs, rest))
    for path in tables:
        parts += _archive_parts(path, split, settings, flag) if is_archive(path) else [PairFile(path)]
    if parts:
        unused = [path for path in rest if path not in tables and (not is_prefix or path in lone)]
        last_resorts = [path for path in unused if is_last_resort(path)]
        warn_unused(last_resorts, "a workbook or a termbase beside other files must be named by itself")
        unused = [path for path in unused if path not in last_resorts]
        warn_unused(unused, f"it is neither a table nor one of two sides in {' and '.join(settings.languages)}")
    else:
        for path in rest:
            if is_archive(path) and (path not in lone or len(corpus_files(extract(path), None)) > 1):
                parts += _archive_parts(path, split, settings, flag)
            elif path in lone and not _is_table(path, settings):
                raise lacks_other_side(path, settings)
            else:
                parts.append(PairFile(path))
    warn_unused(sorted(set(matched) - named), "the same name is there with less compression")
    return parts


def _without_neighbours(files: list[Path], prefix: str, settings: CorpusSettings) -> list[Path]:
    """Of the files that begin with a prefix, return the ones that it is meant to name.

    `train` names train.de with train.en, or train.tsv, and then not train_old.de as well.
    """
    side_name = re.compile(rf"{re.escape(prefix)}[._]{SIDE_ENDING}", re.IGNORECASE)
    own = [path for path in files if side_name.fullmatch(uncompressed_name(path))]
    aligned, _ = align_files(without_copies(own), settings)
    tables = [path for path in files if Path(uncompressed_name(path)).stem == prefix and holds_pairs(path)]
    if aligned:
        return own
    return tables or files


def _is_table(path: Path, settings: CorpusSettings) -> bool:
    """Return whether a file that has no other side holds pairs. It does if the user gave its columns."""
    return (
        holds_pairs(path)
        or is_anki_list(path, settings.languages)
        or bool(settings.source_column and settings.target_column)
    )


def _archive_parts(archive: Path, split: str, settings: CorpusSettings, flag: str) -> list[Part]:
    folder = extract(archive)
    files = corpus_files(folder, None)
    if len(files) == 1 and not is_archive(files[0]):
        return named_parts(str(files[0]), split, None, settings, flag)
    parts = _folder_parts(folder, settings, [split], [])[split]
    if not parts:
        raise UsageError(f"{archive} has no {split} set. Unpack it, and name its files with --{flag}.")
    others = {_split_within(folder, path) for path in files} - {split, None}
    if others:
        warn_unused(sorted(f"its {other} set" for other in others), f"{archive.name} is named as --{flag}")
    return parts


def _leading_name(path: Path) -> str:
    return re.split(r"[-.]", path.name.lstrip("-."))[0]


def _may_be_trained_on(path: Path, folder: Path) -> bool:
    """Return whether a file may be training data. A .json whose name gives no split is most likely metadata."""
    split = _split_within(folder, path)
    return split == "train" or (split is None and extension(path) != ".json")


def _are_catalogues(names: Collection[str]) -> bool:
    """Return whether these are several gettext catalogues, and not the shards of one."""
    return len({set_name(name) for name in names}) > 1 and all(extension(Path(name)) == ".po" for name in names)


def _folder_parts(
    folder: Path, settings: CorpusSettings, wanted: list[str], taken: list[Part], is_only_set: bool = True
) -> dict[str, list[Part]]:
    """Return the parts of each `wanted` split in a folder, leaving out those that are already `taken`."""
    files = corpus_files(folder, settings.dataset_config_name)
    aligned, lone = align_files(files, settings)
    candidates: dict[Part, Path] = {part: part.source for part in aligned}
    sides = _sides_of(aligned)
    tables = [path for path in files if holds_pairs(path) or is_anki_list(path, settings.languages)]
    if not (aligned or tables):
        texts = [path for path in files if not unreadable_by_name(path) and not _NOTES.match(path.name)]
        tables = [path for path in texts if _is_table(path, settings)]
    candidates |= {PairFile(path): path for path in tables if path not in sides}
    # Excel keeps a lock beside a workbook that is open.
    last_resorts = [path for path in files if is_last_resort(path) and not path.name.startswith("~$")]
    trainable = [str(path.relative_to(folder)) for path in candidates.values() if _may_be_trained_on(path, folder)]
    if not candidates or ("train" in wanted and not trainable):
        candidates |= {PairFile(path): path for path in last_resorts}
    is_project = _are_catalogues(trainable) and not any(map(split_of, trainable))
    by_split: dict[str | None, dict[Part, str]] = defaultdict(dict)
    for part, path in candidates.items():
        name = path.relative_to(folder).as_posix()
        split = split_of(name.replace("wmt", "") if extension(path) == ".xml" else name)  # As in wmttest2022.
        if is_project and extension(path) == ".po":  # de/LC_MESSAGES/dev-tools.po is no validation set.
            split = split_of(Path(name).parts[0])
        if part not in taken and (split or extension(path) != ".json"):  # Such a .json is most likely metadata.
            by_split[split][part] = name

    if settings.standard_split:
        documents = by_split.pop("validation", {}) | by_split.pop("test", {})
        by_split["test"] = _iwslt14_test(documents, folder, settings) if "test" in wanted else {}
    # Files whose names give no split serve as the first wanted set, unless they only lie beside a training set.
    if wanted and not by_split[wanted[0]] and (wanted[0] == "train" or not by_split["train"]):
        by_split[wanted[0]] = by_split.pop(None, {})
    for path in lone:
        split = _split_within(folder, path)
        if path not in tables and split in wanted and not by_split[split]:
            if split == "train" or is_only_set:
                raise lacks_other_side(path, settings)
            warn_unused([path], "it has no other side")  # As a shared task's test set, before its references are out.
    for path in last_resorts:
        split = _split_within(folder, path)
        if PairFile(path) not in candidates and split in wanted:
            warn_unused([path], f"a workbook or a termbase beside other files must be named, with --{split}_file")
    for path in files:
        kind = unreadable_by_name(path)
        if not kind or is_last_resort(path):
            continue
        split = _split_within(folder, path)
        is_needed = split in wanted and not by_split[split]
        if not candidates or (is_needed and split == "train"):
            raise UsageError(f"Found no pairs to read in {folder}: {path.name} is {kind}.")
        if is_needed:
            warn_unused([path], f"it is {kind.partition('. ')[0]}")
    if not candidates:
        listed = ", ".join(path.name for path in files[:MOST_LISTED]) or "nothing"
        source, target = settings.languages
        raise UsageError(f"Found no {source}-{target} pairs in {folder}, such as train.{source}. It holds: {listed}.")
    warn_unused(by_split[None].values(), "the name gives no split")
    return {split: _choose(split, by_split[split], folder, settings) for split in wanted}


def _iwslt14_test(documents: dict[Part, str], folder: Path, settings: CorpusSettings) -> dict[Part, str]:
    """Return the documents that make up IWSLT14's standard test set."""
    found = {}
    for key in _IWSLT14_TEST:
        found[key] = {part: name for part, name in documents.items() if key in name.lower()}
    # Most other pairs of languages come without the TEDx document.
    has_tedx = {standard_language(code) for code in settings.languages} == {"de", "en"}
    missing = [key for key in found if not found[key] and (has_tedx or not key.startswith("tedx"))]
    if missing:
        raise UsageError(
            f"standard_split needs IWSLT14's dev and tst XML files in both languages, and {folder} lacks "
            f"{', '.join(missing)}. Scores on the rest would not compare with published ones."
        )
    return {part: name for parts in found.values() for part, name in parts.items()}


def _choose(split: str, names: dict[Part, str], folder: Path, settings: CorpusSettings) -> list[Part]:
    """Return a split's parts for this pair of languages, in their plainest form. IWSLT's documents are joined."""
    for pair in _pair_names(settings.languages):
        named_for_pair = {part: name for part, name in names.items() if pair in Path(name).parent.as_posix().lower()}
        if named_for_pair:
            names = named_for_pair
            break
    # WMT's SGM may lie beside the plain text that was made from it.
    sgm = {part for part, name in names.items() if extension(Path(name)) == ".sgm"}
    plain_sets = {_leading_name(Path(name)) for part, name in names.items() if part not in sgm}
    names = {
        part: name for part, name in names.items() if part not in sgm or _leading_name(Path(name)) not in plain_sets
    }
    names = _plainest(names, settings)
    if _are_catalogues(names.values()):
        paths = catalogues_in(settings.languages, [folder / name for name in names.values()], folder)
        logger.info("Of the %s catalogues in %s, %s are for these languages.", len(names), folder, len(paths))
        return [Catalogues(folder, tuple(paths))]
    are_documents = all(isinstance(part, AlignedFiles) and extension(part.source) == ".xml" for part in names)
    if not are_documents:
        require_one_set(names.values(), folder, split)
    return list(names)


def _plainest(names: dict[Part, str], settings: CorpusSettings) -> dict[Part, str]:
    """Keep the parts in the plainest format, and warn of the others.

    Parallel text and tables go before the XLIFF, XML or download that they may have been made from.
    """

    def rank(part: Part) -> int:
        path = Path(names[part])
        if isinstance(part, AlignedFiles):
            return 0
        may_be_origin = is_archive(path) or extension(path) in (".xml", ".txt", *XLIFF_SUFFIXES)
        if not may_be_origin:
            return 0
        # WMT has a file for each direction. Ours goes first, then the opposite one, then a file that names neither.
        pairs = _hyphenated_names(settings.languages)
        for place, pair in enumerate(pairs, 1):
            if pair in path.name.lower():
                return place
        return len(pairs) + 1

    best = min(map(rank, names), default=0)
    kept = {part: name for part, name in names.items() if rank(part) == best}
    unused = (name for part, name in names.items() if part not in kept)
    first_kept = next(iter(kept.values()), "")
    warn_unused(unused, f"{first_kept} is read for that set")
    return kept
