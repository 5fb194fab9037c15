"""Gather what is compared, from runs and from files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...errors import UsageError
from ...runs.folder import REFERENCES_FILE, SOURCES_FILE, TRANSLATIONS_FILE
from ...translation.aligned_texts import read_aligned
from ...translation.profile import TextProfile


@dataclass(frozen=True)
class Texts:
    """Line for line. The first of the `translations` is the baseline, and `profile` is the first run's."""

    translations: dict[str, list[str]]
    references: list[list[str]]
    sources: list[str] | None
    profile: TextProfile
    files: list[Path]

    def references_of(self, row: int) -> list[str]:
        return [reference[row] for reference in self.references]


def gather(systems: Sequence[Path], references: Sequence[Path], sources: Path | None) -> Texts:
    runs = [system for system in systems if system.is_dir()]
    for run in runs:
        if not (run / TRANSLATIONS_FILE).is_file():
            raise UsageError(f"{run} has no {TRANSLATIONS_FILE}. Translate a test set with it, and name that file.")
    own_sources = _shared(runs, SOURCES_FILE)
    if not (references := references or _shared(runs, REFERENCES_FILE)):
        raise UsageError("Name the references, with --references. Only a run brings its own.")
    translations = [system / TRANSLATIONS_FILE if system in runs else system for system in systems]
    files = [*translations, *references, *([sources] if sources else own_sources)]
    texts = iter(read_aligned(files))
    profiles = [*map(TextProfile.load, runs)] or [TextProfile()]
    if len({bool(profile.lowercase) for profile in profiles}) > 1:
        profiles[0] = replace(profiles[0], bleu_lowercase=True)  # Case would count against those that have none.
    named = {name: next(texts) for name in _names(systems)}
    return Texts(named, [next(texts) for _ in references], next(texts, None), profiles[0], files)


def _shared(runs: list[Path], name: str) -> list[Path]:
    """The runs' file of this name, if any has one. They must all have the same."""
    files = [run / name for run in runs if (run / name).is_file()]
    for file in files[1:]:
        if file.read_bytes() != files[0].read_bytes():
            raise UsageError(
                f"{files[0].parent} and {file.parent} were tested on different sentences: their {name} differ. "
                "Translate one test set with each, and compare those files."
            )
    return files[:1]


def _names(paths: Sequence[Path]) -> list[str]:
    """As much of the end of each path as tells them apart."""
    parts = [Path(os.path.abspath(path)).parts[1:] for path in paths]  # noqa: PTH100 (A link keeps its own name.)
    depth = next(n for n in range(1, max(map(len, parts)) + 2) if len({one[-n:] for one in parts}) == len({*parts}))
    names = [os.fsencode("/".join(one[-depth:])).decode(errors="replace") for one in parts]
    return [f"{name} ({index + 1})" if names.count(name) > 1 else name for index, name in enumerate(names)]
