"""Translate lines of real text with something that translates plain sentences."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from .casing import Truecaser, is_in_capitals
from .glossary import Glossary
from .hypotheses import Hypothesis, combine
from .protected import KEY, Vault, keeps_markup
from .sentences import LINE_BREAK, Splitter, spaced, take_tag
from .stand_ins import Alphabet, Shielded
from .tags import Range, Segment, TaggedLine

logger = logging.getLogger(__name__)

_CHARACTERS_NAMED = 20

# From texts and their lines' numbers to each text's translations, best first.
Translate = Callable[[list[str], list[int]], list[list[Hypothesis]]]


@dataclass
class _Sentence:
    """`lead` is kept as it is, and `prefix` is the line's target tag."""

    number: int
    prefix: str
    lead: str
    text: str
    shielded: Shielded
    in_capitals: bool
    found: list[Hypothesis] = field(default_factory=list)

    def written(self, translation: str) -> str:
        if not self.shielded.forms:
            return self.text
        translation = translation.upper() if self.in_capitals else translation
        return self.shielded.before + translation + self.shielded.after


@dataclass
class _Line:
    vault: Vault
    tagged: TaggedLine
    blocks: list[list[_Sentence]]
    phrases: dict[str, _Sentence]

    @property
    def sentences(self) -> list[_Sentence]:
        return [sentence for block in self.blocks for sentence in block]

    def join(self, translations: list[str]) -> str:
        remaining, pieces = iter(translations), list[str]()
        for block in self.blocks:
            texts = [each.written(next(remaining) if each.shielded.forms else "") for each in block]
            pieces += spaced([each.lead for each in block], texts)
        ranges = zip(_ranges(self.sentences), [*pairwise(accumulate(map(len, pieces)))][::2], strict=True)
        segments = [Segment(source, target) for source, target in ranges if source[0] < source[1]]
        return self.vault.restore(self.tagged.render("".join(pieces), segments, self._phrase).rstrip())

    def _phrase(self, text: str) -> str:
        found = self.phrases[text].found
        return found[0].text if found else text


def _ranges(sentences: Sequence[_Sentence]) -> list[Range]:
    """Where each lies in the plain line."""
    return [*pairwise(accumulate(len(part) for each in sentences for part in (each.lead, each.text)))][::2]


@dataclass
class LineTranslator:
    """With `reads_markup`, the model first gets a line's tags and placeholders as they are."""

    split: Splitter
    alphabet: Alphabet
    truecase: Truecaser
    glossary: Glossary = field(default_factory=Glossary)
    reads_markup: bool = False

    def __call__(
        self, lines: list[str], first_line: int, translate: Translate, are_samples: bool
    ) -> list[list[Hypothesis]]:
        """Each line's translations, best first."""
        numbered, found = dict(enumerate(lines, first_line)), {}
        if self.reads_markup:
            unguarded = {number: line for number, line in numbered.items() if not KEY.search(line)}
            for number, own in self._translate(unguarded, translate, are_samples, hides_markup=False):
                if all(keeps_markup(numbered[number], one.text) for one in own):
                    found[number] = own
        rest = {number: line for number, line in numbered.items() if number not in found}
        found |= self._translate(rest, translate, are_samples, hides_markup=True)
        return [found[number] for number in numbered]

    def _translate(
        self, lines: dict[int, str], translate: Translate, are_samples: bool, hides_markup: bool
    ) -> Iterator[tuple[int, list[Hypothesis]]]:
        parsed = {number: self._parse(number, line, hides_markup) for number, line in lines.items()}
        _carry([each for line in parsed.values() for each in (*line.sentences, *line.phrases.values())], translate)
        for number, line in parsed.items():
            self._report_copied(number, line)
            parts = [sentence.found for sentence in line.sentences if sentence.shielded.forms]
            yield number, sorted(combine(parts, line.join, are_samples), key=lambda one: -one.score)

    def _parse(self, number: int, text: str, hides_markup: bool) -> _Line:
        (prefix, text), vault = take_tag(LINE_BREAK.sub(" ", text)), Vault()
        written = vault.hide_markup(text) if hides_markup else text
        tagged = TaggedLine(text := self.glossary.apply(written, vault.hide_text), vault.spans)
        hides_case = text != written and not (written.isupper() or written.islower())

        def sentence(number: int, lead: str, text: str) -> _Sentence:
            is_recased = not (hides_case and KEY.search(text))
            shielded = self.alphabet.shield(self.truecase(text) if is_recased else text, vault.stand_ins)
            return _Sentence(number, prefix, lead, text, shielded, is_recased and is_in_capitals(text))

        blocks = [[sentence(number, *each) for each in self.split(block)] for block in tagged.blocks]
        ranges = [own for own in _ranges([each for block in blocks for each in block]) if own[0] < own[1]]
        return _Line(vault, tagged, blocks, {phrase: sentence(0, "", phrase) for phrase in tagged.phrases(ranges)})

    def _report_copied(self, number: int, line: _Line) -> None:
        if unseen := self.alphabet.unseen(" ".join(each.text for each in line.sentences if not each.shielded.forms)):
            named = " ".join(one if one.isprintable() else ascii(one) for one in unseen[:_CHARACTERS_NAMED])
            logger.warning(
                "Line %d: the model's vocabulary cannot hold %s, so that sentence is copied as it is.", number, named
            )


def _carry(sentences: list[_Sentence], translate: Translate) -> None:
    """All first forms are translated together, then the second forms of the sentences that lost a stand-in."""
    waiting, attempt = [each for each in sentences if each.shielded.forms], 0
    while waiting:
        texts = [each.prefix + each.shielded.forms[attempt].text for each in waiting]
        numbers = [0 if attempt else each.number for each in waiting]  # A line is reported once.
        for sentence, found in zip(waiting, translate(texts, numbers), strict=True):
            carried = [sentence.shielded.forms[attempt].unmask(KEY.sub("", one.text)) for one in found]
            if None not in carried:
                sentence.found = [Hypothesis(str(text), one.score) for text, one in zip(carried, found, strict=True)]
        waiting, attempt = [each for each in waiting if not each.found], attempt + 1
