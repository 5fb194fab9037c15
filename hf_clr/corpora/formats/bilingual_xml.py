"""XML that holds both sides and names their languages: TMX, XLIFF 1.2 and 2, TBX, and WMT's test sets since 2021."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from ...data.languages import match_language, same_language
from ...errors import UsageError
from .columns import Columns, Pair
from .markup import XML_LANG, Element, read_units, root_name, sentence

# A sentence in each of its languages.
Versions = dict[str, str]

# XLIFF 1.2's states of a target, and XLIFF 2's of a segment.
_UNTRANSLATED = ("new", "needs-translation", "needs-l10n", "initial")
# The root elements of TBX 2 and TBX 3.
TERMBASE_ROOTS = ("martif", "tbx")
_BANNED_TERM = re.compile("deprecated|superseded|notRecommended|not recommended|obsolete|forbidden", re.IGNORECASE)


def read_bilingual_xml(path: Path, wanted: Columns) -> Iterator[Pair]:
    read = XML_READERS.get(root_name(path) or "", _tmx)
    found = {language for versions in read(path, wanted) for language in versions}
    if not found and root_name(path) not in XML_READERS:
        raise UsageError(f"{path} is XML, but neither TMX, XLIFF, TBX nor a WMT test set that has both sides.")
    sides = [match_language(language, found, path) for language in wanted.languages]
    for language, codes in zip(wanted.languages, sides, strict=True):
        if not codes:
            raise UsageError(f"{path} has no {language!r}. Its languages are: {', '.join(sorted(found)) or 'none'}.")
    if set(sides[0]) & set(sides[1]):  # As for pt against pt-BR.
        sides = [codes[:1] for codes in sides]
    lacking = 0
    for versions in read(path, wanted):
        source = _first_version(versions, sides[0])
        target = _first_version(versions, sides[1])
        if source is None or target is None:
            lacking += 1
        else:
            yield source, target
    if lacking:
        wanted.note(path, f"passed over {lacking:,} units that are untranslated or lack one of the two languages")


def _first_version(versions: Versions, codes: list[str]) -> str | None:
    """Return the sentence in the first of these languages that it has."""
    for code in codes:
        if code in versions:
            return versions[code]
    return None


def _tmx(path: Path, wanted: Columns) -> Iterator[Versions]:
    for _, unit in read_units(path, {"tu"}, note=wanted.note):
        versions: Versions = {}
        for variant in unit.iter("tuv"):
            segment = variant.find("seg")
            if segment is not None:
                language = variant.get(XML_LANG, variant.get("lang", ""))
                versions.setdefault(language, sentence(segment, path))
        if versions:
            yield versions


def _xliff(path: Path, wanted: Columns) -> Iterator[Versions]:
    for around, unit in read_units(path, {"trans-unit", "segment"}, ignored=("alt-trans", "matches"), note=wanted.note):
        source = unit.find("source")
        target = unit.find("target")
        if source is None:
            continue
        source_language = around.get("source-language") or around.get("srcLang") or source.get(XML_LANG, "")
        if target is None or _is_untranslated(around, unit, target):
            yield {source_language: ""}
            continue
        # The target's language is optional, and is then the one of the two that the source's is not.
        other = wanted.languages[1] if same_language(source_language, wanted.languages[0]) else wanted.languages[0]
        target_language = around.get("target-language") or around.get("trgLang") or target.get(XML_LANG, other)
        # CAT tools cut a unit into sentences, and mark the same ones in its target.
        sources = _marked_segments(unit.find("seg-source"))
        targets = _marked_segments(target)
        # Trados fills a segment that nobody has confirmed with a copy of its source.
        copied = {
            each.get("id")
            for each in unit.iter("seg")
            if each.get("origin") == "source" and each.get("conf") in (None, "Draft", "Unspecified")
        }
        halves: list[tuple[Element, Element | None]] = [(source, target)]
        if sources and targets:
            halves = [(sources[key], None if key in copied else targets.get(key)) for key in sources]
        for original, translation in halves:
            text = "" if translation is None else sentence(translation, path)
            versions = {source_language: sentence(original, path)}
            if text.strip():
                versions[target_language] = text
            yield versions


def _is_untranslated(around: dict[str, str], unit: Element, target: Element) -> bool:
    is_marked = target.get("state", unit.get("state")) in _UNTRANSLATED
    return is_marked or {**around, **unit.attrib}.get("translate") == "no"


def _marked_segments(element: Element | None) -> dict[str | None, Element]:
    marks = () if element is None else element.iter("mrk")
    return {mark.get("mid"): mark for mark in marks if mark.get("mtype") == "seg"}


def _tbx(path: Path, wanted: Columns) -> Iterator[Versions]:
    """Yield each of a concept's terms in the source language, with the best of its terms in every other."""
    for _, concept in read_units(path, {"termEntry", "conceptEntry"}, note=wanted.note):
        best: Versions = {}
        synonyms = []
        for section in concept.iter("langSet", "langSec"):
            language = section.get(XML_LANG, section.get("lang", ""))
            for term in sorted(section.iter("term"), key=lambda term: "preferred" not in _status(term).lower()):
                text = sentence(term, path).strip()
                if not text:
                    continue
                # A term that is not to be written may still be read.
                if same_language(language, wanted.languages[0]):
                    synonyms.append({language: text})
                if not _BANNED_TERM.search(_status(term)):
                    best.setdefault(language, text)
        if not synonyms:
            yield best
        for synonym in synonyms:
            yield best | synonym


def _status(term: Element) -> str:
    notes = term.getparent().iter("termNote")
    kinds = ("administrativeStatus", "normativeAuthorization", "usageStatus")
    return " ".join(note.text or "" for note in notes if note.get("type") in kinds)


def _wmt(path: Path, wanted: Columns) -> Iterator[Versions]:
    """Yield each source segment, with the first reference by translator's name that has it.

    Systems' outputs are not read.
    """
    for _, document in read_units(path, {"doc"}, ignored=("hyp",), note=wanted.note):
        references = sorted(document.iter("ref"), key=lambda reference: reference.get("translator", ""))
        if len({reference.get("lang") for reference in references}) < len(references):
            wanted.note(path, "of several references, the first by translator's name is used")
        translated = [(reference.get("lang", ""), _segments(reference, path)) for reference in references]
        for source in document.iter("src"):
            for key, text in _segments(source, path).items():
                versions = {source.get("lang", ""): text}
                for language, segments in translated:
                    if segments.get(key, "").strip():
                        versions.setdefault(language, segments[key])
                yield versions


def _segments(side: Element, path: Path) -> dict[tuple[str | None, int], str]:
    """Return a side's segments by their id and its occurrence, since ids may repeat or be missing."""
    segments = {}
    occurrences = Counter[str | None]()
    for segment in side.iter("seg"):
        key = segment.get("id")
        occurrences[key] += 1
        segments[key, occurrences[key]] = sentence(segment, path)
    return segments


# By the name of the root element.
XML_READERS: dict[str, Callable[[Path, Columns], Iterator[Versions]]] = {
    "tmx": _tmx,
    "xliff": _xliff,
    "dataset": _wmt,
    **dict.fromkeys(TERMBASE_ROOTS, _tbx),
}
