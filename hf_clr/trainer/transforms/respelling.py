"""Write source words that a small corpus lacks, so that a model learns to read a word that it has never seen.

Most such words are not wholly new. They are another form of a known word, or two known words joined, or are spelt
almost as their translation is. The corpus's own dictionary says which endings its source language has, and how often
it capitalises words.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import permutations
from random import Random

from .phrases import Phrase, Word, Words

# The distinct sources of each target word, as letters.
Dictionary = dict[str, list[str]]

# Shorter words are mostly grammar, of which the corpus has every form.
_SHORTEST_WORD = 4
_SHORTEST_STEM = 3
_LONGEST_ENDING = 3
_FEWEST_USES_OF_AN_ENDING = 2
# Any word can gain an ending, but only a word that has one can change it. So the latter counts for more.
_WEIGHT_OF_ADDING_AN_ENDING = 0.3

# In 2,000 pairs, 9% of the German words were two other words joined, and 2 to 3% of the English ones.
_LEAST_SHARE_OF_COMPOUNDS = 0.06

_CHANCE_OF_ANOTHER_ENDING = 0.3
_CHANCE_OF_RECASING = 0.3
_CHANCE_OF_JOINING = 0.4
# These three are for a target word that has no source.
_CHANCE_OF_A_RELATIVE = 0.7
_CHANCE_OF_A_COGNATE = 0.6
_CHANCE_OF_AN_ENDING_ON_A_COGNATE = 0.5


class Respeller:
    """Respells the words of a synthetic source."""

    def __init__(self, dictionary: Dictionary, words: Words) -> None:
        self._words = words
        self._endings = other_endings(dictionary)
        self._letters = "".join(source[1:] for sources in dictionary.values() for source in sources)
        capitals = [each[0].isupper() for target, sources in dictionary.items() if target.islower() for each in sources]
        self._chance_of_a_capital = sum(capitals) / max(len(capitals), 1)
        relatives = defaultdict[str, list[str]](list)
        for target, sources in dictionary.items():
            for stem in _stems(target):
                if stem == target or len(stem) >= _SHORTEST_WORD:
                    relatives[stem] += sources
        self._relatives = dict(relatives)

    def guess_source(self, target: Word, generator: Random) -> Word:
        """Return a form of a related word's source, or else a near copy. A name's copy is exact."""
        letters = self._words.letters(target)
        if len(letters) < _SHORTEST_WORD:
            return target
        related = next((self._relatives[stem] for stem in _stems(letters) if self._relatives.get(stem)), None)
        if related and generator.random() < _CHANCE_OF_A_RELATIVE:
            return self._words.spell(self._inflect(generator.choice(related), generator)) or target
        if self._letters and not letters[0].isupper() and generator.random() < _CHANCE_OF_A_COGNATE:
            return self._words.spell(self._cognate(letters, generator)) or target
        return target

    def respell(self, source: list[Word], target: Phrase, generator: Random) -> list[Word]:
        """Change some endings and capitals, and join some words. A word that the target has too is left as it is."""
        respelt: list[Word] = []
        before = ""
        for word in source:
            letters = self._words.letters(word)
            if len(letters) < _SHORTEST_WORD or word in target:
                respelt.append(word)
                before = ""
                continue
            if generator.random() < _CHANCE_OF_ANOTHER_ENDING:
                letters = self._inflect(letters, generator)
            if generator.random() < _CHANCE_OF_RECASING:
                letters = self._recase(letters, generator)
            is_joined = before and generator.random() < _CHANCE_OF_JOINING
            if is_joined and (compound := self._words.spell(before + letters.lower())):
                respelt[-1] = compound
                before = ""
                continue
            respelt.append(word if letters == self._words.letters(word) else self._words.spell(letters) or word)
            before = letters
        return respelt

    def _inflect(self, letters: str, generator: Random) -> str:
        stems = [stem for stem in _stems(letters) if letters[len(stem) :] in self._endings]
        if not stems:
            return letters
        endings = {stem: self._endings[letters[len(stem) :]] for stem in stems}
        weights = [len(endings[stem]) * (_WEIGHT_OF_ADDING_AN_ENDING if stem == letters else 1) for stem in stems]
        (stem,) = generator.choices(stems, weights)
        return stem + generator.choice(endings[stem])

    def _recase(self, letters: str, generator: Random) -> str:
        first = letters[0].upper() if generator.random() < self._chance_of_a_capital else letters[0].lower()
        return first + letters[1:]

    def _cognate(self, letters: str, generator: Random) -> str:
        """Replace, add or drop one letter after the first."""
        place = generator.randrange(1, len(letters))
        other = generator.choice(self._letters)
        middle = generator.choice([other, other, other + letters[place], ""])
        cognate = letters[:place] + middle + letters[place + 1 :]
        if generator.random() < _CHANCE_OF_AN_ENDING_ON_A_COGNATE:
            cognate = self._inflect(cognate, generator)
        return self._recase(cognate, generator)


def is_worth_respelling(sources: Collection[str], targets: Collection[str]) -> bool:
    """Return whether a corpus with these distinct words has many compounds, and capitals that tell its names apart.

    Respelling has gained only on such a corpus. From lower-cased English it lost.
    """
    known = {word.lower() for word in sources if len(word) >= _SHORTEST_WORD}
    compounds = sum(any(word[:cut] in known and word[cut:] in known for cut in range(len(word))) for word in known)
    return compounds > _LEAST_SHARE_OF_COMPOUNDS * len(known) and any(map(str.istitle, targets))


def other_endings(dictionary: Dictionary) -> dict[str, list[str]]:
    """Return what each ending may become, as often as two sources of one target word differ so.

    >>> other_endings({"red": ["rote", "roten"], "old": ["alte", "alten"], "dog": ["Hund"], "dogs": ["Hunde"]})
    {'': ['n', 'n'], 'n': ['', '']}
    """
    changes = Counter[tuple[str, str]]()
    for sources in dictionary.values():
        for first, second in permutations(sources, 2):
            if stem := next((stem for stem in _stems(first) if stem in _stems(second)), None):
                changes[first.removeprefix(stem), second.removeprefix(stem)] += 1
    endings = defaultdict[str, list[str]](list)
    for (old, new), count in changes.items():
        if count >= _FEWEST_USES_OF_AN_ENDING:
            endings[old] += [new] * count
    return dict(endings)


def _stems(letters: str) -> Iterator[str]:
    """Yield the whole word, and then the word without ever longer endings."""
    for length in range(len(letters), max(len(letters) - _LONGEST_ENDING, _SHORTEST_STEM) - 1, -1):
        yield letters[:length]
