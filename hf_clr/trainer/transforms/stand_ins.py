"""Teach a model to carry a stand-in: in a few training pairs, a word and its translation become one number."""

from collections import Counter, defaultdict
from random import Random

import regex

from ...data.stand_ins import NUMBERS

_WORD = regex.compile(r"(?<!\S|^> > )\p{L}[\p{L}\p{M}]{2,}+(?![^\s.,;:!?])")  # Not a target tag, as Moses splits it.
# Two words translate each other if they share this much of their pairs, by Dice's coefficient.
_LEAST_DICE = 0.4
_FEWEST_SHARED = 3
# A commoner word is grammar, for which no term or placeholder stands.
_COMMON_SHARE = 0.1
_MOST_IN_A_PAIR = 3


class _Side:
    """One language's sentences, and those in which each word occurs."""

    def __init__(self, sentences: list[str]) -> None:
        self.sentences = list(sentences)
        self.rows = defaultdict[str, set[int]](set)
        for row, sentence in enumerate(sentences):
            for word in _WORD.findall(sentence.lower()):
                self.rows[word].add(row)

    def content_words(self, row: int) -> list[str]:
        """Return the rarer words that come once in a sentence, so that there is no doubt which translates which."""
        counts = Counter(_WORD.findall(self.sentences[row].lower()))
        most = _COMMON_SHARE * len(self.sentences)
        return [word for word, count in counts.items() if count == 1 and len(self.rows[word]) <= most]

    def replace(self, row: int, numbers: dict[str, str]) -> None:
        self.sentences[row] = _WORD.sub(lambda word: numbers.get(word[0].lower(), word[0]), self.sentences[row])


def with_stand_ins(sources: list[str], targets: list[str], share: float) -> tuple[list[str], list[str]]:
    """Return the same pairs, with up to this share of them altered. The draw depends on nothing but their number."""
    wanted = int(share * len(sources))
    text = "".join([*sources, *targets])
    known = [number for number in NUMBERS if all(digit in text for digit in number)]  # Else the vocabulary lacks it.
    if not (wanted and known):
        return sources, targets
    source = _Side(sources)
    target = _Side(targets)
    generator = Random(0)
    for row in generator.sample(range(len(sources)), len(sources)):
        if not wanted:
            break
        free = [number for number in known if number not in sources[row] and number not in targets[row]]
        if not (free and (matches := _translated_words(source, target, row))):
            continue
        count = min(generator.randint(1, _MOST_IN_A_PAIR), len(matches), len(free))
        chosen = dict(zip(generator.sample(matches, count), generator.sample(free, count), strict=True))
        source.replace(row, {word: number for (word, _), number in chosen.items()})
        target.replace(row, {word: number for (_, word), number in chosen.items()})
        wanted -= 1
    return source.sentences, target.sentences


def _translated_words(source: _Side, target: _Side, row: int) -> list[tuple[str, str]]:
    """Return the words of a pair that translate each other, the likeliest first, with no word in two matches."""
    scored = []
    translations = target.content_words(row)
    for word in source.content_words(row):
        for other in translations:
            shared = len(source.rows[word] & target.rows[other])
            dice = 2 * shared / (len(source.rows[word]) + len(target.rows[other]))
            if shared >= _FEWEST_SHARED and dice >= _LEAST_DICE:
                scored.append((dice, word, other))
    matches: dict[str, str] = {}
    for _, word, other in sorted(scored, reverse=True):
        if word not in matches and other not in matches.values():
            matches[word] = other
    return [*matches.items()]
