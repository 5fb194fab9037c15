"""Gather what is compared, from runs and from files, and score it."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..corpora.formats.readers import read_texts
from ..decoding.loops import words
from ..errors import UsageError
from ..models.profile import TextProfile
from ..scoring.faults import FAULTS
from ..scoring.metrics import RESAMPLES, SEED, Scorer, without_blanks
from ..storage.manifest import REFERENCES_FILE, SOURCES_FILE, TRANSLATIONS_FILE

METRICS = {"bleu": "BLEU", "chrf": "chrF"}
_LENGTH_EDGES = (10, 20, 30, 40, 60)


@dataclass(frozen=True)
class Texts:
    """Line for line. The first of the `translations` is the baseline, and `profile` is the first run's."""

    translations: dict[str, list[str]]
    references: list[list[str]]
    sources: list[str] | None
    profile: TextProfile
    files: list[Path]

    def references_of(self, row: int) -> list[str]:
        """Return the distinct references of one sentence."""
        return [*dict.fromkeys(reference[row] for reference in self.references)]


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
    texts = iter(read_texts(files))
    profiles = [*map(TextProfile.load, runs)] or [TextProfile()]
    if len({bool(profile.lowercase) for profile in profiles}) > 1:
        profiles[0] = replace(profiles[0], bleu_lowercase=True)  # Case would count against those that have none.
    named = {name: next(texts) for name in _names(systems)}
    whole_references = without_blanks([next(texts) for _ in references])
    return Texts(named, whole_references, next(texts, None), profiles[0], files)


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
    """Name each path by as much of its end as tells it from the others."""
    parts = [Path(os.path.abspath(path)).parts[1:] for path in paths]  # noqa: PTH100 (A link keeps its own name.)
    depth = next(n for n in range(1, max(map(len, parts)) + 2) if len({one[-n:] for one in parts}) == len({*parts}))
    names = [os.fsencode("/".join(one[-depth:])).decode(errors="replace") for one in parts]
    return [f"{name} ({index + 1})" if names.count(name) > 1 else name for index, name in enumerate(names)]


@dataclass(frozen=True)
class Analysis:
    """Each dictionary is by system, then by metric or by fault."""

    scores: dict[str, dict[str, Any]]
    signatures: dict[str, str]
    length_groups: dict[str, list[int]]
    scores_by_length: dict[str, dict[str, list[float]]]
    sentence_chrf: dict[str, list[float]]
    faulty_rows: dict[str, dict[str, list[int] | None]]


def analyse(texts: Texts, scorer: Scorer) -> Analysis:
    names = [*texts.translations]
    groups = _length_groups(texts.sources or texts.references[0])
    scores: dict[str, dict[str, Any]] = {name: {} for name in names}
    by_length: dict[str, dict[str, list[float]]] = {name: {} for name in names}
    signatures = {"bleu_kind": scorer.kind}
    counts = {key: scorer.counts(key, [*texts.translations.values()], texts.references) for key in METRICS}
    for key, systems in counts.items():
        results = [system.resampled() for system in systems]
        signatures[f"{key}_signature"] = systems[0].signature.replace("|", f"|bs:{RESAMPLES}|seed:{SEED}|", 1)
        for name, system, result in zip(names, systems, results, strict=True):
            p_value = None if name == names[0] else result.p_value(results[0])
            scores[name] |= {key: result.score, f"{key}_interval": result.interval, f"{key}_p_value": p_value}
            by_length[name][key] = [system.score(rows) for rows in groups.values()]
    lines = range(len(texts.references[0]))
    sentence_chrf = {
        name: [system.score([row]) for row in lines] for name, system in zip(names, counts["chrf"], strict=True)
    }
    faulty_rows = {name: {fault: _faulty_rows(texts, name, fault) for fault in FAULTS} for name in names}
    return Analysis(scores, signatures, groups, by_length, sentence_chrf, faulty_rows)


def _length_groups(sentences: list[str]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for row, sentence in enumerate(sentences):
        groups[bisect_left(_LENGTH_EDGES, len(words(sentence)))].append(row)
    labels = [f"{low + 1}–{high}" for low, high in zip((0, *_LENGTH_EDGES), _LENGTH_EDGES, strict=False)]
    return {[*labels, f"Over {_LENGTH_EDGES[-1]}"][group]: groups[group] for group in sorted(groups)}


def _faulty_rows(texts: Texts, name: str, key: str) -> list[int] | None:
    fault = FAULTS[key]
    system = texts.translations[name]
    if fault.needs_source and texts.sources is None:
        return None
    sources = texts.sources or [""] * len(system)
    return [row for row, text in enumerate(system) if fault.is_in(text, texts.references_of(row), sources[row])]
