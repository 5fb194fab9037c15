"""Give a sentence in capitals, or in lower case, the spelling that a model is used to."""

import math
import unicodedata
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import regex

from .checks import LITERAL

_WORD = regex.compile(r"(?<![\w'’])\p{Cased}[\p{Cased}\p{M}]*+(?!\w)|(?<=\w['’])\p{Cased}+")
_CAPITAL = regex.compile(r"\p{Lu}")
_OTHER_LETTER = regex.compile(r"[^\P{L}\p{Lu}ß]")
_GREEK_ACCENT = regex.compile(r"(?<=\p{Greek}\p{M}?)\u0301")
_FEWEST_CAPITALS = 3
# A word or two in lower case may be a dictionary's entry, whose case is its meaning.
_FEWEST_SMALL_WORDS = 3
_WORDS_REMEMBERED = 100_000
# Ids begin at 0. With this added, each has a positive logarithm.
_RANK_OFFSET = 2
# These have an i with a dot and one without, in both cases.
_TURKIC = {"tr", "az", "crh", "gag"}


def is_in_capitals(sentence: str) -> bool:
    return not _OTHER_LETTER.search(sentence) and len(_CAPITAL.findall(sentence)) >= _FEWEST_CAPITALS


def upper(text: str, language: str) -> str:
    """Return the text in capitals, as the language writes them.

    >>> upper("kedi", "tr"), upper("καλημέρα", "el")
    ('KEDİ', 'ΚΑΛΗΜΕΡΑ')
    """
    if language == "el":
        return unicodedata.normalize("NFC", _GREEK_ACCENT.sub("", unicodedata.normalize("NFD", text.upper())))
    if language in _TURKIC:
        text = text.replace("i", "İ")
    return text.upper()


def lower(text: str, language: str) -> str:
    """Return the text in lower case, as the language writes it."""
    if language in _TURKIC:
        text = text.replace("I", "ı")
    return text.replace("İ", "i").lower()


def capitalized(text: str, language: str) -> str:
    """Return the text as it begins a sentence. A first word with a capital of its own, such as iPhone, stays."""
    if not text.partition(" ")[0].islower():
        return text
    if text[0] == "i" and language in _TURKIC:
        return "İ" + text[1:]
    return text[0].title() + text[1:]


class Recased(NamedTuple):
    """What the model reads of a sentence, and how its translation is given the source's case."""

    text: str
    restore: Callable[[str], str] = str


class Truecaser:
    """Guesses each word's usual case from the model's vocabulary.

    A vocabulary spends the fewest pieces, and the earliest, on the spelling that was commonest in its corpus.

    `encode` gives a text's ids, and `reads` says whether the model knows all of its characters.
    """

    def __init__(self, encode: Callable[[str], list[int]], reads: Callable[[str], bool], language: str) -> None:
        self._encode = encode
        self._reads = reads
        self._language = language
        self._usual = lru_cache(_WORDS_REMEMBERED)(self._spell)
        self._capital_if_sure = lru_cache(_WORDS_REMEMBERED)(self._add_capital)

    def __call__(self, sentence: str, target_language: str) -> Recased:
        """Respell a sentence that is all in capitals or all in lower case. Any other stays as it is."""
        if is_in_capitals(sentence):
            return Recased(self._respell(sentence, self._usual), partial(upper, language=target_language))
        if not sentence.islower() or len(sentence.split()) < _FEWEST_SMALL_WORDS:
            return Recased(sentence)
        text = self._respell(sentence, self._capital_if_sure)
        # A word that the model copies, as it would a password, comes out as it was typed.
        typed = dict(zip(_WORD.findall(text), _WORD.findall(sentence), strict=True))
        return Recased(text, partial(_WORD.sub, lambda word: typed.get(word[0], word[0])))

    def _respell(self, sentence: str, spell: Callable[[str, bool], str]) -> str:
        """Replace each word by `spell(word, is_first)`. Codes such as MP3 and MAX_SIZE stay as they are."""
        opening = regex.search(r"[^\s\p{P}]", sentence)
        first = opening.start() if opening else 0
        literal: set[int] = set()
        for found in LITERAL.finditer(sentence):
            literal.update(range(found.start(), found.end()))

        def respell(word: regex.Match) -> str:
            if word.start() in literal:
                return word[0]
            if sentence[word.start() - 1 : word.start()] in ("'", "’") and word.start() != first:
                return lower(word[0], self._language)
            return spell(word[0], word.start() == first)

        return _WORD.sub(respell, sentence)

    def _add_capital(self, word: str, is_first: bool) -> str:
        """Return a lower-case word with a capital, if the vocabulary clearly prefers that."""
        capital = capitalized(word, self._language)
        if not (self._reads(capital) and _WORD.fullmatch(capital)):
            return word
        pieces = len(self._encode(word))
        capital_pieces = len(self._encode(capital))
        if is_first:
            return capital if capital_pieces <= pieces else word
        # Where the vocabulary has a piece for each, as it may for essen and Essen, they may be two words.
        is_in_doubt = pieces == capital_pieces == len(self._encode("")) + 1
        return word if is_in_doubt else self._commonest([word, capital])

    def _spell(self, word: str, is_first: bool) -> str:
        """Return the usual spelling of a word that was typed in capitals."""
        small = lower(word, self._language)
        usual = self._commonest([small, capitalized(small, self._language), word])
        if self._language == "de" and "ss" in small:
            with_sharp_s = small.replace("ss", "ß")
            sharp = self._commonest([with_sharp_s, capitalized(with_sharp_s, "de")])
            # Where the vocabulary knows both as well, as it may Masse and Maße, the letters stay as they were typed.
            if self._reads(sharp) and len(self._encode(sharp)) < len(self._encode(usual)):
                usual = sharp
        opening = capitalized(usual, self._language)
        is_as_usual = self._reads(opening) and len(self._encode(opening)) <= len(self._encode(usual))
        return opening if is_first and is_as_usual else usual

    def _commonest(self, spellings: list[str]) -> str:
        return min(filter(self._reads, spellings), key=self._rarity, default=spellings[-1])

    def _rarity(self, word: str) -> float:
        """Estimate how rare a spelling is, by Zipf's law, from each piece's rank. A tie goes to lower case."""
        rarity = sum(math.log(rank + _RANK_OFFSET) for rank in self._encode(word))
        return rarity if word.islower() else rarity + 1
