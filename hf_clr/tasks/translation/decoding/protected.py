"""Spans that must come through a translation unchanged. Each is hidden as one character that no model reads."""

import html

import regex

from ....errors import UsageError

# Unicode's private-use plane 15. Those of its characters that a line has are hidden like any other span.
_FIRST_KEY, _MOST_SPANS = 0xF0000, 65_000
KEY = regex.compile(r"[\U000f0000-\U000fffff]")
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# A word, a character of a script without spaces, or a mark.
TOKEN = regex.compile(rf"(?=[{UNSPACED}])\X|[^\W{UNSPACED}]+|(?=\S)\X")

# Each repeat is bounded or cannot be given back, so that a hostile line takes linear time.
TAG = regex.compile(
    r"""<(?P<closes>/?)(?P<name>[A-Za-z][\w:.-]*+|\d++)(?:\s(?:"[^"<]*+"|'[^'<]*+'|[^<>])*+)?/?>|<[!?][^<>]*+>"""
)
_IN_ADDRESS = rf"""[^\s<>"`()\[\]{UNSPACED}\u3000-\u303f\uff00-\uffef]"""
_ADDRESS_END = rf"(?:[.,;:!?'’”»]*+(?:(?![.,;:!?'’”»]){_IN_ADDRESS}|\({_IN_ADDRESS}*+\)))"
_KINDS = (
    r"<(?P<verbatim>code|pre|script|style)\b[^<>]*+>(?:(?!</?(?P=verbatim)\b).)*+</(?P=verbatim)>",
    r"(?<!`)`++[^`]++`++",
    TAG.pattern,
    r"\{\{[^{}]{0,100}\}\}|\$?\{[^{}\s]{0,100}\}",
    r"(?<!\d)%(?:\d{1,2}\$|\(\w{1,50}\))?[-+0#]?\d{0,3}(?:\.\d{1,2})?l{0,2}[sdifuxXegc@](?![a-z]{3})|%%",
    r"(?a:(?<![\w.+-])[\w.+-]{1,64}+@[\w-]++(?:\.[\w-]++)++)",
    rf"(?i:(?<![a-z])(?:(?:https?|ftp)://|www\.)){_ADDRESS_END}++",
    rf"(?a:(?<![\w.-])[\w.-]{{1,100}}\.(?:com|org|net|io|gov|edu)\b)(?:(?=[/?]){_ADDRESS_END}++)?",
    KEY.pattern,
)
MARKUP = regex.compile("|".join(_KINDS))
_ENTITY = regex.compile(r"&lt;[^&]{1,100}&gt;|&#?\w{1,30};")
_COUNT = regex.compile(r"%[^a-z]*l*[dif]$|\W(n|\w*(count|num|total)\w*)\W", regex.IGNORECASE)


class Vault:
    """The spans of one line, each under the character that is its key.

    Attributes:
        stand_ins: What a model is first shown for some of them.
    """

    def __init__(self) -> None:
        self.spans: dict[str, str] = {}
        self.stand_ins: dict[str, str] = {}
        self._keys: dict[str, str] = {}
        self._escapes: dict[int, str] = {}

    def hide_markup(self, line: str) -> str:
        """Tags, placeholders, code and addresses. In a line with tags, the model reads `&amp;` as `&`."""
        line = MARKUP.sub(lambda found: self.hide(found[0], "17" if _COUNT.search(found[0][:99]) else ""), line)
        if not any(map(TAG.match, self.spans.values())):
            return line
        rest = _ENTITY.sub("", line)  # What the line itself leaves bare stays so.
        self._escapes = {ord(bare): entity for bare, entity in (("&", "&amp;"), ("<", "&lt;")) if bare not in rest}
        return _ENTITY.sub(lambda found: self._decoded(found[0]), line)

    def _decoded(self, entity: str) -> str:
        text = html.unescape(entity).replace("\xa0", " ")
        return text if len(text) == 1 and text.isprintable() and text not in "<>" else self.hide(entity)

    def hide(self, span: str, stand_in: str = "") -> str:
        if span not in self._keys:
            if len(self._keys) == _MOST_SPANS:
                raise UsageError(f"A line has more than {_MOST_SPANS:,} different tags, placeholders and terms.")
            key = self._keys[span] = chr(_FIRST_KEY + len(self._keys))
            self.spans[key], self.stand_ins[key] = span, stand_in
        return self._keys[span]

    def hide_text(self, text: str) -> str:
        """Words of the translation, which a model may well copy."""
        return self.hide(text.translate(self._escapes), text)

    def restore(self, translation: str) -> str:
        return translation.translate(self._escapes | {ord(key): span for key, span in self.spans.items()})


def keeps_markup(line: str, translation: str) -> bool:
    """Whether both have the same spans, and the translation's tags are as well nested as the line's."""
    (spans, loose), (kept, own) = (
        (sorted(found[0] for found in MARKUP.finditer(text)), _loose_tags(text)) for text in (line, translation)
    )
    return spans == kept and loose == own


def _loose_tags(text: str) -> int:
    waiting: list[str] = []
    for tag in (tag for tag in TAG.finditer(text) if tag["name"] and not tag[0].endswith("/>")):
        if tag["closes"] and waiting[-1:] == [tag["name"]]:
            waiting.pop()
        else:
            waiting.append(tag["closes"] + tag["name"])
    return len(waiting)
