"""Pair up, by their names, the files that each hold one language."""

import re
from collections import defaultdict
from pathlib import Path

from ..data.archives import is_archive
from ..data.file_kinds import extension, uncompressed_name
from ..data.languages import is_variant, match_language
from ..errors import UsageError
from .formats.readers import AlignedFiles, holds_pairs
from .settings import CorpusSettings

SIDE_ENDING = r"(?P<code>[a-z]{2,3}([-_]\w{2,4})?|src|source|tgt|trg|target)(\.txt|\.xml|\.sgm)?"
_SIDE_NAME = re.compile(rf"(?P<stem>.*?)(^|[._]){SIDE_ENDING}", re.IGNORECASE)
# What a file's name may end in, in the place of its language.
_SOURCE_ROLES = ("src", "source")
_TARGET_ROLES = ("tgt", "trg", "target")


def align_files(files: list[Path], settings: CorpusSettings) -> tuple[list[AlignedFiles], list[Path]]:
    """Return the files that pair up by name, and the files in one of the two languages that do not."""
    groups: dict[tuple[Path, str, bool], dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in files:
        name = _SIDE_NAME.fullmatch(uncompressed_name(path))
        if not name or holds_pairs(path):
            continue
        if is_archive(path) and not name["code"].isalpha():  # de-en.zip is a corpus, and no kind of German.
            continue
        stem = re.sub(r"-(src|ref)$", "", name["stem"].lower())
        is_sgm = extension(path) == ".sgm"
        groups[path.parent, stem, is_sgm][name["code"]].append(path)
    aligned = []
    lone = []
    for (parent, stem, _), by_code in groups.items():
        sides = []
        for language, roles in zip(settings.languages, (_SOURCE_ROLES, _TARGET_ROLES), strict=True):
            codes = match_language(language, by_code, parent / stem) or [code for code in roles if code in by_code]
            if not codes:
                continue
            # WMT has each language both as -src and as -ref. The file that suits this side goes first.
            is_source = roles == _SOURCE_ROLES
            paths = sorted(by_code[codes[0]], key=lambda path: ("-src" in path.name) != is_source)
            if len({re.sub("-(src|ref)", "", path.name) for path in paths}) > 1:
                raise UsageError(f"{' and '.join(map(str, paths))} are both {language!r}. Keep one in that folder.")
            sides.append(paths[0])
        if len(set(sides)) == 2:
            aligned.append(AlignedFiles(*sides))
        elif len(by_code) == 1:
            lone += sides
    return aligned, lone


def lacks_other_side(path: Path, settings: CorpusSettings) -> UsageError:
    """Return the error for one side of parallel text whose other side is missing."""
    name = _SIDE_NAME.fullmatch(uncompressed_name(path))
    assert name is not None
    source, target = settings.languages
    other = target if is_variant(name["code"], source) or name["code"] in _SOURCE_ROLES else source
    missing = path.with_name(path.name[: name.start("code")] + other + path.name[name.end("code") :])
    return UsageError(f"{missing} is missing: {path.name} has no {other!r} side.")
