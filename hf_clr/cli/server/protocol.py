"""The fields of LibreTranslate's `/translate`, and its answer: https://docs.libretranslate.com."""

import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

from .languages import AUTO
from .limits import MOST_ALTERNATIVES, MOST_TEXT_CHARACTERS, MOST_TEXTS, Refusal

_FORMATS = ("text", "html")
_CODE = re.compile(r"[A-Za-z][\w@-]{0,29}")
_SMALL_NUMBER = re.compile(r"[0-9]{1,9}")
# JSON can spell half of a character, which no encoding can write.
_SURROGATE = re.compile("[\ud800-\udfff]")
# `auto` is accepted only where one source is possible.
_CONFIDENCE = 100.0


class Answer(NamedTuple):
    """A text's translation, its other translations, and what is wrong with the first."""

    text: str
    alternatives: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Query:
    """A checked request. With `is_list`, `q` was a list, and so is each field of the answer."""

    texts: list[str]
    is_list: bool
    source: str
    target: str
    is_html: bool
    alternatives: int

    @classmethod
    def read(cls, fields: Mapping[str, object]) -> "Query":
        return cls(
            texts=_texts(fields.get("q")),
            is_list=isinstance(fields.get("q"), list),
            source=_code("source", fields.get("source")),
            target=_code("target", fields.get("target")),
            is_html=_format(fields.get("format")) == "html",
            alternatives=_alternatives(fields.get("alternatives")),
        )

    @property
    def sources(self) -> list[str]:
        """The texts, as the translator is to read them."""
        return [html.unescape(text) if self._needs_escaping(text) else text for text in self.texts]

    def reply(self, answers: Sequence[Answer], source: str) -> dict[str, object]:
        """Return the body of the answer. `warnings` is our own addition."""
        answers = [
            _escaped(answer) if self._needs_escaping(text) else answer
            for text, answer in zip(self.texts, answers, strict=True)
        ]
        columns: dict[str, Sequence[object]] = {"translatedText": [each.text for each in answers]}
        if self.alternatives:
            columns["alternatives"] = [each.alternatives for each in answers]
        if self.source == AUTO:
            columns["detectedLanguage"] = [{"confidence": _CONFIDENCE, "language": source}] * len(answers)
        columns["warnings"] = [each.warnings for each in answers]
        return {name: column if self.is_list else column[0] for name, column in columns.items()}

    def _needs_escaping(self, text: str) -> bool:
        """The translator knows HTML by its tags, and escapes what it writes. It takes HTML with none for plain text."""
        return self.is_html and "<" not in text


# Weblate saves a service's settings only if this request succeeds, whatever languages the service lists.
WEBLATE_PROBE = Query(["test"], is_list=True, source="en", target="de", is_html=False, alternatives=0)
PROBE_ANSWER = Answer("test", [], ["No model here translates en to de, so the text is copied as it is."])


def _escaped(answer: Answer) -> Answer:
    best, *others = (html.escape(text, quote=False) for text in (answer.text, *answer.alternatives))
    return Answer(best, others, answer.warnings)


def _texts(given: object) -> list[str]:
    if given is None:
        raise Refusal("Invalid request: missing q parameter.")
    items = given if isinstance(given, list) else [given]
    if len(items) > MOST_TEXTS:
        raise Refusal(f"A request may have {MOST_TEXTS:,} texts.", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    texts = []
    for text in items:
        if not isinstance(text, str) or _SURROGATE.search(text):
            raise Refusal("Invalid request: q must be a text or a list of texts.")
        if len(text) > MOST_TEXT_CHARACTERS:
            message = f"A text may have {MOST_TEXT_CHARACTERS:,} characters. Send a longer one as a list of paragraphs."
            raise Refusal(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        texts.append(text)
    return texts


def _code(name: str, given: object) -> str:
    if given in (None, ""):
        raise Refusal(f"Invalid request: missing {name} parameter.")
    if not (isinstance(given, str) and _CODE.fullmatch(given)):
        raise Refusal(f"Invalid request: {name} must be a language's code, such as en.")
    return given


def _format(given: object) -> object:
    if given not in (None, "", *_FORMATS):
        raise Refusal("Invalid request: format must be text or html.")
    return given


def _alternatives(given: object) -> int:
    if given in (None, ""):
        return 0
    if not (isinstance(given, int | str) and _SMALL_NUMBER.fullmatch(str(given))) or int(given) > MOST_ALTERNATIVES:
        raise Refusal(f"Invalid request: alternatives must be a whole number from 0 to {MOST_ALTERNATIVES}.")
    return int(given)
