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
_FULL_WIDTH_END = regex.compile(r"[。！？][”’」』）]*$")


class Sentence(NamedTuple):
    """`lead` is the space and the list markers before it, which are kept as they are."""

    lead: str
    text: str


class Splitter:
    """`mode` is auto, always or never. `is_long` says whether a text is longer than the model is used to."""

    def __init__(self, language: str, mode: str, is_long: Callable[[str], bool]) -> None:
        self.language = language
        self.mode = mode
        self.is_long = is_long

    def __call__(self, line: str) -> list[Sentence]:
        """A line's sentences. Only the last may have no text. Together they are the line."""
        start = _LEAD.match(line).end()
        sentences = []
        lead = line[:start]
        for piece in self._split(line[start:]):
            start = _LEAD.match(piece).end()
            lead += piece[:start]
            if text := piece[start:].rstrip():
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
        """The library keeps a quotation whole, and ends no sentence before a small letter or a digit."""
        plain = (_ANY_START if text.islower() else _DIGIT_START).sub("A", _CLOSER.sub(" ", _OPENER.sub("A", text)))
        pieces = [text] if plain == text else self._cut(text, plain)
        return pieces if len(pieces) > 1 and (self.mode == "always" or self.is_long(text)) else [text]

    def _cut(self, text: str, guide: str) -> list[str]:
        """`text`, cut where the sentences of `guide` begin. The two are equally long."""
        starts = []
        at = 0
        while at < len(guide):  # A window at a time, since the library is quadratic in quotation marks.
            found = sentencex.get_sentence_boundaries(self.language, guide[at : at + _WINDOW])[1:]
            starts += [at + each["start_index"] for each in found]
            at = max([at + _WINDOW // 2, *starts[-1:]]) if at + _WINDOW < len(guide) else len(guide)
        starts = [tag.end() if (tag := _CLOSING_TAG.match(text, start)) else start for start in starts]
        starts = [start for start in starts if not _INSIDE_WORD.match(text, start)]
        if self.language in _ORDINALS_WITH_A_DOT:  # The library would cut "im 19. Jahrhundert" in two.
            starts = [start for start in starts if not _ORDINAL.match(text, endpos=start)]
        return [text[start:end] for start, end in pairwise(sorted({0, *starts, len(text)}))]


def share_of_paragraphs(lines: Sequence[str], language: str) -> float:
    """Of these lines, those that hold several sentences."""
    split = Splitter(language, "always", bool)
    return sum(len([each for each in split(line) if each.text]) > 1 for line in lines) / max(len(lines), 1)


def take_tag(line: str) -> tuple[str, str]:
    """A leading target tag such as `>>de<< `, which each of the line's sentences needs, and the rest of the line."""
    tag = _TAG.match(line)
    return (tag[1], line[tag.end() :]) if tag else ("", line)


def spaced(leads: list[str], texts: list[str]) -> list[str]:
    """Each lead and its text, with the source's own spacing, unless only one language spaces its sentences."""
    parts = []
    for index, (lead, text) in enumerate(zip(leads, texts, strict=True)):
        if index and text and lead in ("", " "):
            lead = "" if _FULL_WIDTH_END.search(texts[index - 1][-20:]) else " "
        parts += [lead, text]
    return parts
