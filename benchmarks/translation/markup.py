"""Tags, capitals and terms: `python -m benchmarks.translation.markup MODEL SOURCE_LANG TARGET_LANG [PART ...]`.

The parts are `tags`, `case`, `glossary` and `hostile`. The last two are timed, so run nothing else beside them.
"""

import html
import re
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from sacrebleu import CHRF

import hf_clr
from benchmarks.records import Record, corpus, rounded
from hf_clr.data.lines import read_lines

TAG, CAPTIONS, TERMS = re.compile(r"</?\w[^<>]*>"), 200, 50_000
HOSTILE = ["<", "<a ", "<b>x</b> ", "<b>", "{", "%1", "`", "www.", "a@", "a.", "a-", "{x} word ", "&lt;", "A "]
HOSTILE += ["[a", "[a](", "*a ", "{% ", "{n, plural, a {", "\\n", "a&nbsp;", "1,", "1 ", "a_", "%s: ", "<%", "a\tb "]


def read(name, language):
    return [*read_lines(corpus(name) / f"test.{language}")]


def chrf(translations, references):
    return CHRF(lowercase=True).corpus_score(translations, [references]).score


def plain(lines):
    return [html.unescape(TAG.sub("", line)) for line in lines]


def elements(line):
    """Each pair's name and words. None if the line is not well formed."""
    with suppress(ElementTree.ParseError):
        found = [*ElementTree.fromstring(f"<r>{line}</r>").iter()][1:]
        return [(each.tag, {*re.findall(r"\w+", "".join(each.itertext()).lower())}) for each in found]


def tags(load, source, target):
    pairs = [pair for pair in zip(read("tagged", source), read("tagged", target), strict=True) if TAG.search(pair[0])]
    (sources, references), translator = zip(*pairs, strict=True), load()
    found = translator(sources)
    shared, reachable = [], []  # No placing helps where the translation has none of the words that the reference marks.
    for line, reference in zip(found, references, strict=True):
        for name, words in elements(line) or ():
            marked = {word for own, others in elements(reference) or () if own == name for word in others}
            shared.append(bool(words & marked))
            reachable.append(bool(marked & {*re.findall(r"\w+", plain([line])[0].lower())}))
    kept = [Counter(TAG.findall(one)) == Counter(TAG.findall(other)) for one, other in zip(sources, found, strict=True)]
    return {
        "lines": len(found),
        "all_tags_kept": sum(kept),
        "well_formed": sum(elements(line) is not None for line in found),
        "chrf_stripped": chrf(plain(found), plain(references)),
        "chrf_plain": chrf(translator(plain(sources)), plain(references)),
        "pairs_sharing_words": sum(shared) / len(shared),
        "pairs_reachable": sum(reachable) / len(shared),
    }


def case(load, source, target):
    sources, references, translator = read("multi30k", source)[:CAPTIONS], read("multi30k", target)[:CAPTIONS], load()
    forms = {"usual": str, "capitals": str.upper, "lower_no_stop": lambda line: line.lower().rstrip(".")}
    return {f"chrf_{name}": chrf(translator(map(form, sources)), references) for name, form in forms.items()}


def least_seconds(*works):
    """Each one's best of three rounds, which take turns."""

    def seconds(work):
        began = time.process_time()
        work()
        return time.process_time() - began

    return [*map(min, zip(*([*map(seconds, works)] for _ in range(3)), strict=True))]


def glossary(load, source, target):
    """250 of the terms are words of the text, each in up to three lines. Their translations are made up."""
    sources = read("multi30k", source)
    counts = Counter(word for line in sources for word in re.findall(r"\b[^\W\d]{6,}\b", line))
    terms = {word: f"Term{word[::-1].lower()}" for word in [word for word in counts if counts[word] <= 3][:250]}
    filler = {f"word{number} x{number % 7}": f"y{number}" for number in range(TERMS - len(terms))}
    usual, with_terms = load(), load(glossary=terms | filler)
    works = {"bare": usual.translate_test_set, "none": usual, "unmet": load(glossary=filler), "glossary": with_terms}
    seconds = least_seconds(*(partial(work, sources) for work in works.values()))
    lines = zip(sources, with_terms(sources), strict=True)
    wanted = [(terms[word], text) for line, text in lines for word in terms if word in re.findall(r"\w+", line)]
    as_before = sum(map(str.__eq__, usual(sources), usual.translate_test_set(sources)))
    figures = {f"seconds_{name}": value for name, value in zip(works, seconds, strict=True)}
    return figures | {
        "as_bare": as_before,
        "terms": len(wanted),
        "terms_found": sum(term in text for term, text in wanted),
    }


def hostile(load, source, target):
    """How much longer a line of 200,000 characters takes than one of 50,000, with the model left out."""
    from hf_clr.decoding.hypotheses import Hypothesis

    def seconds(line):
        began = time.process_time()
        lines([line], lambda texts, _: [[Hypothesis(text)] for text in texts], False)
        return time.process_time() - began

    lines = load()._lines
    times = {unit: [seconds("Go " + unit * (size // len(unit))) for size in (50_000, 200_000)] for unit in HOSTILE}
    print(rounded([*times.values()]), file=sys.stderr)
    return {
        "worst_ratio": max(long / short for short, long in times.values()),
        "worst_seconds": max(map(max, times.values())),
    }


def main(model, source, target, *parts):
    def load(**options):
        return hf_clr.Translator.load(model, source_lang=source, target_lang=target, **options)

    for part in (tags, case, glossary, hostile):
        if part.__name__ in parts or not parts:

            def measure(part=part):
                return {name: rounded(value) for name, value in part(load, source, target).items()}

            print(
                Record("markup").once(
                    measure, model=Path(model).name, direction=f"{source}-{target}", part=part.__name__
                )
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
