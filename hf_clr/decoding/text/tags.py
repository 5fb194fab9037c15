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
# A phrase's translation may have this many tokens for each of its own, and this many more.
_WINDOW_RATIO = 2
_WINDOW_MARGIN = 2
# A window's likeness to the phrase is lowered by these weights, for being out of place and of another length.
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
    """A line with its tags taken out.

    Attributes:
        plain: The line without its tags.
        blocks: The plain line, cut where its layout or its tags part the text, as the tags of list items do.
    """

    def __init__(self, line: str, spans: Mapping[str, Span]) -> None:
        tags = {}
        for key in KEY.finditer(line):
            span = spans[key[0]]
            if span.role not in _READ_BY_MODEL:
                tags[key.start()] = span
        pairs = _pair(tags)
        closing = set(pairs.values())
        places = [at for at in tags if at in pairs or at in closing or not _is_word(line, at, tags[at])]
        self.plain = "".join(line[start + 1 : end] for start, end in pairwise([-1, *places, len(line)]))
        self._root = Element("", 0, len(self.plain))
        cuts = {0, len(self.plain)}
        open_elements = [self._root]
        for removed, at in enumerate(places):
            offset = at - removed  # The tag's place in the plain line.
            if tags[at].is_break or (at in closing and at + 1 in pairs):
                cuts.add(offset)
            if at in closing:
                element = open_elements.pop()
                text = self.plain[element.start : offset]
                element.end = element.start + len(text.rstrip())
                element.closing = line[at]
                element.start = element.end - len(text.strip())
                if element.children:  # The spaces round a line break stay on their side of it.
                    element.start = min(element.start, element.children[0].start)
                    element.end = max(element.end, element.children[-1].end)
            else:
                element = Element(line[at], offset, offset)
                open_elements[-1].children.append(element)
                if at in pairs:
                    open_elements.append(element)
        self.blocks = [self.plain[start:end] for start, end in pairwise(sorted(cuts))]

    def phrases(self, sentences: Sequence[Range]) -> list[str]:
        """Return the phrases that tag pairs enclose inside a sentence.

        A phrase's own translation tells where it is in the line's translation.
        """
        inside = (each for each in self._root.walk() if _around(each, sentences) is not None)
        return ["".join(_whole_words(self.plain, each)) for each in inside]

    def render(self, translation: str, segments: Sequence[Segment], translate: Callable[[str], str]) -> str:
        """Return the translation with the tags put back. `translate` gives the translation of a phrase."""
        if not self._root.children:
            return translation
        return _Placer(self.plain, translation, segments, translate).render(self._root, (0, len(translation)))


def _pair(tags: Mapping[int, Span]) -> dict[int, int]:
    """Map the place of each opening tag to that of its closing tag. Tags that cross a pair stay lone."""
    halves = {at: tag for at, tag in tags.items() if tag.role in (Role.OPENING, Role.CLOSING)}
    if len(halves) > _MOST_PAIRED_TAGS:
        return {}
    pairs = {}
    waiting: list[int] = []
    for at, tag in halves.items():
        if tag.role is Role.OPENING:
            waiting.append(at)
            continue
        depths = [depth for depth, other in enumerate(waiting) if tags[other].name == tag.name]
        if depths:
            innermost = depths[-1]
            pairs[waiting[innermost]] = at
            del waiting[innermost:]
    return pairs


def _is_word(line: str, at: int, tag: Span) -> bool:
    """Return whether a lone tag stands among the words, as an image may, and so is translated as a word."""
    if tag.is_break or tag.role is Role.MARK:
        return False
    before = line[max(at - 1, 0) : at]
    after = line[at + 1 : at + 2]
    return before == " " and not (after.isalnum() or KEY.match(after))


def _around(element: Element, sentences: Sequence[Range]) -> int | None:
    """Return the index of the sentence of which a tag pair encloses a part, but not the whole. Else return None."""
    index = bisect_right(sentences, element.start, key=lambda each: each[0]) - 1
    if index < 0 or not element.closing:
        return None
    is_inside = element.start < element.end <= sentences[index][1]
    is_whole = (element.start, element.end) == sentences[index]
    return index if is_inside and not is_whole else None


class _Placer:
    """Finds the places of a line's tags in its translation, `text`."""

    def __init__(self, plain: str, text: str, segments: Sequence[Segment], translate: Callable[[str], str]) -> None:
        self._plain = plain
        self._text = text
        self._segments = segments
        self._translate = translate
        self._sentences = [segment.source for segment in segments]
        self._tokens = [token.span() for each in segments for token in UNBROKEN.finditer(text, *each.target)]

    def render(self, element: Element, within: Range) -> str:
        """Return this range of the translation, with the element's tags around it and its children's inside.

        Each child gets a range that no other has, so the result is well nested whatever the search finds.
        """
        placed: list[tuple[Range, int, Element]] = []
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
            free = _free_ranges(within, [taken for taken, _, _ in placed])
            placed.append((self._find(child, free), number, child))
        parts = [element.opening]
        position = within[0]
        for (start, end), _, child in sorted(placed, key=lambda each: each[:2]):
            parts += [self._text[position:start], self.render(child, (start, end))]
            position = end
        return "".join([*parts, self._text[position : within[1]], element.closing])

    def _project(self, offset: int, opens: bool = False, closes: bool = False) -> int:
        """Return the place in the translation that matches an offset in the plain line.

        A sentence's edge, or a place between two sentences, stays so. A place inside a sentence goes to the token that
        is as far through the translation.
        """
        index = bisect_right(self._sentences, offset, key=lambda each: each[0]) - 1
        if closes and index > 0 and self._sentences[index - 1][1] == offset:
            index -= 1
        if index < 0:
            return offset
        (start, end), (target_start, target_end) = self._segments[index]
        if offset >= end:
            following = self._segments[index + 1].target[0] if index + 1 < len(self._segments) else len(self._text)
            return min(target_end + offset - end, following)
        if offset == start:
            return target_start
        aim = target_start + (offset - start) * (target_end - target_start) // (end - start)
        at = bisect_right(self._tokens, (aim, 0))
        is_before_token = opens or self._plain[offset - 1].isspace()
        nearby = self._tokens[max(at - 1, 0) : at + 1]
        edges = [token_start if is_before_token else token_end for token_start, token_end in nearby]
        return min(edges, key=lambda edge: abs(edge - aim), default=aim)

    def _find(self, element: Element, free: list[Range]) -> Range:
        """Return the free range that is most like the phrase or its translation, and else the one in its place."""
        before, phrase, after = _whole_words(self._plain, element)
        phrase = before + phrase + after
        (start, end), (target_start, target_end) = self._segments[_around(element, self._sentences) or 0]
        scale = (target_end - target_start) / (end - start)
        wanted = [_trigrams(phrase), _trigrams(self._translate(phrase))]
        middle = target_start + ((element.start + element.end) / 2 - start) * scale
        length = len(phrase) * scale

        def fit(window: Range) -> float:
            low, high = window
            grams = _trigrams(self._text[low:high])
            likeness = max(2 * len(grams & each) / (len(grams) + len(each)) for each in wanted)  # Dice's coefficient.
            distance = abs((low + high) / 2 - middle) / (target_end - target_start)
            excess = abs(high - low - length)
            return likeness - _WEIGHT_OF_PLACE * distance - _WEIGHT_OF_LENGTH * min(excess / length, 1)

        def inner(window: Range) -> Range:
            """Return what the pair encloses of a window. Of a word that was copied, that is the same part as before."""
            low, high = window
            if self._text[low:high] == phrase:
                return low + len(before), high - len(after)
            return window

        def is_free(window: Range) -> bool:
            low, high = inner(window)
            return any(free_start <= low < high <= free_end for free_start, free_end in free)

        first_token = bisect_right(self._tokens, (target_start, 0))
        end_token = bisect_right(self._tokens, (target_end, 0))
        tokens = self._tokens[first_token:end_token]
        if len(tokens) > _MOST_SEARCHED_TOKENS:
            windows = [(self._project(element.start, opens=True), self._project(element.end))]
        else:
            most_tokens = _WINDOW_RATIO * len(TOKEN.findall(phrase)) + _WINDOW_MARGIN
            windows = []
            for at, (low, _) in enumerate(tokens):
                windows += [(low, high) for _, high in tokens[at : at + most_tokens]]
        windows = [window for window in windows if is_free(window)]
        if windows:
            return inner(max(windows, key=fit))
        # With no room for it, the pair is left empty at the nearest free edge.
        edges = [edge for free_range in free for edge in free_range]
        nearest = min(edges, key=lambda edge: abs(edge - middle))
        return nearest, nearest


def _free_ranges(within: Range, taken: list[Range]) -> list[Range]:
    """Return the ranges of `within` that lie before, between and after the taken ones."""
    free = []
    position = within[0]
    for start, end in sorted(taken):
        free.append((position, start))
        position = end
    free.append((position, within[1]))
    return free


def _whole_words(plain: str, element: Element) -> tuple[str, str, str]:
    """Return what a pair encloses, with the rest of any word that it cuts before and after, as in CO<sub>2</sub>."""
    before = _WORD_START.match(plain, endpos=element.start) if _IN_WORD.match(plain, element.start) else None
    after = _IN_WORD.match(plain, element.end) if _IN_WORD.match(plain, element.end - 1) else None
    return before[0] if before else "", plain[element.start : element.end], after[0] if after else ""


def _trigrams(text: str) -> set[str]:
    padded = f" {text.lower()} ".ljust(3)
    return {padded[start : start + 3] for start in range(len(padded) - 2)}
