"""Take the tags out of a line, and put them round the matching words of its translation.

The model translates plain text, which is what it was trained on.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import regex

from ...data.languages import UNSPACED
from .checks import UNBROKEN
from .protected import KEY, TOKEN, Role, Span

_READ_BY_MODEL = (Role.WORD, Role.TERM, Role.GAP)
_IN_WORD = regex.compile(rf"[^\W{UNSPACED}]{{1,50}}")
_WORD_START = regex.compile(f"(?r){_IN_WORD.pattern}")
# Past these, a search would be slow, and tags keep their order and their share of the way through the sentence.
_MOST_PAIRED_TAGS = 200
_MOST_SEARCHED_TOKENS = 200
_WEIGHT_OF_PLACE = 0.15
_WEIGHT_OF_LENGTH = 0.25

Range = tuple[int, int]


class Segment(NamedTuple):
    """Where a sentence lies in the plain line, and in its translation."""

    source: Range
    target: Range


@dataclass
class Element:
    """A pair of tags, by their keys, round a range of the plain line. A lone tag has no `closing`."""

    opening: str
    start: int
    end: int
    closing: str = ""
    children: list["Element"] = field(default_factory=list)

    def walk(self) -> Iterator["Element"]:
        yield self
        for child in self.children:
            yield from child.walk()


class TaggedLine:
    """`blocks` are the plain line, cut where its layout or its tags part the text, as those of list items do."""

    def __init__(self, line: str, spans: Mapping[str, Span]) -> None:
        tags = {
            each.start(): span for each in KEY.finditer(line) if (span := spans[each[0]]).role not in _READ_BY_MODEL
        }
        pairs = _pair(tags)
        closing = {*pairs.values()}
        places = [at for at in tags if at in pairs or at in closing or not _is_word(line, at, tags[at])]
        self.plain = "".join(line[start + 1 : end] for start, end in pairwise([-1, *places, len(line)]))
        self._root = Element("", 0, len(self.plain))
        cuts = {0, len(self.plain)}
        open_elements = [self._root]
        for count, at in enumerate(places):
            if tags[at].is_break or (at in closing and at + 1 in pairs):
                cuts.add(at - count)
            if at in closing:
                element = open_elements.pop()
                text = self.plain[element.start : at - count]
                element.end = element.start + len(text.rstrip())
                element.closing = line[at]
                element.start = element.end - len(text.strip())
                if element.children:  # The spaces round a line break stay on their side of it.
                    element.start = min(element.start, element.children[0].start)
                    element.end = max(element.end, element.children[-1].end)
            else:
                open_elements[-1].children.append(element := Element(line[at], at - count, at - count))
                if at in pairs:
                    open_elements.append(element)
        self.blocks = [self.plain[start:end] for start, end in pairwise(sorted(cuts))]

    def phrases(self, sentences: Sequence[Range]) -> list[str]:
        """What its pairs enclose inside a sentence. Their own translations tell where they are in the line's."""
        inside = (each for each in self._root.walk() if _around(each, sentences) is not None)
        return ["".join(_whole_words(self.plain, each)) for each in inside]

    def render(self, translation: str, segments: Sequence[Segment], translate: Callable[[str], str]) -> str:
        if not self._root.children:
            return translation
        return _Placer(self.plain, translation, segments, translate).render(self._root, (0, len(translation)))


def _pair(tags: Mapping[int, Span]) -> dict[int, int]:
    """The place of each opening tag's closing one. Tags that cross a pair stay lone."""
    halves = {at: tag for at, tag in tags.items() if tag.role in (Role.OPENING, Role.CLOSING)}
    if len(halves) > _MOST_PAIRED_TAGS:
        return {}
    pairs = {}
    waiting = list[int]()
    for at, tag in halves.items():
        if tag.role is Role.OPENING:
            waiting.append(at)
        elif depths := [depth for depth, other in enumerate(waiting) if tags[other].name == tag.name]:
            pairs[waiting[depths[-1]]] = at
            del waiting[depths[-1] :]
    return pairs


def _is_word(line: str, at: int, tag: Span) -> bool:
    """A lone tag among the words, such as an image, is translated as a word."""
    if tag.is_break or tag.role is Role.MARK:
        return False
    before = line[max(at - 1, 0) : at]
    after = line[at + 1 : at + 2]
    return before == " " and not (after.isalnum() or KEY.match(after))


def _around(element: Element, sentences: Sequence[Range]) -> int | None:
    """The sentence of which a pair encloses a part."""
    index = bisect_right(sentences, element.start, key=lambda each: each[0]) - 1
    is_part = index >= 0 and element.start < element.end <= sentences[index][1]
    return index if is_part and element.closing and (element.start, element.end) != sentences[index] else None


class _Placer:
    def __init__(self, plain: str, text: str, segments: Sequence[Segment], translate: Callable[[str], str]) -> None:
        self._plain = plain
        self._text = text
        self._segments = segments
        self._translate = translate
        self._sentences = [segment.source for segment in segments]
        self._tokens = [token.span() for each in segments for token in UNBROKEN.finditer(text, *each.target)]

    def render(self, element: Element, within: Range) -> str:
        """Each child gets a range that no other has, so the result is well nested whatever the search finds."""
        placed = list[tuple[Range, int, Element]]()
        sought = []
        position = within[0]
        for number, child in enumerate(element.children):
            if _around(child, self._sentences) is None:
                start = min(max(self._project(child.start, opens=bool(child.closing)), position), within[1])
                position = min(max(self._project(child.end, closes=True), start), within[1])
                placed.append(((start, position), number, child))
            else:
                sought.append((number, child))
        for number, child in sought:
            edges = [within[0], *(edge for own in sorted(each[0] for each in placed) for edge in own), within[1]]
            free = [*zip(edges[::2], edges[1::2], strict=True)]
            placed.append((self._find(child, free), number, child))
        parts = [element.opening]
        position = within[0]
        for own, _, child in sorted(placed, key=lambda each: each[:2]):
            parts += [self._text[position : own[0]], self.render(child, own)]
            position = own[1]
        return "".join([*parts, self._text[position : within[1]], element.closing])

    def _project(self, offset: int, opens: bool = False, closes: bool = False) -> int:
        """The same place at a sentence's edge or between two, and inside one the token at the same share of it."""
        index = bisect_right(self._sentences, offset, key=lambda each: each[0]) - 1
        if closes and index > 0 and self._sentences[index - 1][1] == offset:
            index -= 1
        if index < 0:
            return offset
        (start, end), (first, last) = self._segments[index]
        if offset >= end:
            following = self._segments[index + 1].target[0] if index + 1 < len(self._segments) else len(self._text)
            return min(last + offset - end, following)
        if offset == start:
            return first
        aim = first + (offset - start) * (last - first) // (end - start)
        at = bisect_right(self._tokens, (aim, 0))
        side = not (opens or self._plain[offset - 1].isspace())
        edges = (token[side] for token in self._tokens[max(at - 1, 0) : at + 1])
        return min(edges, key=lambda edge: abs(edge - aim), default=aim)

    def _find(self, element: Element, free: list[Range]) -> Range:
        """The free tokens that are most like the phrase or its own translation, and else those in its place."""
        before, phrase, after = _whole_words(self._plain, element)
        phrase = before + phrase + after
        (start, end), (first, last) = self._segments[_around(element, self._sentences) or 0]
        scale = (last - first) / (end - start)
        wanted = [_trigrams(phrase), _trigrams(self._translate(phrase))]
        middle = first + ((element.start + element.end) / 2 - start) * scale
        length = len(phrase) * scale

        def fit(own: Range) -> float:
            grams = _trigrams(self._text[slice(*own)])
            likeness = max(2 * len(grams & each) / (len(grams) + len(each)) for each in wanted)
            distance = abs(sum(own) / 2 - middle) / (last - first)
            excess = abs(own[1] - own[0] - length)
            return likeness - _WEIGHT_OF_PLACE * distance - _WEIGHT_OF_LENGTH * min(excess / length, 1)

        def inner(own: Range) -> Range:
            """Of a word that was copied, the pair takes the same part as before."""
            return (own[0] + len(before), own[1] - len(after)) if self._text[slice(*own)] == phrase else own

        tokens = self._tokens[bisect_right(self._tokens, (first, 0)) : bisect_right(self._tokens, (last, 0))]
        if len(tokens) > _MOST_SEARCHED_TOKENS:
            windows = [(self._project(element.start, opens=True), self._project(element.end))]
        else:
            most = 2 * len(TOKEN.findall(phrase)) + 2
            windows = [(one[0], other[1]) for at, one in enumerate(tokens) for other in tokens[at : at + most]]
        windows = [own for own in windows if any(low <= inner(own)[0] < inner(own)[1] <= high for low, high in free)]
        nowhere = min((edge for own in free for edge in own), key=lambda edge: abs(edge - middle))
        return inner(max(windows, key=fit)) if windows else (nowhere, nowhere)


def _whole_words(plain: str, element: Element) -> tuple[str, str, str]:
    """What a pair encloses, between the rest of the words that it cuts, as in CO<sub>2</sub>."""
    before = _WORD_START.match(plain, endpos=element.start) if _IN_WORD.match(plain, element.start) else None
    after = _IN_WORD.match(plain, element.end) if _IN_WORD.match(plain, element.end - 1) else None
    return before[0] if before else "", plain[element.start : element.end], after[0] if after else ""


def _trigrams(text: str) -> set[str]:
    padded = f" {text.lower()} ".ljust(3)
    return {padded[start : start + 3] for start in range(len(padded) - 2)}
