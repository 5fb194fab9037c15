"""Work out from their names which files make up each split."""

import logging
import re
from collections import defaultdict
from glob import escape, glob
from pathlib import Path

from ...corpora.locate import locate
from ...corpora.splits import SPLITS, corpus_files, set_name, split_of
from ...errors import UsageError
from ..settings import CorpusSettings
from .languages import base_language, is_variant, match_language
from .parts import TABLE_READERS, AlignedFiles, LoadedSplit, PairFile, Part, extension

logger = logging.getLogger(__name__)

_IWSLT14_TEST = ("ted.dev2010", "tedx.dev2012", "ted.tst2010", "ted.tst2011", "ted.tst2012")
_SIDE_NAME = re.compile(
    r"(?P<stem>.*?)(^|[._])(?P<code>[a-z]{2,3}([-_]\w{2,4})?|src|source|tgt|trg|target)(\.txt|\.xml|\.sgm)?(\.gz)?",
    re.IGNORECASE,
)


def find_parts(settings: CorpusSettings, splits: tuple[str, ...]) -> dict[str, list[Part]]:
    """The parts of each of `splits` that the corpus has. A file flag replaces whatever else its split would have."""
    root = None
    if settings.dataset_name:
        pairs = _pair_names(settings.languages)
        root = locate(settings.dataset_name, settings.dataset_config_name, lambda name: pairs[0] in name.lower())
    folder = root if isinstance(root, Path) and root.is_dir() else None
    named = {
        split: [part for name in names for part in _named_parts(name, split, folder, settings)]
        for split in SPLITS
        if (names := getattr(settings, f"{split}_file"))
    }
    wanted = [split for split in splits if split not in named]
    if folder:
        found = _folder_parts(folder, settings, wanted, [part for parts in named.values() for part in parts])
    elif isinstance(root, Path):
        found = {splits[0]: _named_parts(str(root), splits[0], None, settings)}
    else:
        found = _loaded_parts(root or {}, settings)
    return {split: parts for split in splits if (parts := named.get(split) or found.get(split))}


def _pair_names(languages: tuple[str, str]) -> list[str]:
    source, target = map(base_language, languages)
    return [f"{source}-{target}", f"{target}-{source}", source + target, target + source]


def _loaded_parts(loaded: dict, settings: CorpusSettings) -> dict[str, list[Part]]:
    found: dict[str, list[Part]] = {}
    for name in sorted(loaded, key=lambda name: name not in SPLITS):
        if (split := split_of(name) or ("train" if len(loaded) == 1 else None)) and split not in found:
            found[split] = [LoadedSplit(f"{settings.dataset_name} ({name})", loaded[name])]
    return found


def _named_parts(name: str, split: str, folder: Path | None, settings: CorpusSettings) -> list[Part]:
    """What a file flag names: a file of pairs, one side of parallel text, both sides' prefix, or a pattern."""
    patterns = [name, f"{escape(str(folder))}/**/{name}"] if folder else [name]
    for pattern in [escape(name), *patterns, *(f"{pattern}[._-]*" for pattern in patterns)]:
        files = [path for path in map(Path, sorted(glob(pattern, recursive=True))) if path.is_file()]  # noqa: PTH207
        if not files:
            continue
        beside = {sibling for path in files for sibling in path.parent.iterdir() if sibling.is_file()}
        aligned, lone = _align_files(sorted(beside), settings)
        parts: list[Part] = [part for part in aligned if {part.source, part.target} & {*files}]
        parts += [PairFile(path) for path in files if extension(path) in TABLE_READERS]
        if not parts and files[0] in lone:
            raise _lacks_other_side(files[0], settings)
        return parts or [PairFile(files[0])]
    raise UsageError(f"--{split}_file: there is no file {name}.")


def _align_files(files: list[Path], settings: CorpusSettings) -> tuple[list[AlignedFiles], list[Path]]:
    """The files that pair up by name, and those in one of the two languages that do not."""
    groups: dict[tuple[Path, str, bool], dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in files:
        if extension(path) not in TABLE_READERS and (name := _SIDE_NAME.fullmatch(path.name)):
            stem = re.sub(r"-(src|ref)$", "", name["stem"].lower())
            groups[path.parent, stem, extension(path) == ".sgm"][name["code"]].append(path)
    aligned, lone = [], []
    for (parent, stem, _), by_code in groups.items():
        sides = []
        for language, roles in zip(settings.languages, (("src", "source"), ("tgt", "trg", "target")), strict=True):
            codes = match_language(language, by_code, parent / stem) or [code for code in roles if code in by_code]
            # WMT has each language both as -src and as -ref.
            paths = (
                sorted(by_code[codes[0]], key=lambda path: ("-src" in path.name) != ("src" in roles)) if codes else []
            )
            if len({re.sub("-(src|ref)", "", path.name) for path in paths}) > 1:
                raise UsageError(f"{' and '.join(map(str, paths))} are both {language!r}. Keep one in that folder.")
            sides += paths[:1]
        if len(set(sides)) == 2:
            aligned.append(AlignedFiles(*sides))
        elif len(by_code) == 1:
            lone += sides
    return aligned, lone


def _leading_name(path: Path) -> str:
    return re.split(r"[-.]", path.name.lstrip("-."))[0]


def _folder_parts(
    folder: Path, settings: CorpusSettings, wanted: list[str], taken: list[Part]
) -> dict[str, list[Part]]:
    files = corpus_files(folder, settings.dataset_config_name)
    aligned, lone = _align_files(files, settings)
    candidates: dict[Part, Path] = {part: part.source for part in aligned}
    candidates |= {PairFile(path): path for path in files if extension(path) in TABLE_READERS}
    by_split: dict[str | None, dict[Part, str]] = defaultdict(dict)
    for part, path in candidates.items():
        name = path.relative_to(folder).as_posix()
        split = split_of(name)
        if part not in taken and (split or extension(path) != ".json"):  # Such a .json is most likely metadata.
            by_split[split][part] = name

    if settings.standard_split:
        documents = by_split.pop("validation", {}) | by_split.pop("test", {})
        by_split["test"] = {
            part: name for key in _IWSLT14_TEST for part, name in documents.items() if key in name.lower()
        }
        if "test" in wanted and not by_split["test"]:
            raise UsageError(f"standard_split needs IWSLT14's dev and tst XML files, and {folder} has none.")
    if wanted and not by_split[wanted[0]] and (wanted[0] == "train" or not by_split["train"]):
        by_split[wanted[0]] = by_split.pop(None, {})
    for path in lone:
        split = split_of(str(path.relative_to(folder)))
        if split in wanted and not by_split[split]:
            raise _lacks_other_side(path, settings)
    if not candidates:
        listed = ", ".join(path.name for path in files[:12]) or "nothing"
        source, target = settings.languages
        raise UsageError(f"Found no {source}-{target} pairs in {folder}, such as train.{source}. It holds: {listed}.")
    if by_split[None]:
        logger.warning("Not used, since the name gives no split: %s.", ", ".join(by_split[None].values()))
    return {split: _choose(split, by_split[split], folder, settings) for split in wanted}


def _choose(split: str, names: dict[Part, str], folder: Path, settings: CorpusSettings) -> list[Part]:
    """Shards and IWSLT's documents are joined. Anything else that competes for a split is the user's to settle."""
    for pair in _pair_names(settings.languages):
        if named_for_pair := {
            part: name for part, name in names.items() if pair in Path(name).parent.as_posix().lower()
        }:
            names = named_for_pair
            break
    # WMT's SGM may lie beside the plain text that was made from it.
    sgm = {part for part, name in names.items() if extension(Path(name)) == ".sgm"}
    plain_sets = {_leading_name(Path(name)) for part, name in names.items() if part not in sgm}
    names = {
        part: name for part, name in names.items() if part not in sgm or _leading_name(Path(name)) not in plain_sets
    }
    are_documents = all(extension(Path(name)) == ".xml" for name in names.values())
    if not are_documents and len({*map(set_name, names.values())}) > 1:
        raise UsageError(
            f"{folder} has several candidates for the {split} set: {', '.join(list(names.values())[:12])}. "
            f"Choose one or more with --{split}_file."
        )
    return list(names)


def _lacks_other_side(path: Path, settings: CorpusSettings) -> UsageError:
    name = _SIDE_NAME.fullmatch(path.name)
    assert name is not None
    source, target = settings.languages
    other = target if is_variant(name["code"], source) or name["code"] in ("src", "source") else source
    missing = path.with_name(path.name[: name.start("code")] + other + path.name[name.end("code") :])
    return UsageError(f"{missing} is missing: {path.name} has no {other!r} side.")
