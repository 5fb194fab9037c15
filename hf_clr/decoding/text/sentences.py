"""Take a line apart into its sentences and what stands around them, and put it together again."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import regex
import sentencex

from .protected import KEY

_TAG = regex.compile(r"\s*(>>[^<>\s]+<<\s*)")
_LEAD = regex.compile(
    r"""\s*(?:
        [•‣◦▪●■・]\s* | \d{1,3}、\s*
      | (?: [-*+–—] | >+ | \#{1,6} | \[[ xX]\]            # Bullets, dialogue and Markdown
          | \d{1,3}(?:\.\d{1,3})*\. | \(?(?:\d{1,3}|[a-zA-Z]|[ivx]{2,4})\) | \[\d{1,3}\]
          | [a-z]\.(?!\s+\w\.)                            # Not the start of "z. B."
        )(?:\s+|$)
    )*""",
    regex.VERBOSE,
)
_OPENER = regex.compile(rf"""[(\[„“«»‘‚「『（"](?=\w|{KEY.pattern})""")
_CLOSER = regex.compile(r"""[()\[\]„“”«»「」『』（）"]""")
_INSIDE_WORD = regex.compile(rf"(?<=[.!?])(?:[!-~]|{KEY.pattern})")  # As in System.Console, or v%u.%u.
_SURE_END = r"(?<=(?:\p{L}{5}| )[.!?] )"  # After a word that is too long for most abbreviations, or in tokenised text.
_DIGIT_START = regex.compile(rf"{_SURE_END}\d")
_ANY_START = regex.compile(rf"{_SURE_END}\w")
_CLOSING_TAG = regex.compile(r"(?:</\w+>)+\s*")
_ORDINALS_WITH_A_DOT = {"cs", "da", "de", "et", "fi", "hr", "hu", "is", "lv", "nb", "no", "pl", "sk", "sl", "sr", "tr"}
_ORDINAL = regex.compile(r"(?r)(?<![\w.,:])\d{1,2}\.\s*")  # Matched backwards, from where a sentence would begin.
_WINDOW = 4000
# Only this many of a sentence's last characters are searched for its final mark.
_END_LENGTH = 20
_FULL_WIDTH_END = regex.compile(r"[。！？][”’」』）]*$")


class Sentence(NamedTuple):
    """A sentence of a line. `lead` is the space and the list markers before it, which are kept as they are."""

    lead: str
    text: str


class Splitter:
    """Splits a line into its sentences.

    `mode` is auto, always or never. `is_long` says whether a text is longer than the model is used to.
    """

    def __init__(self, language: str, mode: str, is_long: Callable[[str], bool]) -> None:
        self.language = language
        self.mode = mode
        self.is_long = is_long

    def __call__(self, line: str) -> list[Sentence]:
        """Return a line's sentences, which together are the line. Only the last may have no text."""
        start = _LEAD.match(line).end()
        sentences = []
        lead = line[:start]
        for piece in self._split(line[start:]):
            start = _LEAD.match(piece).end()
            lead += piece[:start]
            text = piece[start:].rstrip()
            if text:
                sentences.append(Sentence(lead, text))
                lead = piece[start + len(text) :]
        return [*sentences, Sentence(lead, "")] if lead else sentences

    def _split(self, text: str) -> list[str]:
        if self.mode == "never":
            return [text]
        pieces = self._cut(text, text)
        if len(pieces) > 1 and self.mode == "auto" and not self.is_long(text):
            return [text]
        return [part for piece in pieces for part in self._split_harder(piece)]

    def _split_harder(self, text: str) -> list[str]:
        """Split where the library does not: inside a quotation, and before a small letter or a digit."""
        # The library is shown a copy without quotation marks, and with a capital wherever a sentence may begin.
        sentence_start = _ANY_START if text.islower() else _DIGIT_START
        unquoted = _CLOSER.sub(" ", _OPENER.sub("A", text))
        guide = sentence_start.sub("A", unquoted)
        if guide == text:
            return [text]
        pieces = self._cut(text, guide)
        if len(pieces) > 1 and (self.mode == "always" or self.is_long(text)):
            return pieces
        return [text]

    def _cut(self, text: str, guide: str) -> list[str]:
        """Cut `text` where the sentences of `guide` begin. The two are equally long."""
        starts = []
        at = 0
        while at < len(guide):  # A window at a time, since the library is quadratic in quotation marks.
            found = sentencex.get_sentence_boundaries(self.language, guide[at : at + _WINDOW])[1:]
            starts += [at + each["start_index"] for each in found]
            if at + _WINDOW >= len(guide):
                break
            last_start = starts[-1] if starts else 0
            at = max(at + _WINDOW // 2, last_start)
        starts = [_after_closing_tags(text, start) for start in starts]
        starts = [start for start in starts if not _INSIDE_WORD.match(text, start)]
        if self.language in _ORDINALS_WITH_A_DOT:  # The library would cut "im 19. Jahrhundert" in two.
            starts = [start for start in starts if not _ORDINAL.match(text, endpos=start)]
        return [text[start:end] for start, end in pairwise(sorted({0, *starts, len(text)}))]


def _after_closing_tags(text: str, start: int) -> int:
    """Move a sentence's start past any closing tags, which belong to the sentence before."""
    tags = _CLOSING_TAG.match(text, start)
    return tags.end() if tags else start


def share_of_paragraphs(lines: Sequence[str], language: str) -> float:
    """Return the share of these lines that hold several sentences."""
    split = Splitter(language, "always", bool)
    paragraphs = 0
    for line in lines:
        sentences = [sentence for sentence in split(line) if sentence.text]
        if len(sentences) > 1:
            paragraphs += 1
    return paragraphs / max(len(lines), 1)


def take_tag(line: str) -> tuple[str, str]:
    """Return a line's leading target tag, such as `>>de<< `, and the rest. Each of its sentences needs the tag."""
    tag = _TAG.match(line)
    return (tag[1], line[tag.end() :]) if tag else ("", line)


def spaced(leads: list[str], texts: list[str]) -> list[str]:
    """Return each lead and its text in turn, spaced as the source is, unless only one language spaces sentences."""
    parts = []
    for index, (lead, text) in enumerate(zip(leads, texts, strict=True)):
        if index and text and lead in ("", " "):
            lead = "" if _FULL_WIDTH_END.search(texts[index - 1][-_END_LENGTH:]) else " "
        parts += [lead, text]
    return parts
