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


def align_files(files: list[Path], settings: CorpusSettings) -> tuple[list[AlignedFiles], list[Path]]:
    """The files that pair up by name, and those in one of the two languages that do not."""
    groups: dict[tuple[Path, str, bool], dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in files:
        if (name := _SIDE_NAME.fullmatch(uncompressed_name(path))) and not holds_pairs(path):
            if is_archive(path) and not name["code"].isalpha():  # de-en.zip is a corpus, and no kind of German.
                continue
            stem = re.sub(r"-(src|ref)$", "", name["stem"].lower())
            groups[path.parent, stem, extension(path) == ".sgm"][name["code"]].append(path)
    aligned = []
    lone = []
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


def lacks_other_side(path: Path, settings: CorpusSettings) -> UsageError:
    name = _SIDE_NAME.fullmatch(uncompressed_name(path))
    assert name is not None
    source, target = settings.languages
    other = target if is_variant(name["code"], source) or name["code"] in ("src", "source") else source
    missing = path.with_name(path.name[: name.start("code")] + other + path.name[name.end("code") :])
    return UsageError(f"{missing} is missing: {path.name} has no {other!r} side.")
