"""Give a sentence in capitals, or in lower case, the spelling that a model is used to."""

import math
from collections.abc import Callable
from functools import lru_cache

import regex

_WORD = regex.compile(r"(?<![\w'’])\p{Cased}[\p{Cased}\p{M}]*|(?<=\w['’])\p{Cased}+")
_CAPITAL, _OTHER_LETTER = regex.compile(r"\p{Lu}"), regex.compile(r"[^\P{L}\p{Lu}ß]")
_FEWEST_CAPITALS, _WORDS_REMEMBERED = 3, 100_000


def is_in_capitals(sentence: str) -> bool:
    return not _OTHER_LETTER.search(sentence) and len(_CAPITAL.findall(sentence)) >= _FEWEST_CAPITALS


class Truecaser:
    """A vocabulary spends the fewest pieces, and the earliest, on the spelling that was commonest in its corpus.

    `encode` gives a text's ids, and `reads` says whether the model knows all of its characters.
    """

    def __init__(self, encode: Callable[[str], list[int]], reads: Callable[[str], bool]) -> None:
        self._encode, self._reads = encode, reads
        self._usual = lru_cache(_WORDS_REMEMBERED)(self._spell)

    def __call__(self, sentence: str) -> str:
        """Any other sentence stays as it is."""
        if not (is_in_capitals(sentence) or sentence.islower()):
            return sentence
        first = (regex.search(r"[^\s\p{P}]", sentence) or regex.match("", "")).start()

        def respell(word: regex.Match) -> str:
            follows_apostrophe = sentence[word.start() - 1 : word.start()] in ("'", "’") and word.start() != first
            return word[0].lower() if follows_apostrophe else self._usual(word[0], word.start() == first)

        return _WORD.sub(respell, sentence)

    def _spell(self, word: str, is_first: bool) -> str:
        plain = [word.lower(), word.lower().replace("ss", "ß")] if word.isupper() else [word.lower()]
        forms = [form for each in plain for form in (each, each.capitalize())] + [word]
        usual = min(filter(self._reads, forms), key=self._rarity, default=word)
        opening = usual[0].upper() + usual[1:]
        is_as_usual = self._reads(opening) and len(self._encode(opening)) <= len(self._encode(usual))
        return opening if is_first and is_as_usual else usual

    def _rarity(self, word: str) -> float:
        """By Zipf's law, from each piece's rank. A tie goes to lower case."""
        return sum(math.log(rank + 2) for rank in self._encode(word)) + (not word.islower())
