"""Spans that must come through a translation unchanged. Each is hidden as one character that no model reads."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import regex

from ...data.languages import UNSPACED
from ...errors import UsageError
from .printf import PRINTF

# Unicode's private-use plane 15. If a line has such a character itself, that is hidden like any other span.
_FIRST_KEY = 0xF0000
_MOST_SPANS = 65_000
KEY = regex.compile(r"[\U000f0000-\U000fffff]")
# A word, a character of a script without spaces, or a mark.
TOKEN = regex.compile(rf"(?=[{UNSPACED}])\X|[^\W{UNSPACED}]+|(?=\S)\X")

# Each repeat is bounded or cannot be given back, so that a hostile line takes linear time.
# Attributes have a value, or else the tag begins a word: "a<b and c>d" has no tag.
_ATTRIBUTES = r"""(?=[^<>=]*+=)\s(?:"[^"<]*+"|'[^'<]*+'|[^<>])*+|(?<!\w<\w+)\s[\w\s:-]*+|\s++"""
TAG = regex.compile(rf"<(?P<closes>/?)(?P<name>[A-Za-z][\w:.-]*+|\d++)(?:{_ATTRIBUTES})?/?>|<[!?][^<>]*+>")

_DEEPEST_BRACES = 12
BRACES = r"\{(?:[^{}]++|" * _DEEPEST_BRACES + "(?!)" + r")*+\}" * _DEEPEST_BRACES
_IN_ADDRESS = rf"""[^\s<>"`()\[\]{{}}\\{UNSPACED}\u3000-\u303f\uff00-\uffef]"""
_ADDRESS_END = rf"(?:[.,;:!?'’”»]*+(?:(?![.,;:!?'’”»]){_IN_ADDRESS}|\({_IN_ADDRESS}*+\)|\{{[^{{}}\s]*+\}}))"
_CODE = (
    r"<(?P<verbatim>code|pre|script|style)\b[^<>]*+>(?s:(?!</?(?P=verbatim)\b).)*+</(?P=verbatim)>",
    r"(?<!`)`++(?![^`'\s]++'(?!\w))[^`]++`++",  # Not the old way to quote, as in `this' and `that'.
    r"<%(?:[^<%]|%(?!>))*+%>",
    r"(?<![\w\\])(?:[A-Za-z]:|\\)(?:\\{1,2}[\w$~-]++(?:\.\w++)*+)++",  # A Windows path, whose \new is no escape.
)
_PLACEHOLDERS = (
    rf"[$%#]?(?!\{{\p{{L}}++ \p{{L}}){BRACES}",  # Whatever is in braces, unless it begins as prose does.
    r"%[A-Z_]{3,50}%",
    PRINTF,
    r"%L?[1-9]\b(?:(?<=%L?1\b.{0,200})|(?=.{0,200}%L?1\b))",  # Qt's. With no %1, it is a Turkish percentage.
)
_ADDRESSES = (
    r"(?a:(?<![\w.+-])[\w.+-]{1,64}+@[\w-]++(?:\.[\w-]++)++)",
    rf"(?i:(?<![a-z])(?:(?:https?|ftp)://|www\.)){_ADDRESS_END}++",
    rf"(?a:(?<![\w.-])[\w.-]{{1,100}}\.(?:com|org|net|io|gov|edu)\b)(?:(?=[/?]){_ADDRESS_END}++)?",
)
MARKUP = regex.compile("|".join([*_CODE, TAG.pattern, *_PLACEHOLDERS, *_ADDRESSES]))


def interleave(around: Sequence[str], between: Iterable[str]) -> str:
    """Join the texts of `around`, with one of `between` in each gap.

    >>> interleave(["a", "b", "c"], ["1", "2"])
    'a1b2c'
    """
    return "".join(text + filler for text, filler in zip(around, [*between, ""], strict=True))


class Role(Enum):
    """How a span finds its place in the translation."""

    WORD = auto()  # Something stands in for it, and the model places that.
    TERM = auto()  # The same, for a glossary's translation.
    GAP = auto()  # The model reads a space, and the span takes the place of one of the translation's.
    MARK = auto()  # The model reads nothing, and the span keeps its position.
    LONE_TAG = auto()  # A word where it stands among the words, as an image may, and otherwise a mark.
    OPENING = auto()  # A pair goes round the words that are most like its own.
    CLOSING = auto()


class Span(NamedTuple):
    """A piece of a message that the model does not read.

    Attributes:
        name: What an opening span and its closing one share.
        is_break: Whether the text on each side of it is translated on its own.
        stand_in: What the model is first shown for a word.
    """

    text: str
    role: Role = Role.WORD
    name: str = ""
    is_break: bool = False
    stand_in: str = ""


class Vault:
    """The spans of one message, each under the character that is its key."""

    def __init__(self) -> None:
        self.spans: dict[str, Span] = {}
        self._keys: dict[Span, str] = {}

    def hide(self, span: Span) -> str:
        """Return the span's key, which equal spans share."""
        if span not in self._keys:
            self._keys[span] = self.hide_apart(span)
        return self._keys[span]

    def hide_apart(self, span: Span) -> str:
        """Return a new key for the span, by which it can be told from an equal one."""
        if len(self.spans) == _MOST_SPANS:
            raise UsageError(f"A line has more than {_MOST_SPANS:,} different tags, placeholders and terms.")
        key = chr(_FIRST_KEY + len(self.spans))
        self.spans[key] = span
        return key
