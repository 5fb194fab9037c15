"""Carry through a translation what the model is not to read: hidden spans, emoji, and names in another script."""

import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate, chain
from typing import NamedTuple

import regex

from ...data.languages import UNSPACED
from ...data.stand_ins import NUMBERS
from .checks import LITERAL
from .protected import KEY, interleave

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
    """A sentence with stand-ins. `originals` maps each stand-in, in lower case, to the text that it replaces."""

    text: str
    originals: dict[str, str]

    def unmask(self, translation: str) -> str | None:
        """Return the translation with the originals put back, or None unless it has each stand-in exactly once."""
        pattern = _alone(*self.originals)
        if sorted(found.lower() for found in pattern.findall(translation)) != sorted(self.originals):
            return None
        return pattern.sub(lambda found: self.originals[found[0].lower()], translation)


class Bare(NamedTuple):
    """A sentence without its `spans`. Each has the share of the sentence's words that came before it."""

    text: str
    spans: tuple[tuple[float, str], ...] = ()

    def unmask(self, translation: str) -> str:
        """Return the translation with each span as far through it as it was through the source. This cannot fail."""
        if not self.spans:
            return translation
        body = translation.rstrip(_STOPS)
        words = body.split()
        # Words get half positions, so that a span's whole position falls between two of them.
        places = [(index + 0.5, word) for index, word in enumerate(words)]
        places += [(round(share * len(words)), span) for share, span in self.spans]
        places.sort(key=lambda place: place[0])
        return " ".join(text for _, text in places) + translation[len(body) :]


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
        """Return whether the model can read every character of a text."""
        return all(map(self._knows, set(text) - {" "}))

    def unseen(self, text: str) -> list[str]:
        """Return the distinct letters of a text that the model cannot read."""
        letters = [character for character in _CHARACTER.findall(text) if character[0].isalpha()]
        return list(dict.fromkeys(letter for letter in letters if not self.reads(letter)))

    def shield(self, sentence: str, stand_ins: Mapping[str, str], carried: Collection[str] = ()) -> Shielded:
        """Return the forms in which the model can read a sentence. One with nothing to translate is all `before`.

        `stand_ins` are by key. `carried` are pieces of the sentence that get a stand-in although the model reads them.
        """
        if not _LETTER.search(LITERAL.sub("", sentence)):
            return Shielded(before=sentence)
        if self.reads(sentence) and not carried:
            return Shielded((Bare(sentence),))
        start = _LEADING_LABELS.match(sentence).end()
        value = _TRAILING_VALUE.match(sentence)
        end = value.start() if value else len(sentence)
        characters = [self._plain(character) for character in _CHARACTER.findall(sentence[start:end])]
        before, text, after = self._without_pictures(characters)
        before = sentence[:start] + before
        after += sentence[end:]
        text = _WORD.sub(lambda word: self._without_accents(word[0]), text)
        spans = self._spans_to_carry(text, carried)
        edges = [0, *chain.from_iterable(spans), len(text)]
        rest = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
        if not self._has_known_letters(LITERAL.sub("", " ".join(rest))):
            return Shielded(before=sentence)
        originals = [text[start:end] for start, end in spans]
        *words_before, words = accumulate(len(_WORD.findall(part)) for part in rest)
        shares = [count / words for count in words_before]
        bare = Bare(_tidy(" ".join(rest)), tuple(zip(shares, originals, strict=True)))
        return Shielded((*self._masked(rest, originals, stand_ins), bare), before, after)

    def _has_known_letters(self, text: str) -> bool:
        return any(map(self._knows, _LETTER.findall(text)))

    def _plain(self, character: str) -> str:
        """Return a form of the character that the model reads, such as u and two dots for ü, or else itself."""
        forms = [character, unicodedata.normalize("NFD", character), character.translate(_PLAIN_FORMS)]
        if not _HAS_NO_PLAIN_FORM.search(character):
            forms.append(" " if character.isspace() else unicodedata.normalize("NFKC", character))
        return next(filter(self.reads, forms), character)

    def _without_pictures(self, characters: list[str]) -> tuple[str, str, str]:
        """Return the pictures before a sentence, its text, and the pictures after it.

        Pictures say the same wherever they stand, so those inside a sentence go to its end.
        """
        is_picture = [bool(_PICTURE.search(character)) and not self.reads(character) for character in characters]
        kept = [index for index, character in enumerate(characters) if character.strip() and not is_picture[index]]
        start = kept[0] if kept else 0
        end = kept[-1] + 1 if kept else 0
        text = "".join(" " if is_picture[index] else characters[index] for index in range(start, end))
        moved = "".join(characters[index] for index in range(start, end) if is_picture[index])
        before = "".join(characters[:start])
        after = f" {moved}".rstrip() + "".join(characters[end:])
        return before, _tidy(text), after

    def _without_accents(self, word: str) -> str:
        """Drop the accents that the model cannot read from a common word, as in naive. A name keeps its spelling."""
        if word[0].isupper() or self.reads(word):
            return word
        bare = "".join(
            each if self.reads(each) else unicodedata.normalize("NFD", each)[0] for each in _CHARACTER.findall(word)
        )
        return bare if self.reads(bare) else word

    def _spans_to_carry(self, text: str, carried: Collection[str]) -> list[tuple[int, int]]:
        """Return the ranges of the `carried` pieces, and of unreadable words and marks. Neighbours are joined."""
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
        """Yield the sentence with one set of stand-ins after another. `rest` is the text around the originals."""
        if not 0 < len(originals) <= len(NUMBERS):
            return
        text = " ".join(rest)
        # Each scheme has the stand-ins that are preferred for particular spans, and a pool for the others.
        schemes = [(stand_ins, _NAMES), ({}, _NAMES), ({}, NUMBERS)]
        is_taught = self._carries_numbers and self.reads("".join(NUMBERS))  # What loses numbers loses names too.
        if is_taught or not regex.search(rf"\p{{L}}|{KEY.pattern}", "".join(originals)):
            counts = {key: stand_ins[key] for key in originals if stand_ins.get(key, "").isdigit()}
            schemes = [(counts, NUMBERS), ({}, NUMBERS)]
        tried = []
        for preferred, pool in schemes:
            chosen = self._choose_stand_ins(text, originals, preferred, pool)
            if chosen is not None and chosen not in tried:
                tried.append(chosen)
                by_stand_in = {stand_in.lower(): original for stand_in, original in chosen.items()}
                yield Masked(interleave(rest, chosen), by_stand_in)

    def _choose_stand_ins(
        self, text: str, originals: list[str], preferred: Mapping[str, str], pool: Sequence[str]
    ) -> dict[str, str] | None:
        """Map a stand-in that the model reads, and `text` lacks, to each original. Return None if there are too few."""
        chosen: dict[str, str] = {}
        for original in originals:
            options = [preferred.get(original, "")]
            if options[0].isdigit() or original[0].isdigit():
                options += NUMBERS
            options += pool
            taken = " ".join([text, *chosen])
            for option in options:
                if option and self.reads(option) and not _alone(option).search(taken):
                    chosen[option] = original
                    break
            else:
                return None
        return chosen


def _tidy(text: str) -> str:
    """Remove the spaces that are left where something was taken out."""
    return regex.sub(r"(?<! ) +(?=[.,])|(?<= ) +", "", text).strip()


def _alone(*texts: str) -> regex.Pattern:
    """Return a pattern that finds any of these texts, in any case, but not inside a longer word or number."""
    words = "|".join(map(regex.escape, sorted(texts, key=len, reverse=True)))
    return regex.compile(rf"(?<![\p{{Cased}}\d]|\d[.,])(?:{words})(?![\p{{Cased}}\d]|[.,]\d)", regex.IGNORECASE)
