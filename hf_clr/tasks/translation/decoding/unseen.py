"""Carry through a translation what the model cannot read: emoji, and names in another script."""

import unicodedata
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain
from typing import NamedTuple

import regex

_CHARACTER = regex.compile(r"\X")  # As a reader sees one: a flag, or a letter with its accent.
_PICTURE = regex.compile(r"[\p{Extended_Pictographic}\p{Regional_Indicator}\u20e3]")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# "5 €" is one word, and so is each character of a script without spaces.
_WORD = regex.compile(
    rf"\d[\d.,]{{0,20}} \p{{S}}|(?=[{_UNSPACED}])\X|[^\s\p{{P}}](?:[^\s{_UNSPACED}]*[^\s\p{{P}}{_UNSPACED}])?"
)
_WORD_OR_MARK = regex.compile(rf"{_WORD.pattern}|\S")
_LETTER, _LETTER_OR_DIGIT = regex.compile(r"\p{L}"), regex.compile(r"[\p{L}\p{N}]")
_PLAIN_FORMS = str.maketrans(
    dict.fromkeys("„“”«»", '"') | dict.fromkeys("‚‘’‹›", "'") | dict.fromkeys("‐‑–—−", "-") | {"。": "."}
) | dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
# Models tend to copy common names and small numbers. Into another script, only the numbers.
_NAMES, _NUMBERS = ("Tom", "Max", "Anna", "Paul"), ("17", "23", "42", "35")


class Masked(NamedTuple):
    """A sentence with a stand-in for each of its `originals`, which are by stand-in."""

    text: str
    originals: dict[str, str]

    def unmask(self, translation: str) -> str | None:
        """Its translation with the originals put back, if that has each stand-in exactly once."""
        pattern = _alone("|".join(self.originals))
        if sorted(found.title() for found in pattern.findall(translation)) != sorted(self.originals):
            return None
        return pattern.sub(lambda found: self.originals[found[0].title()], translation)


class Shielded(NamedTuple):
    """A sentence without what the model cannot read. Its pictures go `before` and `after` the translation.

    `text` is the sentence without its `spans`. Each of `masked` keeps their places, if the model copies its stand-ins.
    """

    text: str
    before: str = ""
    after: str = ""
    spans: tuple[str, ...] = ()
    masked: tuple[Masked, ...] = ()

    def with_spans(self, translation: str) -> str:
        """A translation of `text`, with what was taken out put back before its last stop."""
        body = translation.rstrip(".!?。！？ ")
        return " ".join(filter(None, [body, *self.spans])) + translation[len(body) :] if self.spans else translation

    @property
    def forms(self) -> list[str]:
        """What the model is given."""
        return [self.text, *(one.text for one in self.masked)] if self.text else []


class Alphabet:
    """The characters that a model reads. `knows` is asked once about each."""

    def __init__(self, knows: Callable[[str], bool]) -> None:
        self._knows = cache(knows)

    def unseen(self, text: str) -> list[str]:
        if self._reads(text):
            return []
        return [*dict.fromkeys(character for character in _CHARACTER.findall(text) if not self._reads(character))]

    def shield(self, sentence: str) -> Shielded:
        """A sentence with nothing for the model to translate is all `before`."""
        if not _LETTER_OR_DIGIT.search(sentence):
            return Shielded("", before=sentence)
        if self._reads(sentence):
            return Shielded(sentence)
        shielded = self._without_pictures([*map(self._plain, _CHARACTER.findall(sentence))])
        text = _WORD.sub(lambda word: self._without_accents(word[0]), shielded.text)
        spans = self._unreadable_spans(text)
        edges = [0, *chain.from_iterable(spans), len(text)]
        rest = _tidy(" ".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)))
        if not self._has_known_letters(rest):
            return Shielded("", before=sentence)
        originals = tuple(text[start:end] for start, end in spans)
        return shielded._replace(text=rest, spans=originals, masked=(*self._masked(text, spans),))

    def _reads(self, text: str) -> bool:
        return all(map(self._knows, set(text) - {" "}))

    def _has_known_letters(self, text: str) -> bool:
        return any(map(self._knows, _LETTER.findall(text)))

    def _plain(self, character: str) -> str:
        """Another way to write it that the model reads, as ü is of u with two dots, if there is one."""
        forms = [character, unicodedata.normalize("NFC", character), character.translate(_PLAIN_FORMS)]
        if not (_PICTURE.search(character) or unicodedata.category(character[0]) == "No"):  # 10² is not 102.
            forms.append(" " if character.isspace() else unicodedata.normalize("NFKC", character))
        return next(filter(self._reads, forms), character)

    def _without_pictures(self, characters: list[str]) -> Shielded:
        """Pictures say the same wherever they stand, so those inside a sentence go to its end."""
        is_picture = [bool(_PICTURE.search(character)) and not self._reads(character) for character in characters]
        kept = [index for index, character in enumerate(characters) if character.strip() and not is_picture[index]]
        start, end = (kept[0], kept[-1] + 1) if kept else (0, 0)
        text = "".join(" " if is_picture[index] else characters[index] for index in range(start, end))
        moved = "".join(characters[index] for index in range(start, end) if is_picture[index])
        return Shielded(_tidy(text), "".join(characters[:start]), f" {moved}".rstrip() + "".join(characters[end:]))

    def _without_accents(self, word: str) -> str:
        """A common word can be read without them, as naive is. A name must come through as it is spelt."""
        if word[0].isupper() or self._reads(word) or "@" in word or "://" in word:
            return word
        bare = "".join(
            each if self._reads(each) else unicodedata.normalize("NFD", each)[0] for each in _CHARACTER.findall(word)
        )
        return bare if self._reads(bare) else word

    def _unreadable_spans(self, text: str) -> list[tuple[int, int]]:
        """Whole words, and marks on their own. Neighbours are joined."""
        spans: list[tuple[int, int]] = []
        for found in _WORD_OR_MARK.finditer(text):
            if not self._reads(found[0]):
                follows = spans and not text[spans[-1][1] : found.start()].strip()
                spans.append((spans.pop()[0] if follows else found.start(), found.end()))
        return spans

    def _masked(self, text: str, spans: list[tuple[int, int]]) -> Iterator[Masked]:
        originals = [text[start:end] for start, end in spans]
        for kind in (_NAMES, _NUMBERS) if any(map(_LETTER.search, originals)) else (_NUMBERS,):
            free = [one for one in kind if self._reads(one) and not _alone(one).search(text)]
            if 0 < len(spans) <= len(free):
                masked = text
                for stand_in, (start, end) in reversed([*zip(free, spans, strict=False)]):
                    masked = masked[:start] + stand_in + masked[end:]
                yield Masked(masked, dict(zip(free, originals, strict=False)))


def _tidy(text: str) -> str:
    """Without the spaces that are left where something was taken out."""
    return regex.sub(r"(?<! ) +(?=[.,])|(?<= ) +", "", text).strip()


def _alone(words: str) -> regex.Pattern:
    return regex.compile(rf"(?<![\p{{Cased}}\d]|\d[.,])(?:{words})(?![\p{{Cased}}\d]|[.,]\d)", regex.IGNORECASE)
