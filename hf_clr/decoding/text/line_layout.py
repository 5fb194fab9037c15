"""Translate lines of real text with something that translates plain sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

import regex

from ...data.languages import composed
from ..hypotheses import Hypothesis, choose, merge
from .attempts import Attempts, Translate, run_attempts
from .casing import Recased, Truecaser, capitalized
from .glossary import Glossary
from .message import Message, Reading, Restored
from .protected import KEY, MARKUP, Role
from .sentences import Splitter, spaced, take_tag
from .spacing import Spacing
from .stand_ins import Alphabet
from .tags import Range, Segment, TaggedLine

_CHARACTERS_NAMED = 20
_FIRST_OF_SENTENCE = regex.compile(r"[^\s\p{P}]")
_LETTER = regex.compile(r"\p{L}")


@dataclass
class _Sentence:
    """A sentence being translated. `lead` is the space and the list markers before it, which are kept as they are."""

    lead: str
    text: str
    spacing: Spacing
    attempts: Attempts
    begins_with_capital: bool


@dataclass
class _Passage:
    """A message, taken apart into sentences. `phrases` are what its pairs of tags enclose."""

    message: Message
    tagged: TaggedLine
    blocks: list[list[_Sentence]]
    phrases: dict[str, Attempts]
    branches: dict[str, list["_Passage"]]

    @property
    def sentences(self) -> list[_Sentence]:
        return [sentence for block in self.blocks for sentence in block]

    def walk(self) -> Iterator["_Passage"]:
        """Yield the passage, and then its branches."""
        yield self
        for branches in self.branches.values():
            for branch in branches:
                yield from branch.walk()

    def phrase(self, text: str) -> str:
        """Return a phrase's best translation, or the phrase itself if it has none."""
        found = self.phrases[text].found
        return found[0].text if found else text


def _ranges(sentences: Sequence[_Sentence]) -> list[Range]:
    """Return where each sentence lies in the plain line."""
    return _text_ranges([part for sentence in sentences for part in (sentence.lead, sentence.text)])


def _text_ranges(parts: Sequence[str]) -> list[Range]:
    """Return where each text lies once the parts are joined. The parts are a lead, its text, a lead, and so on."""
    ends = list(accumulate(len(part) for part in parts))
    return list(zip(ends[::2], ends[1::2], strict=True))


@dataclass
class LineTranslator:
    """Takes lines apart into plain sentences, has those translated, and puts the lines together again.

    With `reads_markup`, the model first gets a line's tags and placeholders as they are.

    `composes` is False for a model whose vocabulary was learned from text that was not put in NFC.
    """

    split: Splitter
    alphabet: Alphabet
    truecase: Truecaser
    glossary: Glossary = field(default_factory=Glossary)
    reads_markup: bool = False
    target_language: str = ""
    composes: bool = True

    def __call__(self, lines: list[str], translate: Translate, are_samples: bool) -> list[list[Hypothesis]]:
        """Return each line's translations, best first."""
        found = {}
        if self.reads_markup:
            marked = {row: line for row, line in enumerate(lines) if MARKUP.search(line)}
            for row, hypotheses in self._translate(marked, translate, are_samples, hides_markup=False):
                if not any(each.faults for each in hypotheses):
                    found[row] = hypotheses
        rest = {row: line for row, line in enumerate(lines) if row not in found}
        found |= self._translate(rest, translate, are_samples, hides_markup=True)
        return [found[row] for row in range(len(lines))]

    def _translate(
        self, lines: dict[int, str], translate: Translate, are_samples: bool, hides_markup: bool
    ) -> Iterator[tuple[int, list[Hypothesis]]]:
        # A corpus that Moses has escaped has &quot; and never the mark itself.
        reads_escapes = self.alphabet.reads("&quot;") and not self.alphabet.reads('"')
        reading = Reading(markup=not hides_markup, escapes=reads_escapes or not hides_markup)
        parsed = {}
        attempts: list[Attempts] = []
        for row, line in lines.items():
            prefix, text = take_tag(line)
            parsed[row] = self._parse(Message(text, reading), prefix, mends_faults=hides_markup)
            for passage in parsed[row].walk():
                attempts.extend(sentence.attempts for sentence in passage.sentences)
                attempts.extend(passage.phrases.values())
        run_attempts(attempts, translate)
        for row, passage in parsed.items():
            sentences = [sentence for part in passage.walk() for sentence in part.sentences]
            translations = [sentence.attempts.found for sentence in sentences if sentence.attempts.found]
            joined = []
            for chosen in choose(translations, are_samples):
                whole = self._join(passage, iter(chosen))
                joined.append(merge(chosen, whole.text, whole.faults, whole.notes))
            yield row, sorted(joined, key=lambda each: (len(each.faults), -each.score))

    def _parse(self, message: Message, prefix: str, mends_faults: bool) -> _Passage:
        written = composed(message.text) if self.composes else message.text
        text = self.glossary.apply(written, message.hide_term)
        hides_case = text != written and not (written.isupper() or written.islower())
        spans = message.vault.spans
        gaps = {key for key, span in spans.items() if span.role is Role.GAP}
        stand_ins = {key: span.stand_in for key, span in spans.items()}
        reserved_marks = message.reserved_marks

        def attempts(source: str, mends_faults: bool) -> Attempts:
            keeps_case = hides_case and KEY.search(source)
            recased = Recased(source) if keeps_case else self.truecase(source, self.target_language)
            shield = partial(self.alphabet.shield, recased.text, stand_ins)
            return Attempts(source, shield, prefix, recased.restore, reserved_marks, mends_faults)

        def sentence(lead: str, text: str) -> _Sentence:
            spacing = Spacing(text, gaps)
            first = _FIRST_OF_SENTENCE.search(text)
            if first and KEY.match(first[0]):  # A term hides its own case, so the line's first letter has to tell.
                first = _LETTER.search(written)
            begins_with_capital = bool(first and not first[0].islower())
            return _Sentence(lead, text, spacing, attempts(spacing.text, mends_faults), begins_with_capital)

        tagged = TaggedLine(text, spans)
        blocks = []
        sentences = []
        for block in tagged.blocks:
            blocks.append([sentence(each.lead, each.text) for each in self.split(block)])
            sentences += blocks[-1]
        ranges = [(start, end) for start, end in _ranges(sentences) if start < end]
        phrases = {each: attempts(Spacing(each, gaps).text, mends_faults=False) for each in tagged.phrases(ranges)}
        branches = {
            key: [self._parse(branch, prefix, mends_faults) for branch in choice.branches]
            for key, choice in message.choices.items()
        }
        return _Passage(message, tagged, blocks, phrases, branches)

    def _join(self, passage: _Passage, chosen: Iterator[Hypothesis]) -> Restored:
        """Put a passage together from a translation of each of its sentences, in the order of `walk`."""
        message = passage.message
        faults: list[str] = []
        notes: list[str] = []
        pieces: list[str] = []
        for block in passage.blocks:
            texts = []
            for sentence in block:
                if sentence.attempts.found:
                    hypothesis = next(chosen)
                    texts.append(self._written(sentence, hypothesis, message))
                    faults += map(message.named, hypothesis.faults)
                    notes += map(message.named, hypothesis.notes)
                else:
                    texts.append(sentence.text)
                    notes += self._why_copied(sentence.text)
            pieces += spaced([each.lead for each in block], texts)
        ranges = zip(_ranges(passage.sentences), _text_ranges(pieces), strict=True)
        segments = [Segment(source, target) for source, target in ranges if source[0] < source[1]]
        translation = passage.tagged.render("".join(pieces), segments, passage.phrase)

        parts: list[Restored] = []
        branch_texts = {}
        for key, branches in passage.branches.items():
            restored = [self._join(branch, chosen) for branch in branches]
            branch_texts[key] = [branch.text for branch in restored]
            parts += restored
        whole = message.restore(translation, branch_texts)
        for part in (*parts, whole):
            faults += part.faults
            notes += part.notes
        return Restored(whole.text, tuple(faults), tuple(notes))

    def _written(self, sentence: _Sentence, hypothesis: Hypothesis, message: Message) -> str:
        """Return a sentence's translation with its gaps, and with a capital for a term that the model put first."""
        translation = hypothesis.text
        first = _FIRST_OF_SENTENCE.search(translation)
        span = message.vault.spans.get(first[0]) if first else None
        # A term that the model found no place for stands first by accident, unless it began the source too.
        was_placed = first and any(first[0] in note for note in hypothesis.notes)
        is_misplaced = was_placed and first and not sentence.text.startswith(first[0])
        # A term that the source spells the same way is a name, such as npm.
        is_word = span and span.role is Role.TERM and span.text not in message.source
        if span and is_word and sentence.begins_with_capital and not is_misplaced:
            key = message.hide_term(capitalized(span.text, self.target_language))
            translation = translation.replace(first[0], key, 1)
        return sentence.spacing.put_back(translation)

    def _why_copied(self, sentence: str) -> list[str]:
        unseen = self.alphabet.unseen(sentence)[:_CHARACTERS_NAMED]
        named = " ".join(each if each.isprintable() else ascii(each) for each in unseen)
        return [f"The model's vocabulary cannot hold {named}, so that sentence is copied as it is."] if unseen else []
