"""Write a source for a line of the target language, phrase by phrase, from the phrases of the real pairs."""

from collections import defaultdict
from random import Random

from .phrases import LONGEST_PHRASE, AlignedPair, Phrase, Word, Words
from .respelling import Dictionary, Respeller, is_worth_respelling

# Now and then a phrase is passed over for shorter ones, so that a line gets another source each time.
_CHANCE_OF_A_LONG_PHRASE = 0.8
# A word with this many translations may be grammar, and is left out as often as it had none.
_FEWEST_USES_OF_GRAMMAR = 5


class PhraseTable:
    """Each target phrase's sources, as often as the pairs have them."""

    def __init__(self, pairs: list[AlignedPair], words: Words) -> None:
        sources = defaultdict[Phrase, list[Phrase]](list)
        for pair in pairs:
            for span in pair.spans:
                sources[pair.target[span.target]].append(pair.source[span.source])
        self._sources = dict(sources)
        for word in (word for pair in pairs for word in pair.unlinked):
            if len(self._sources.get((word,), ())) >= _FEWEST_USES_OF_GRAMMAR:
                self._sources[word,].append(())
        distinct = {word for pair in pairs for word in pair.source}
        source_words = set(map(words.letters, distinct))
        dictionary = self._dictionary(words)
        self._respeller = Respeller(dictionary, words) if is_worth_respelling(source_words, dictionary) else None

    def source_for(self, target: Phrase, generator: Random) -> list[Word]:
        source: list[Word] = []
        rest = target
        while rest:
            phrase = self._first_phrase(rest, generator)
            if self._respeller and phrase not in self._sources:
                source.append(self._respeller.guess_source(rest[0], generator))
            else:
                source += generator.choice(self._sources.get(phrase, [phrase]))
            rest = rest[len(phrase) :]
        return self._respeller.respell(source, target, generator) if self._respeller else source

    def _first_phrase(self, target: Phrase, generator: Random) -> Phrase:
        for length in range(min(LONGEST_PHRASE, len(target)), 1, -1):
            if target[:length] in self._sources and generator.random() < _CHANCE_OF_A_LONG_PHRASE:
                return target[:length]
        return target[:1]

    def _dictionary(self, words: Words) -> Dictionary:
        dictionary = {}
        for target, sources in self._sources.items():
            if len(target) == 1 and words.letters(target[0]):
                spellings = (words.letters(source[0]) for source in dict.fromkeys(sources) if len(source) == 1)
                dictionary[words.letters(target[0])] = [letters for letters in spellings if letters]
        return dictionary
