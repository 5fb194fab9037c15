"""The comparison's page."""

import unicodedata
from collections import Counter
from itertools import pairwise
from typing import Any

from ..decoding.loops import WORD, words
from ..scoring.faults import FAULTS
from ..scoring.metrics import RESAMPLES
from .compare_scores import METRICS, Analysis, Texts
from .page import Examples, Section, Sentence, Table, render_page

_DIFFERING_SHOWN = 30
_FAULTY_SHOWN = 10
_CHARACTERS_SHOWN = 2000


def render(texts: Texts, analysis: Analysis) -> str:
    sections = [section(texts, analysis) for section in (_scores, _by_length, _faults, _differing)]
    return render_page("Translations compared", sections, "comparison")


def score_table(scores: dict[str, dict[str, Any]]) -> list[list[str]]:
    """Return the table of scores, with its header. The command prints it too."""
    rows = [["System", *(title for metric in METRICS.values() for title in (metric, "p"))]]
    for name, own in scores.items():
        rows.append([name])
        for key in METRICS:
            p_value = own[f"{key}_p_value"]
            rows[-1] += [f"{own[key]:.2f} ± {own[f'{key}_interval']:.2f}", "" if p_value is None else f"{p_value:.3f}"]
    return rows


def _scores(texts: Texts, analysis: Analysis) -> Section:
    header, *rows = score_table(analysis.scores)
    signatures = analysis.signatures
    count = len(texts.references)
    note = (
        f"{len(texts.references[0]):,} sentences, with {count} reference{'s' if count > 1 else ''} each. ± is the 95% "
        f"interval, and p is against {rows[0][0]}, by sacreBLEU's paired bootstrap with {RESAMPLES:,} resamples. "
        "Below 0.05, a gap is unlikely to come from the choice of sentences. It may still come from a run's seed."
    )
    small_print = (
        f"BLEU is {signatures['bleu_kind']}: {signatures['bleu_signature']}. chrF: {signatures['chrf_signature']}"
    )
    return Section("Scores", note, [Table(header, rows)], small_print=small_print)


def _by_length(texts: Texts, analysis: Analysis) -> Section:
    header = ["Words", *analysis.length_groups]
    counts = [f"{len(rows):,}" for rows in analysis.length_groups.values()]
    tables = []
    for key, title in METRICS.items():
        rows = [[name, *(f"{score:.1f}" for score in own[key])] for name, own in analysis.scores_by_length.items()]
        tables.append(Table(header, [*rows, ["Sentences", *counts]], title))
    side = "source" if texts.sources else "first reference"
    note = f"By the words in the {side}. In a script without spaces, a character counts as a word."
    return Section("Scores by sentence length", note, tables)


def _faults(texts: Texts, analysis: Analysis) -> Section:
    counts = [
        [name, *("no sources" if rows is None else f"{len(rows):,}" for rows in own.values())]
        for name, own in analysis.faulty_rows.items()
    ]
    table = Table(["System", *(fault.title for fault in FAULTS.values())], counts)
    examples = []
    for key, fault in FAULTS.items():
        found = [own[key] or [] for own in analysis.faulty_rows.values()]
        # Each system's first cases come before any system's later ones.
        rows = [*dict.fromkeys(row for _, row in sorted(case for own in found for case in enumerate(own)))]
        shown = sorted(rows[:_FAULTY_SHOWN])
        summary = f"{fault.title}: {len(shown)} shown of {len(rows):,}"
        examples.append(Examples([_example(texts, analysis, row) for row in shown], summary, fault.rule))
    note = "Sentences in which a simple rule finds the fault, and no reference has it. Open a kind for its rule."
    return Section("Faults", note, [table], examples)


def _differing(texts: Texts, analysis: Analysis) -> Section:
    by_row = list(zip(*analysis.sentence_chrf.values(), strict=True))
    if len(texts.translations) == 1:
        heading = "The worst sentences"
        note = "By sentence chrF."
        gaps = [100 - score for (score,) in by_row]
    else:
        heading = "The sentences that differ most"
        note = "By the gap in sentence chrF."
        gaps = [max(scores) - min(scores) for scores in by_row]
    rows = [row for row in sorted(range(len(gaps)), key=lambda row: -gaps[row])[:_DIFFERING_SHOWN] if gaps[row] > 0]
    note = f"{note} Marked words are in no reference." if rows else "There are none."
    return Section(heading, note, examples=[Examples([_example(texts, analysis, row) for row in rows])])


def _example(texts: Texts, analysis: Analysis, row: int) -> tuple[list[Sentence], list[Sentence]]:
    references = texts.references_of(row)
    profile = texts.profile
    above = [_sentence("Source", texts.sources[row], profile.source_lang)] if texts.sources else []
    above += [_sentence("Reference", reference, profile.target_lang) for reference in references]
    above[0] = above[0]._replace(label=f"Line {row + 1:,} · {above[0].label}")
    known = {word for reference in references for word in words(reference)}
    below = []
    for name, system in texts.translations.items():
        faults = [FAULTS[key].title.lower() for key, own in analysis.faulty_rows[name].items() if row in (own or ())]
        label = " · ".join([f"chrF {analysis.sentence_chrf[name][row]:.0f}", *faults])
        below.append(_sentence(label, system[row], profile.target_lang, known)._replace(system=name))
    return above, below


def _sentence(label: str, text: str, language: str | None, known: set[str] | None = None) -> Sentence:
    """Render a sentence, and mark each run of words that are not `known`."""
    text = text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}…"
    edges: list[int] = []
    for word in WORD.finditer(text):
        if known is not None and word[0].casefold() not in known:
            if edges and not text[edges[-1] : word.start()].strip():
                edges[-1] = word.end()
            else:
                edges += word.span()
    pieces = [(text[start:end], place % 2 == 1) for place, (start, end) in enumerate(pairwise([0, *edges, len(text)]))]
    # By most of its letters. A browser goes by the first, which may be a Latin name's.
    kinds = Counter(map(unicodedata.bidirectional, text))
    direction = "rtl" if kinds["R"] + kinds["AL"] > kinds["L"] else "ltr"
    return Sentence(label, pieces, (language or "").replace("_", "-"), direction)
