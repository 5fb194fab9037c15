"""Ask the model for a sentence in one way after another, until a translation passes the checks."""

from collections.abc import Callable, Collection, Sequence

import regex

from ..hypotheses import Hypothesis
from .checks import check
from .protected import KEY
from .stand_ins import Bare, Masked, Shielded

# Returns each text's translations, best first. The flag marks a retry, which gives more than the user asked for.
Translate = Callable[[list[str], bool], list[list[Hypothesis]]]

# The layout is the source's, so the model adds none.
_NOT_PROSE = regex.compile(r" *+(?:[\p{Cc}\u2028\u2029] *+)++| {2,}")
# A model may take a line in lower case for the end of a sentence, and begin with a comma or a hyphen.
_STRAY_START = regex.compile(r"^[-,] ?(?=\p{L})")
_PUNCTUATED_NUMBER = regex.compile(r"\d{1,3}[.,]\d{3}")


class Attempts:
    """The search for one sentence's translations.

    The model's first answer is taken if it passes. Otherwise its next hypotheses are tried, and then stand-ins for
    what it lost. If none passes, the translation with the fewest faults is kept, and has them as its warnings.

    Args:
        source: The sentence, with its spans hidden.
        shield: Gives the forms in which the model can read it, with these pieces of it carried too.
        prefix: The line's target tag.
        recase: Puts a translation into the source's case.
        reserved_marks: The marks that are syntax in this message.
        mends_faults: Whether to try again after a fault. If not, the first translation with all its stand-ins is kept.

    Attributes:
        found: The translations, best first. There are none for a sentence that is copied.
    """

    def __init__(
        self,
        source: str,
        shield: Callable[[Collection[str]], Shielded],
        prefix: str,
        recase: Callable[[str], str],
        reserved_marks: str,
        mends_faults: bool,
    ) -> None:
        self.found: list[Hypothesis] = []
        self._source = source
        self._shield = shield
        self._prefix = prefix
        self._recase = recase
        self._reserved_marks = reserved_marks
        self._mends_faults = mends_faults
        self._shielded = shield(())
        self._forms = list(self._shielded.forms)
        self._wanted = 0
        self._carried: tuple[str, ...] = ()

    @property
    def question(self) -> str | None:
        """What the model is to translate next, if anything."""
        return self._prefix + self._forms[0].text if self._forms else None

    def take(self, answers: list[Hypothesis]) -> None:
        """Judge the model's translations of the `question`, and choose the next."""
        form = self._forms.pop(0)
        is_first = not self._wanted
        if is_first:
            self._wanted = len(answers)
        judged = [self._judge(form, answer) for answer in answers]
        candidates = [candidate for candidate in judged if candidate is not None]
        if len(self.found) >= self._wanted or self._forms:
            known = {each.text for each in self.found}
            candidates = [each for each in candidates if each.text not in known]
        self.found = sorted([*self.found, *candidates], key=lambda each: len(each.faults) + each.is_cut)
        del self.found[self._wanted :]

        has_enough = len(self.found) == self._wanted
        if has_enough and not (self._mends_faults and self.found[0].faults):
            self._forms = []
        elif is_first:
            self._forms = [form, *self._with_losses_carried(form, answers[0]), *self._forms]
        if has_enough:  # To place a span by its position is the last resort.
            self._forms = [each for each in self._forms if not (isinstance(each, Bare) and each.spans)]

    def _with_losses_carried(self, form: Masked | Bare, answer: Hypothesis) -> list[Masked]:
        """Return new forms of the sentence, with stand-ins for the pieces that this answer lost."""
        lost = check(self._source, self._whole(answer.text)).lost
        self._carried = tuple(piece for piece in lost if piece in form.text)
        forms = self._shield(self._carried).forms if self._carried else ()
        return [each for each in forms if isinstance(each, Masked)]

    def _judge(self, form: Masked | Bare, answer: Hypothesis) -> Hypothesis | None:
        """Return the answer with its spans put back and its faults, unless it has lost a stand-in."""
        written = _NOT_PROSE.sub(" ", KEY.sub("", answer.text)).strip()
        if form.text[:1].isalpha():
            written = _STRAY_START.sub("", written)
        unmasked = form.unmask(written)
        if unmasked is None:
            return None
        text = self._whole(unmasked)
        faults = check(self._source, text if written else "", self._reserved_marks).faults
        return answer._replace(text=text, faults=faults, notes=(*answer.notes, *self._notes(form)))

    def _notes(self, form: Masked | Bare) -> list[str]:
        if isinstance(form, Bare):
            placed = " ".join(span for _, span in form.spans)
            return [f"The model found no place for this, so it is placed by its position: {placed}"] if placed else []
        # In another language, 1,500 may be one and a half.
        numbers = [each for each in self._carried if _PUNCTUATED_NUMBER.fullmatch(each) and each not in form.text]
        return [f"The number {number} keeps the source's separator." for number in numbers]

    def _whole(self, translation: str) -> str:
        """Return a translation in the source's case, with what was set aside before and after it."""
        translation = self._recase(translation)
        if self._shielded.after.startswith(":"):
            translation = translation.rstrip(".: ")
        return self._shielded.before + translation + self._shielded.after


def run_attempts(sentences: Sequence[Attempts], translate: Translate) -> None:
    """Translate all the first questions together, then all the second ones, and so on."""
    is_retry = False
    waiting = [sentence for sentence in sentences if sentence.question is not None]
    while waiting:
        answers = translate([str(sentence.question) for sentence in waiting], is_retry)
        for sentence, hypotheses in zip(waiting, answers, strict=True):
            sentence.take(hypotheses)
        waiting = [sentence for sentence in waiting if sentence.question is not None]
        is_retry = True
