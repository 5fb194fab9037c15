"""The comparison's page."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from html import escape
from typing import Any

from ...translation.bootstrap import RESAMPLES
from ...translation.faults import FAULTS, WORD, words
from .. import page
from .analysis import METRICS, Analysis
from .systems import Texts

_DIFFERING_SHOWN, _FAULTY_SHOWN, _CHARACTERS_SHOWN = 30, 10, 2000
_STYLE = """<style>
td:first-child { min-width: 6rem }
td + td, th + th { text-align: right }
td + td { white-space: nowrap }
h3 { margin: 1.2rem 0 .3rem; font-size: 1rem }
article { border: 1px solid #d8dde2; border-radius: 6px; margin: .8rem 0; overflow: hidden }
article div { display: flex; flex-wrap: wrap; overflow: visible }
article div:first-child { background: #f3f6f9 }
article section { flex: 1 1 17rem; min-width: 0; padding: .5rem .8rem; overflow-wrap: anywhere }
article p { margin: .1rem 0 0; color: inherit; white-space: pre-wrap }
small { color: #505860 }
mark { background: #ffe9a8 }
summary { cursor: pointer; margin: .6rem 0 }
p { overflow-wrap: anywhere }
@media (max-width: 32rem) {
  table { font-size: 12px } th, td { padding: .3rem .25rem } td:first-child { min-width: 4rem }
}
</style>
"""


def render(texts: Texts, analysis: Analysis) -> str:
    sections = [section(texts, analysis) for section in (_scores, _by_length, _faults, _differing)]
    return page.document("Translations compared", [_STYLE, *sections])


def score_table(scores: dict[str, dict[str, Any]]) -> list[list[str]]:
    """With its header. The command prints it too."""
    rows = [["System", *(title for metric in METRICS.values() for title in (metric, "p"))]]
    for name, own in scores.items():
        rows.append([name])
        for key in METRICS:
            p_value = own[f"{key}_p_value"]
            rows[-1] += [f"{own[key]:.2f} ± {own[f'{key}_interval']:.2f}", "" if p_value is None else f"{p_value:.3f}"]
    return rows


def _scores(texts: Texts, analysis: Analysis) -> str:
    header, *rows = score_table(analysis.scores)
    signatures, count = analysis.signatures, len(texts.references)
    note = (
        f"{len(texts.references[0]):,} sentences, with {count} reference{'s' * (count > 1)} each. ± is the 95% "
        f"interval, and p is against {rows[0][0]}, by sacreBLEU's paired bootstrap with {RESAMPLES:,} resamples. "
        "Below 0.05, a gap is unlikely to come from the choice of sentences. It may still come from a run's seed."
    )
    small_print = (
        f"BLEU is {signatures['bleu_kind']}: {signatures['bleu_signature']}. chrF: {signatures['chrf_signature']}"
    )
    return page.section("Scores", note, page.table(header, rows), f"<p><small>{escape(small_print)}</small></p>\n")


def _by_length(texts: Texts, analysis: Analysis) -> str:
    header, counts = ["Words", *analysis.length_groups], [f"{len(rows):,}" for rows in analysis.length_groups.values()]
    tables = []
    for key, title in METRICS.items():
        rows = [[name, *(f"{score:.1f}" for score in own[key])] for name, own in analysis.scores_by_length.items()]
        tables += [f"<h3>{title}</h3>\n", page.table(header, [*rows, ["Sentences", *counts]])]
    side = "source" if texts.sources else "first reference"
    note = f"By the words in the {side}. In a script without spaces, a character counts as a word."
    return page.section("Scores by sentence length", note, *tables)


def _faults(texts: Texts, analysis: Analysis) -> str:
    counts = [
        [name, *("no sources" if rows is None else f"{len(rows):,}" for rows in own.values())]
        for name, own in analysis.faulty_rows.items()
    ]
    markup = [page.table(["System", *(fault.title for fault in FAULTS.values())], counts)]
    for key, fault in FAULTS.items():
        found = [own[key] or [] for own in analysis.faulty_rows.values()]
        # Each system's first cases come before any system's later ones.
        rows = [*dict.fromkeys(row for _, row in sorted(case for own in found for case in enumerate(own)))]
        shown = sorted(rows[:_FAULTY_SHOWN])
        summary = (
            f"<summary>{fault.title}: {len(shown)} shown of {len(rows):,}</summary>\n<p>{escape(fault.rule)}</p>\n"
        )
        markup.append(f"<details>{summary}{_sentences(texts, analysis, shown)}</details>\n")
    note = "Sentences in which a simple rule finds the fault, and no reference has it. Open a kind for its rule."
    return page.section("Faults", note, *markup)


def _differing(texts: Texts, analysis: Analysis) -> str:
    by_row = list(zip(*analysis.sentence_chrf.values(), strict=True))
    if len(texts.translations) == 1:
        heading, note, gaps = "The worst sentences", "By sentence chrF.", [100 - score for (score,) in by_row]
    else:
        heading, note = "The sentences that differ most", "By the gap in sentence chrF."
        gaps = [max(scores) - min(scores) for scores in by_row]
    rows = [row for row in sorted(range(len(gaps)), key=lambda row: -gaps[row])[:_DIFFERING_SHOWN] if gaps[row] > 0]
    note = f"{note} Marked words are in no reference." if rows else "There are none."
    return page.section(heading, note, _sentences(texts, analysis, rows))


def _sentences(texts: Texts, analysis: Analysis, rows: Iterable[int]) -> str:
    articles, profile = [], texts.profile
    for row in rows:
        references = texts.references_of(row)
        given = [("Source", texts.sources[row], profile.source_lang)] if texts.sources else []
        given += [("Reference", reference, profile.target_lang) for reference in references]
        above = [
            _cell(f"Line {row + 1:,} · " * (not index) + label, text, language)
            for index, (label, text, language) in enumerate(given)
        ]
        known, below = {word for reference in references for word in words(reference)}, []
        for name, system in texts.translations.items():
            faults = [
                FAULTS[key].title.lower() for key, own in analysis.faulty_rows[name].items() if row in (own or ())
            ]
            notes = escape(" · ".join([f"chrF {analysis.sentence_chrf[name][row]:.0f}", *faults]))
            label = f"<b><bdi>{escape(name)}</bdi></b> · {notes}"
            below.append(_cell(label, system[row], profile.target_lang, known))
        articles.append(f"<article><div>{''.join(above)}</div><div>{''.join(below)}</div></article>\n")
    return "".join(articles)


def _cell(label_markup: str, text: str, language: str | None, known: set[str] | None = None) -> str:
    text = text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}…"
    # By most of its letters. A browser goes by the first, which may be a Latin name's.
    kinds = Counter(map(unicodedata.bidirectional, text))
    direction = "rtl" if kinds["R"] + kinds["AL"] > kinds["L"] else "ltr"
    text_markup = escape(text) if known is None else _marked(text, known)
    tag = escape((language or "").replace("_", "-"))
    return f'<section><small>{label_markup}</small><p dir="{direction}" lang="{tag}">{text_markup}</p></section>'


def _marked(text: str, known: set[str]) -> str:
    """Escaped, with each run of words that are not known in a <mark>."""
    spans: list[tuple[int, int]] = []
    for word in WORD.finditer(text):
        if word[0].casefold() not in known:
            follows = spans and not text[spans[-1][1] : word.start()].strip()
            spans.append((spans.pop()[0] if follows else word.start(), word.end()))
    parts, position = [], 0
    for start, end in spans:
        parts += [escape(text[position:start]), f"<mark>{escape(text[start:end])}</mark>"]
        position = end
    return "".join(parts) + escape(text[position:])
