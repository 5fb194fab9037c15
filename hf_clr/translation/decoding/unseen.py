"""Carry through a translation what the model cannot read: emoji, and names in another script."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import regex

_CHARACTER = regex.compile(r"\X")  # As a reader sees one: a flag, or a letter with its accent.
_PICTURE = regex.compile(r"[\p{Extended_Pictographic}\p{Regional_Indicator}\u20e3]")
_WORD = regex.compile(r"[^\s\p{P}](?:\S*[^\s\p{P}])?")
_LETTER, _LETTER_OR_DIGIT = regex.compile(r"\p{L}"), regex.compile(r"[\p{L}\p{N}]")
_PLAIN_FORMS = str.maketrans(
    dict.fromkeys("„“”«»", '"') | dict.fromkeys("‚‘’‹›", "'") | dict.fromkeys("‐‑–—−", "-") | {"。": "."}
) | dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
# Models tend to copy a lone capital, as they would an initial.
_STAND_INS = "XYZQ"


@dataclass
class Shielded:
    """A sentence without its pictures, which go `before` and `after` its translation.

    `masked` is `text` with a letter standing in for each of its `names`. It is used if the model copies those letters.
    """

    text: str
    before: str = ""
    after: str = ""
    masked: str = ""
    names: dict[str, str] = field(default_factory=dict)

    def unmask(self, translation: str) -> str | None:
        """The translation of `masked` with the names put back, if it has each stand-in exactly once."""
        pattern = _alone("".join(self.names))
        if sorted(letter.upper() for letter in pattern.findall(translation)) != sorted(self.names):
            return None
        return pattern.sub(lambda found: self.names[found[0].upper()], translation)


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
        if not self._has_known_letters(shielded.text):
            return Shielded("", before=sentence)
        self._mask_names(shielded)
        return shielded

    def _reads(self, text: str) -> bool:
        return all(map(self._knows, set(text) - {" "}))

    def _has_known_letters(self, text: str) -> bool:
        return any(map(self._knows, _LETTER.findall(text)))

    def _plain(self, character: str) -> str:
        """Another way to write it that the model reads, as ü is of u with two dots, if there is one."""
        forms = character, unicodedata.normalize("NFC", character), character.translate(_PLAIN_FORMS)
        if not (_PICTURE.search(character) or unicodedata.category(character[0]) == "No"):  # 10² is not 102.
            forms += (" " if character.isspace() else unicodedata.normalize("NFKC", character),)
        return next(filter(self._reads, forms), character)

    def _without_pictures(self, characters: list[str]) -> Shielded:
        """Pictures say the same wherever they stand, so those inside a sentence go to its end."""
        is_picture = [bool(_PICTURE.search(character)) and not self._reads(character) for character in characters]
        kept = [index for index, character in enumerate(characters) if character.strip() and not is_picture[index]]
        start, end = (kept[0], kept[-1] + 1) if kept else (0, 0)
        text = "".join(" " if is_picture[index] else characters[index] for index in range(start, end))
        moved = "".join(characters[index] for index in range(start, end) if is_picture[index])
        if moved:
            text = regex.sub(r" +(?=[ .,!?])", "", text)
        return Shielded(text, "".join(characters[:start]), f" {moved}".rstrip() + "".join(characters[end:]))

    def _mask_names(self, shielded: Shielded) -> None:
        text, spans = shielded.text, list[tuple[int, int]]()
        for word in _WORD.finditer(text):
            is_name = word[0][0].isupper() or not self._has_known_letters(word[0]) or "@" in word[0] or "://" in word[0]
            if is_name and not self._reads(word[0]):
                follows = spans and text[spans[-1][1] : word.start()].isspace()
                spans.append((spans.pop()[0] if follows else word.start(), word.end()))
        letters = [letter for letter in _STAND_INS if self._knows(letter) and not _alone(letter).search(text)]
        if 0 < len(spans) <= len(letters):
            for letter, (start, end) in reversed([*zip(letters, spans, strict=False)]):
                shielded.names[letter], text = text[start:end], text[:start] + letter + text[end:]
            shielded.masked = text


def _alone(letters: str) -> regex.Pattern:
    return regex.compile(rf"(?<![\p{{Cased}}\d])[{letters}](?![\p{{Cased}}\d]|-\p{{Cased}})", regex.IGNORECASE)
