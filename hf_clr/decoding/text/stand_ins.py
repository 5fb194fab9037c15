"""Carry through a translation what the model is not to read: hidden spans, emoji, and names in another script."""

import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from itertools import accumulate, chain
from typing import NamedTuple

import regex

from ...data.languages import UNSPACED
from ...data.stand_ins import NUMBERS
from .checks import LITERAL
from .protected import KEY

_CHARACTER = regex.compile(r"\X")  # As a reader sees one: a flag, or a letter with its accent.
_PICTURE = regex.compile(r"(?![©®™])[\p{Extended_Pictographic}\p{Regional_Indicator}\u20e3]")
# Their plain forms mean something else: 10² is not 102.
_HAS_NO_PLAIN_FORM = regex.compile(rf"[\p{{No}}™]|{_PICTURE.pattern}")
_NEVER_READ = regex.compile(rf"[\p{{Emoji_Presentation}}\ufe0f\u20e3]|{KEY.pattern}")
# "5 €" is one word, and so is each character of a script without spaces.
_WORD = regex.compile(
    rf"\d[\d.,]{{0,20}} \p{{S}}|(?=[{UNSPACED}])\X|[^\s\p{{P}}](?:\p{{P}}{{0,9}}+[^\s\p{{P}}{UNSPACED}])*+"
)
# In "%d-byte", the word is prose.
_WORD_OR_MARK = regex.compile(rf"{KEY.pattern}(?=-\p{{L}}{{3}})|{_WORD.pattern}|\S")
# As in "%s: no such file: %s". These are outside the sentence's grammar, and so need no stand-in.
_LEADING_LABELS = regex.compile(rf"(?:{KEY.pattern}[^\p{{L}} ]*+(?<=:) ++)*+")
_TRAILING_VALUE = regex.compile(rf"(?r): ++[^\p{{L}}:]{{0,9}}{KEY.pattern}[^\p{{L}}]*$")
_LETTER = regex.compile(r"\p{L}")
_PLAIN_FORMS = str.maketrans(
    dict.fromkeys("„“”«»", '"') | dict.fromkeys("‚‘’‹›", "'") | dict.fromkeys("‐‑–—−", "-") | {"。": "."}
) | dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
# Models tend to copy common names and small numbers. Into another script, only the numbers.
_NAMES = ("Tom", "Max", "Anna", "Paul", "Eva", "Lisa", "Ben", "Laura")
_STOPS = ".!?。！？ "


class Masked(NamedTuple):
    """A sentence with a stand-in for each of its `originals`, which are by stand-in, in lower case."""

    text: str
    originals: dict[str, str]

    def unmask(self, translation: str) -> str | None:
        """Its translation with the originals put back, if that has each stand-in exactly once."""
        pattern = _alone(*self.originals)
        if sorted(found.lower() for found in pattern.findall(translation)) != sorted(self.originals):
            return None
        return pattern.sub(lambda found: self.originals[found[0].lower()], translation)


class Bare(NamedTuple):
    """A sentence without its `spans`. Each has the share of the sentence's words that came before it."""

    text: str
    spans: tuple[tuple[float, str], ...] = ()

    def unmask(self, translation: str) -> str:
        """Its translation with each span as far through it as it was through the sentence. This cannot fail."""
        if not self.spans:
            return translation
        words = (body := translation.rstrip(_STOPS)).split()
        places = [(index + 0.5, word) for index, word in enumerate(words)]
        places += [(round(share * len(words)), span) for share, span in self.spans]
        return " ".join(text for _, text in sorted(places, key=lambda each: each[0])) + translation[len(body) :]


class Shielded(NamedTuple):
    """A sentence without what the model is not to read. Its pictures go `before` and `after` the translation.

    The model is given each of the `forms` in turn, until it keeps one's stand-ins. With none, there is nothing to read.
    """

    forms: tuple[Masked | Bare, ...] = ()
    before: str = ""
    after: str = ""


class Alphabet:
    """The characters that a model reads. `knows` is asked once about each."""

    def __init__(self, knows: Callable[[str], bool], carries_numbers: bool = False) -> None:
        self._carries_numbers = carries_numbers
        self._knows = cache(lambda character: not _NEVER_READ.match(character) and knows(character))

    def reads(self, text: str) -> bool:
        return all(map(self._knows, set(text) - {" "}))

    def unseen(self, text: str) -> list[str]:
        return [*dict.fromkeys(each for each in _CHARACTER.findall(text) if each[0].isalpha() and not self.reads(each))]

    def shield(self, sentence: str, stand_ins: Mapping[str, str], carried: Collection[str] = ()) -> Shielded:
        """Return the forms in which the model can read a sentence. One with nothing to translate is all `before`.

        `stand_ins` are by key. `carried` are pieces of the sentence that get a stand-in although the model reads them.
        """
        if not _LETTER.search(LITERAL.sub("", sentence)):
            return Shielded(before=sentence)
        if self.reads(sentence) and not carried:
            return Shielded((Bare(sentence),))
        start = _LEADING_LABELS.match(sentence).end()
        end = value.start() if (value := _TRAILING_VALUE.match(sentence)) else len(sentence)
        before, text, after = self._without_pictures([*map(self._plain, _CHARACTER.findall(sentence[start:end]))])
        before = sentence[:start] + before
        after += sentence[end:]
        text = _WORD.sub(lambda word: self._without_accents(word[0]), text)
        spans = self._spans_to_carry(text, carried)
        edges = [0, *chain.from_iterable(spans), len(text)]
        rest = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
        if not self._has_known_letters(LITERAL.sub("", " ".join(rest))):
            return Shielded(before=sentence)
        originals = [text[start:end] for start, end in spans]
        *earlier, words = accumulate(len(_WORD.findall(part)) for part in rest)
        bare = Bare(_tidy(" ".join(rest)), (*zip((count / words for count in earlier), originals, strict=True),))
        return Shielded((*self._masked(rest, originals, stand_ins), bare), before, after)

    def _has_known_letters(self, text: str) -> bool:
        return any(map(self._knows, _LETTER.findall(text)))

    def _plain(self, character: str) -> str:
        """Another way to write it that the model reads, as u with two dots is of ü, if there is one."""
        forms = [character, unicodedata.normalize("NFD", character), character.translate(_PLAIN_FORMS)]
        if not _HAS_NO_PLAIN_FORM.search(character):
            forms.append(" " if character.isspace() else unicodedata.normalize("NFKC", character))
        return next(filter(self.reads, forms), character)

    def _without_pictures(self, characters: list[str]) -> tuple[str, str, str]:
        """Pictures say the same wherever they stand, so those inside a sentence go to its end."""
        is_picture = [bool(_PICTURE.search(character)) and not self.reads(character) for character in characters]
        kept = [index for index, character in enumerate(characters) if character.strip() and not is_picture[index]]
        start, end = (kept[0], kept[-1] + 1) if kept else (0, 0)
        text = "".join(" " if is_picture[index] else characters[index] for index in range(start, end))
        moved = "".join(characters[index] for index in range(start, end) if is_picture[index])
        return "".join(characters[:start]), _tidy(text), f" {moved}".rstrip() + "".join(characters[end:])

    def _without_accents(self, word: str) -> str:
        """A common word can be read without them, as naive is. A name must come through as it is spelt."""
        if word[0].isupper() or self.reads(word):
            return word
        bare = "".join(
            each if self.reads(each) else unicodedata.normalize("NFD", each)[0] for each in _CHARACTER.findall(word)
        )
        return bare if self.reads(bare) else word

    def _spans_to_carry(self, text: str, carried: Collection[str]) -> list[tuple[int, int]]:
        """The `carried` pieces, and the words and lone marks that the model cannot read. Neighbours are joined."""
        found = [each.span() for each in _WORD_OR_MARK.finditer(text) if not self.reads(each[0])]
        if carried:
            found += [each.span() for each in _alone(*carried).finditer(text)]
        spans: list[tuple[int, int]] = []
        for start, end in sorted(found):
            if spans and not text[spans[-1][1] : start].strip():
                spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
            else:
                spans.append((start, end))
        return spans

    def _masked(self, rest: list[str], originals: list[str], stand_ins: Mapping[str, str]) -> Iterator[Masked]:
        """`rest` is the text round the originals."""
        if not 0 < len(originals) <= len(NUMBERS):
            return
        text = " ".join(rest)
        tried = []
        kinds = [(stand_ins, _NAMES), ({}, _NAMES), ({}, NUMBERS)]
        is_taught = self._carries_numbers and self.reads("".join(NUMBERS))  # What loses numbers loses names too.
        if is_taught or not regex.search(rf"\p{{L}}|{KEY.pattern}", "".join(originals)):
            counts = {key: stand_ins[key] for key in originals if stand_ins.get(key, "").isdigit()}
            kinds = [(counts, NUMBERS), ({}, NUMBERS)]
        for own, kind in kinds:
            chosen: dict[str, str] = {}
            for original in originals:
                is_number = own.get(original, "").isdigit() or original[0].isdigit()
                options = (own.get(original), *(NUMBERS if is_number else ()), *kind)
                offered = (each for each in options if each and self.reads(each))
                free = (each for each in offered if not _alone(each).search(" ".join([text, *chosen])))
                chosen[next(free, "")] = original
            if "" not in chosen and chosen not in tried:
                tried.append(chosen)
                masked = "".join(chain.from_iterable(zip(rest, [*chosen, ""], strict=True)))
                yield Masked(masked, {stand_in.lower(): original for stand_in, original in chosen.items()})


def _tidy(text: str) -> str:
    """Without the spaces that are left where something was taken out."""
    return regex.sub(r"(?<! ) +(?=[.,])|(?<= ) +", "", text).strip()


def _alone(*texts: str) -> regex.Pattern:
    words = "|".join(map(regex.escape, sorted(texts, key=len, reverse=True)))
    return regex.compile(rf"(?<![\p{{Cased}}\d]|\d[.,])(?:{words})(?![\p{{Cased}}\d]|[.,]\d)", regex.IGNORECASE)
