"""Tell a message's prose from its layout and syntax, and put the two together again after translation."""

import html
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import regex

from .printf import is_unnumbered, numbered
from .protected import BRACES, KEY, MARKUP, TAG, Role, Span, Vault, interleave

_NO_BREAK_SPACE = r"(?:[\xa0\u202f]|&nbsp;|&#160;|&#x[aA]0;)"
_NEW_LINE = r"(?:\r?\n|\\n)"
_EDGE_OF_WORD = r"\p{Cased}\d_*\\"
# In the order in which they are tried. Each group's name says what is done with it.
_KINDS = {
    "choice": rf"(?=\{{\s*+\w++\s*+,\s*+(?P<selector>plural|selectordinal|select)\s*+,){BRACES}",
    "statement": r"\{%(?:[^{%]|%(?!\}))*+%\}|\{\{\s*+(?:[#/^]|else\b)[^{}]*+\}\}",
    "markup": MARKUP.pattern,
    "pair": (
        r"(?P<opening>!?\[)(?P<inside>(?:[^\[\]]|\[[^\[\]]*+\])++)(?P<closing>\]\((?:[^()]|\([^()]*+\))*+\))"
        rf"|(?<![{_EDGE_OF_WORD}])(?P<opening>\*{{1,3}}+|~~|_)(?P<inside>(?![\s.])[^*~_\n]++(?<!\s))"
        rf"(?P<closing>(?P=opening))(?![{_EDGE_OF_WORD}])"
        r"|(?P<opening>[\u202a\u202b\u202d\u202e\u2066-\u2068])(?P<inside>[^\u202a-\u202e\u2066-\u2069]++)"
        r"(?P<closing>[\u202c\u2069])"
    ),
    # A long line that goes on in lower case was only wrapped. French has no-break spaces that no other language wants.
    "gap": (
        rf"(?= ?[\r\n\\])(?<=[^\n\\]{{40}}[\p{{L}},]) ?{_NEW_LINE} *+(?=\p{{Ll}})"
        rf"|(?<!«){_NO_BREAK_SPACE}(?![:;!?»]|(?<=\d.)\d{{3}})"
    ),
    # Colours for a terminal, marks of direction, and the sign of a menu's shortcut.
    "mark": r"\x1b\[[\d;]*+m|[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]|(?<!\S)[_&](?=\p{Lu}\p{Ll}++\b(?!;))",
    # Two spaces may be a slip of the finger, unless they follow a command's option.
    "layout": r"(?:[\p{Cc}\u2028\u2029]|\\[nrtfv](?![a-z]++\{))++| {3,}+| {2}(?<=(?<!\S)--?\w\S{0,40} {2})",
    "word": rf"\\u[0-9a-fA-F]{{4}}|\\x[0-9a-fA-F]{{2}}|\\[A-Za-z]++|\\[^\s\"']|&lt;[^&]{{1,100}}&gt;|{KEY.pattern}",
    "escape": r"""\\["']|&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]\w{1,30});""",
    "hash": "#",
}
_SYNTAX = regex.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()))
_BRANCH = regex.compile(rf"(?P<label>[^{{}}]*+)(?P<branch>{BRACES})")
_SINGULAR = regex.compile(r"(?:\bone|=1)\s*$")
_COUNT = regex.compile(r"%[^a-z]*[hljzt]*[diuf]$|%.*PRI[diu]|\W(n|\w*(count|num|total)\w*)\W", regex.IGNORECASE)
_BLOCK = regex.compile(r"(?i)p|br|hr|div|[uod]l|li|d[td]|t[rdh]|table|h[1-6]|title|section|blockquote|option")
# In a message of ICU, an apostrophe before a brace or a # would quote it.
_QUOTING_APOSTROPHE = regex.compile(rf"'(?={KEY.pattern}|$)")
# These numbers stand in for a count, in a singular branch and elsewhere.
_ONE = "1"
_SEVERAL = "17"
_LONGEST_NAMED = 60


class Choice(NamedTuple):
    """A plural or a select of ICU. Each branch stands between two pieces of its `syntax`."""

    syntax: list[str]
    branches: list["Message"]


class Restored(NamedTuple):
    """A message's translation, with what went wrong (`faults`) and what else its reader should know (`notes`)."""

    text: str
    faults: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class Reading(NamedTuple):
    """What a model was trained on, and so is given as it is: tags and placeholders, or escapes such as `&quot;`."""

    markup: bool = False
    escapes: bool = False


_PROSE_ONLY = Reading()


class Message:
    """A line, or a branch of a plural, with everything but its prose hidden.

    Args:
        source: The text as it was given.
        reading: What stays in the text besides prose.
        count: In a branch of a plural, the number that stands in for `#`.
        is_branch: Whether it is a branch of a plural or a select.

    Attributes:
        text: The prose, with a key in the place of each span.
        choices: Its plurals and selects, by their keys.
    """

    def __init__(self, source: str, reading: Reading = _PROSE_ONLY, count: str = "", is_branch: bool = False) -> None:
        self.source = source
        self.vault = Vault()
        self.choices: dict[str, Choice] = {}
        self._reading = reading
        self._count = count
        self._is_branch = is_branch
        self._syntax: list[str] = []
        self._unnumbered: list[str] = []
        self._escapes: dict[str, str] = {}
        self._has_tags = False
        self.text = _SYNTAX.sub(self._hide, source)
        if self._has_tags and not reading.escapes:
            self._escapes = {"&": "&amp;", "<": "&lt;"} | self._escapes
        if self._escapes:  # What the message itself leaves bare stays so.
            bare = _SYNTAX.sub("", source)
            self._escapes = {character: escape for character, escape in self._escapes.items() if character not in bare}

    @property
    def reserved_marks(self) -> str:
        """The marks that are prose elsewhere, and syntax in this message."""
        has_printf = any(span.startswith("%") for span in self._syntax)
        marks = "%" if has_printf else ""
        if self._count:
            marks += "#"
        return marks

    def hide_term(self, translation: str) -> str:
        """Return a key for a glossary's translation, which a model may well copy."""
        return self.vault.hide(Span(translation, Role.TERM, stand_in=translation))

    def named(self, text: str) -> str:
        """Return a warning with its keys spelt out."""
        return KEY.sub(lambda key: self.vault.spans[key[0]].text[:_LONGEST_NAMED], text)

    def restore(self, translation: str, branches: Mapping[str, list[str]]) -> Restored:
        """Put the spans back into a translation of `text`. `branches` has each choice's translated branches."""
        escapes = str.maketrans(self._escapes)
        spans = {
            key: span.text.translate(escapes) if span.role is Role.TERM else span.text
            for key, span in self.vault.spans.items()
        }
        for key, choice in self.choices.items():
            spans[key] = interleave(choice.syntax, branches[key])
        if (self.choices or self._is_branch) and not _QUOTING_APOSTROPHE.search(self.text):
            translation = _QUOTING_APOSTROPHE.sub("’", translation)
        text = translation.translate(str.maketrans(self._escapes | spans))
        faults = () if self._is_branch else tuple(self._broken_syntax(text))

        order = sorted(self._unnumbered, key=translation.find)
        if order == self._unnumbered:
            return Restored(text, faults)
        can_be_numbered = not (self.choices or self._is_branch)
        forms = numbered([spans[key] for key in self._unnumbered]) if can_be_numbered else None
        if forms is None:
            return Restored(text, (*faults, "The placeholders have changed their order, and cannot be numbered."))
        spans |= zip(self._unnumbered, forms, strict=True)
        note = "The placeholders have changed their order, so they are numbered."
        if forms[0].startswith("%"):
            note += " C's printf takes that form, and Python's % does not."
        return Restored(translation.translate(str.maketrans(self._escapes | spans)), faults, (note,))

    def _broken_syntax(self, translation: str) -> Iterator[str]:
        """Yield a fault if the translation, read as a message, does not have the source's syntax."""
        if not self._syntax:
            return
        found = Message(translation)._syntax
        if lost := Counter(self._syntax) - Counter(found):
            yield f"The translation lacks this syntax: {' '.join(lost)[:_LONGEST_NAMED]}"
        elif added := Counter(found) - Counter(self._syntax):
            yield f"The translation has syntax that the source lacks: {' '.join(added)[:_LONGEST_NAMED]}"
        elif _loose_tags(translation) != _loose_tags(self.source):
            yield "The translation's tags are not nested as the source's are."
        elif self._reading.markup and _unnumbered_in(found) != _unnumbered_in(self._syntax):
            yield "The placeholders have changed their order."

    def _hide(self, found: regex.Match) -> str:
        """Return what takes the place of one match of `_SYNTAX` in the prose."""
        text = found[0]
        match next(kind for kind in _KINDS if found[kind] is not None):
            case "choice":
                return self._hide_choice(text, has_count=found["selector"] != "select")
            case "statement":
                self._syntax.append(text)
                return self.vault.hide(Span(text, Role.MARK, is_break=True))
            case "markup":
                return self._hide_markup(text)
            case "pair":
                return self._hide_pair(found["opening"], found["inside"], found["closing"])
            case "gap":
                return self.vault.hide(Span(text, Role.GAP))
            case "mark":
                return self.vault.hide(Span(text, Role.MARK))
            case "layout":
                return self.vault.hide(Span(text, Role.MARK, is_break=True))
            case "escape":
                return self._unescape(text)
            case "hash" if not self._count:
                return text
            case "hash":
                self._syntax.append(text)
                return self.vault.hide(Span(text, stand_in=self._count))
            case _:
                return self.vault.hide(Span(text))

    def _hide_choice(self, text: str, has_count: bool) -> str:
        choice = Choice(["{"], [])
        end = 1
        while found := _BRANCH.match(text, end):
            count = self._count
            if has_count:
                count = _ONE if _SINGULAR.search(found["label"]) else _SEVERAL
            choice.syntax[-1] += found["label"] + "{"
            choice.syntax.append("}")
            choice.branches.append(Message(found["branch"][1:-1], self._reading, count, is_branch=True))
            end = found.end()
        choice.syntax[-1] += text[end:]
        self._syntax.append("".join(choice.syntax))
        for branch in choice.branches:
            self._syntax += branch._syntax
        key = self.vault.hide_apart(Span(text))
        self.choices[key] = choice
        return key

    def _hide_markup(self, text: str) -> str:
        self._syntax.append(text)
        if self._reading.markup and not KEY.search(text):
            return text
        if tag := TAG.fullmatch(text):
            self._has_tags = True
            return self.vault.hide(_tag_span(tag))
        stand_in = ""
        if _COUNT.search(text[:_LONGEST_NAMED]):
            stand_in = self._count or _SEVERAL
        span = Span(text, stand_in=stand_in)
        if not is_unnumbered(text):
            return self.vault.hide(span)
        key = self.vault.hide_apart(span)
        self._unnumbered.append(key)
        return key

    def _hide_pair(self, opening: str, inside: str, closing: str) -> str:
        self._syntax.append(opening + closing)
        opening_key = self.vault.hide(Span(opening, Role.OPENING, name=opening))
        closing_key = self.vault.hide(Span(closing, Role.CLOSING, name=opening))
        return opening_key + _SYNTAX.sub(self._hide, inside) + closing_key

    def _unescape(self, escape: str) -> str:
        """Return the character that the model reads for an escape. Wherever it writes that, the escape is put back."""
        if self._reading.escapes:
            return escape
        character = escape[1] if escape.startswith("\\") else html.unescape(escape).replace("\xa0", " ")
        if character == " ":
            return character
        if len(character) != 1 or not character.isprintable() or character in "<>{}%#\\":
            return self.vault.hide(Span(escape))
        self._escapes[character] = escape
        return character


def _unnumbered_in(syntax: list[str]) -> list[str]:
    return [span for span in syntax if is_unnumbered(span)]


def _tag_span(tag: regex.Match) -> Span:
    name = tag["name"] or ""
    role = Role.OPENING
    if tag["closes"]:
        role = Role.CLOSING
    elif not name or tag[0].endswith("/>"):
        role = Role.LONE_TAG
    return Span(tag[0], role, name, is_break=not name or bool(_BLOCK.fullmatch(name)))


def _loose_tags(text: str) -> int:
    """Count the tags that are not part of a well-nested pair."""
    waiting: list[str] = []
    for tag in TAG.finditer(text):
        if not tag["name"] or tag[0].endswith("/>"):
            continue
        if tag["closes"] and waiting[-1:] == [tag["name"]]:
            waiting.pop()
        else:
            waiting.append(tag["closes"] + tag["name"])
    return len(waiting)
