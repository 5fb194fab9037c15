"""The figures of a comparison."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ...translation.bootstrap import RESAMPLES, SEED, resample
from ...translation.faults import FAULTS, words
from ...translation.scoring import Scorer
from .systems import Texts

METRICS = {"bleu": "BLEU", "chrf": "chrF"}
_LENGTH_EDGES = (10, 20, 30, 40, 60)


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
    names, groups = [*texts.translations], _length_groups(texts.sources or texts.references[0])
    scores: dict[str, dict[str, Any]] = {name: {} for name in names}
    by_length: dict[str, dict[str, list[float]]] = {name: {} for name in names}
    signatures = {"bleu_kind": scorer.kind}
    for key in METRICS:
        metric, systems, references = scorer.sacre_metric(key), [*texts.translations.values()], texts.references
        if key == "bleu":
            systems, references = [*map(scorer.for_bleu, systems)], [*map(scorer.for_bleu, references)]
        results = resample(metric, systems, references)
        signatures[f"{key}_signature"] = str(metric.get_signature()).replace("|", f"|bs:{RESAMPLES}|seed:{SEED}|", 1)
        for name, system, result in zip(names, systems, results, strict=True):
            p_value = None if name == names[0] else result.p_value(results[0])
            scores[name] |= {key: result.score, f"{key}_interval": result.interval, f"{key}_p_value": p_value}
            by_length[name][key] = [
                metric.corpus_score(_rows(system, rows), [_rows(one, rows) for one in references]).score
                for rows in groups.values()
            ]
    chrf = scorer.sacre_metric("chrf")
    sentence_chrf = {
        name: [chrf.sentence_score(text, texts.references_of(row)).score for row, text in enumerate(system)]
        for name, system in texts.translations.items()
    }
    faulty_rows = {name: {fault: _faulty_rows(texts, name, fault) for fault in FAULTS} for name in names}
    return Analysis(scores, signatures, groups, by_length, sentence_chrf, faulty_rows)


def _rows(lines: list[str], rows: list[int]) -> list[str]:
    return [lines[row] for row in rows]


def _length_groups(sentences: list[str]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for row, sentence in enumerate(sentences):
        groups[bisect_left(_LENGTH_EDGES, len(words(sentence)))].append(row)
    labels = [f"{low + 1}–{high}" for low, high in zip((0, *_LENGTH_EDGES), _LENGTH_EDGES, strict=False)]
    return {[*labels, f"Over {_LENGTH_EDGES[-1]}"][group]: groups[group] for group in sorted(groups)}


def _faulty_rows(texts: Texts, name: str, key: str) -> list[int] | None:
    fault, system = FAULTS[key], texts.translations[name]
    if fault.needs_source and texts.sources is None:
        return None
    sources = texts.sources or [""] * len(system)
    return [row for row, text in enumerate(system) if fault.is_in(text, texts.references_of(row), sources[row])]
