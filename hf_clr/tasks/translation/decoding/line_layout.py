"""Translate lines of real text with something that translates plain sentences."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from .hypotheses import Hypothesis, combine
from .sentences import Splitter, join_sentences, take_tag
from .unseen import Alphabet, Shielded

logger = logging.getLogger(__name__)

_CHARACTERS_NAMED = 20


class LineTranslator:
    def __init__(self, language: str, mode: str, is_long: Callable[[str], bool], knows: Callable[[str], bool]) -> None:
        self.language, self._split, self._alphabet = language, Splitter(language, mode, is_long), Alphabet(knows)

    def __call__(
        self,
        lines: list[str],
        first_line: int,
        translate: Callable[[list[str], list[int]], list[list[Hypothesis]]],
        are_samples: bool,
    ) -> list[list[Hypothesis]]:
        """Each line's translations, best first. `translate` gets all their sentences at once, with their lines."""
        layouts, texts, numbers = [], [], []
        for number, line in enumerate(lines, first_line):
            tag, rest = take_tag(line)
            sentences = [(lead, self._alphabet.shield(text)) for lead, text in self._split(rest)]
            own = [tag + form for _, sentence in sentences for form in sentence.forms]
            layouts.append(sentences)
            texts += own
            numbers += [number] * len(own)
        found = iter(translate(texts, numbers))
        return [self._line(number, layout, found, are_samples) for number, layout in enumerate(layouts, first_line)]

    def _line(
        self, number: int, layout: list[tuple[str, Shielded]], found: Iterator[list[Hypothesis]], are_samples: bool
    ) -> list[Hypothesis]:
        parts = [_choose(sentence, found) for _, sentence in layout if sentence.text]
        copied = " ".join(sentence.before for _, sentence in layout if not sentence.text)
        if any(map(str.isalpha, copied)) and (unseen := self._alphabet.unseen(copied)):
            named = " ".join(one if one.isprintable() else ascii(one) for one in unseen[:_CHARACTERS_NAMED])
            logger.warning(
                "Line %d: the model's vocabulary cannot hold %s, so that sentence is copied as it is.", number, named
            )
        return sorted(combine(parts, partial(_join, layout), are_samples), key=lambda one: -one.score)


def _choose(sentence: Shielded, found: Iterator[list[Hypothesis]]) -> list[Hypothesis]:
    """The translations that have what the model cannot read in its place or, failing those, at their end."""
    plain, *others = islice(found, len(sentence.forms))
    for masked, hypotheses in zip(sentence.masked, others, strict=True):
        carried = [Hypothesis(masked.unmask(text) or "", score) for text, score in hypotheses]
        if all(text for text, _ in carried):
            return carried
    return [Hypothesis(sentence.with_spans(text), score) for text, score in plain]


def _join(layout: list[tuple[str, Shielded]], translations: list[str]) -> str:
    remaining = iter(translations)
    texts = [one.before + (next(remaining) if one.text else "") + one.after for _, one in layout]
    return join_sentences([lead for lead, _ in layout], texts)
