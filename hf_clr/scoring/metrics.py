"""BLEU and chrF as a language needs them, their paired bootstrap, and any other metric that the user names."""

import logging
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import regex
import sacrebleu

from ..data.languages import UNSPACED, UNSPACED_SCRIPTS, base_language, moses_tokenizer, script_of
from ..errors import UsageError, first_line, unknown_name
from ..models.profile import TextProfile

logger = logging.getLogger(__name__)

SACRE_METRICS = ("bleu", "chrf")
RESAMPLES = 1000
SEED = 12345
_RESAMPLES_IN_A_TAIL = RESAMPLES // 40  # A 95% interval leaves a fortieth out at each end.

# By script. sacreBLEU's own choice for Japanese needs MeCab, and it has none for the others without spaces.
_CHINESE_SCRIPTS = ("Hans", "Hant", "Hani", "Hanb")
_TOKENIZERS = dict.fromkeys(("Jpan", "Hrkt", *UNSPACED_SCRIPTS), "char") | dict.fromkeys(_CHINESE_SCRIPTS, "zh")
# Not codes of languages, but corpora use them as such.
_INFORMAL_CODES = {"jp": "ja", "cn": "zh", "chs": "zh", "cht": "zh", "zhs": "zh", "zht": "zh", "kh": "km", "kar": "ksw"}
_SAMPLE_REFERENCES = 200
_MANY_SPACED_STOPS = 100  # As sacreBLEU counts them.
# Text is in a script without spaces if it has more than so many of its characters for each word between spaces.
_UNSPACED_CHARACTERS_PER_WORD = 2
# Such text is Chinese if it has more than so many Han characters for each one in another such script.
_HAN_PER_OTHER_CHARACTER = 10
_DEFAULT_TOKENIZER = "13a"
# Told the language, sacreBLEU takes MeCab for Korean and Japanese, and its own tokenizer for Chinese.
_HAS_ANOTHER_DEFAULT = ("Kore", "Jpan", "Hans", "Hant")
_HAN = regex.compile(r"\p{Han}")
_HANGUL = regex.compile(r"\p{Hangul}")
_OTHER_UNSPACED = regex.compile(rf"(?!\p{{Han}})[{UNSPACED}]")


class Resampled(NamedTuple):
    """A system's score on the whole set, and on each resample. Systems share their resamples."""

    score: float
    samples: np.ndarray

    @property
    def bounds(self) -> tuple[float, float]:
        """The ends of the 95% interval, as sacreBLEU finds them."""
        ordered = np.sort(self.samples)
        return float(ordered[_RESAMPLES_IN_A_TAIL]), float(ordered[-1 - _RESAMPLES_IN_A_TAIL])

    @property
    def interval(self) -> float:
        """Half the width of the 95% interval."""
        low, high = self.bounds
        return (high - low) / 2

    def p_value(self, baseline: "Resampled") -> float:
        """Return the paired bootstrap's p-value for the difference between this score and the baseline's."""
        if self.score == baseline.score:  # No resample exceeds no difference, which would make it significant.
            return 1.0
        gaps = np.abs(self.samples - baseline.samples)
        as_extreme = gaps - gaps.mean() > abs(self.score - baseline.score)
        return float(as_extreme.sum() + 1) / (len(gaps) + 1)


class Counts:
    """What a sacreBLEU metric counts in each of a system's sentences. Counting is slow, and all its scores follow.

    sacreBLEU has no public way to these, so a test compares the results with its own.

    Args:
        metric: One that was made with its references.
        system: A translation for each of them.
    """

    def __init__(self, metric: Any, system: Sequence[str]) -> None:
        self._metric = metric
        self._counts = np.array(metric._extract_corpus_statistics(system, None), np.float64)

    @property
    def signature(self) -> str:
        return str(self._metric.get_signature())

    def score(self, rows: Sequence[int] | np.ndarray | slice = slice(None)) -> float:
        """Return the score of these sentences, which by default are all."""
        return self._score_of(self._counts[rows].sum(0))

    def resampled(self) -> Resampled:
        """Return the score with its bootstrap resamples, which draw the same sentences for every system."""
        generator = np.random.default_rng(SEED)
        lines = len(self._counts)
        samples = np.empty(RESAMPLES)
        for column in range(RESAMPLES):
            times = np.bincount(generator.choice(lines, lines), minlength=lines).astype(np.float64)
            samples[column] = self._score_of(times @ self._counts)
        return Resampled(self.score(), samples)

    def _score_of(self, totals: np.ndarray) -> float:
        return self._metric._compute_score_from_stats(totals.tolist()).score


def without_blanks(references: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return the lists of references, with each blank line replaced by another reference of the same sentence.

    As a reference of no words, a blank would excuse a short translation from BLEU's brevity penalty. A reference that
    comes twice changes neither BLEU nor chrF.

    >>> without_blanks([["Yes.", "", ""], [" ", "No.", ""]])
    [['Yes.', 'No.', ''], ['Yes.', 'No.', '']]
    """
    filled = [list(lines) for lines in references]
    blanks = 0
    for row, own in enumerate(zip(*references, strict=True)):
        written = [text for text in own if text.strip()]
        for lines in filled:
            if written and not lines[row].strip():
                lines[row] = written[0]
                blanks += 1
    if blanks:
        logger.warning("Blank lines among the references: %d. Their sentences are scored against the others.", blanks)
    return filled


class Scorer:
    """Scores translations against references.

    It checks its settings and loads its metrics at once, so that a mistake shows before any long work.
    """

    def __init__(self, profile: TextProfile, metrics: Sequence[str] | None = None) -> None:
        self.language = profile.target_lang or profile.target_lang_code or "en"
        code = self.language.strip("<>_")  # As a model spells it: >>jpn<< or __ja__.
        self.script = script_of(_INFORMAL_CODES.get(base_language(code), code))
        self.is_tokenizer_chosen = bool(profile.bleu_tokenize)
        self.tokenizer = profile.bleu_tokenize or _TOKENIZERS.get(self.script or "", _DEFAULT_TOKENIZER)
        self.lowercase = bool(profile.lowercase if profile.bleu_lowercase is None else profile.bleu_lowercase)
        known = [*filter(None, sacrebleu.BLEU.TOKENIZERS), "moses"]
        if self.tokenizer not in known:
            raise unknown_name("bleu_tokenize", self.tokenizer, known)
        try:
            sacrebleu.BLEU(**self.bleu_options)
        except (RuntimeError, ImportError, OSError) as error:
            raise UsageError(f"bleu_tokenize {self.tokenizer} cannot run here: {first_line(error)}.") from error
        self._others = []
        if names := [name for name in metrics or () if name not in ("bleu", "sacrebleu", "chrf")]:
            from .evaluate_metrics import load_metric

            self._others = [load_metric(name) for name in names]

    def fitted(self, references: Sequence[str]) -> "Scorer":
        """Return a scorer whose BLEU tokenizer suits the references' script, where no language has settled it."""
        if self.tokenizer != _DEFAULT_TOKENIZER or self.is_tokenizer_chosen:
            return self
        sample = " ".join(references[:_SAMPLE_REFERENCES])
        fitted = copy(self)
        words = len(sample.split())
        han = len(_HAN.findall(sample))
        hangul = len(_HANGUL.findall(sample))
        others = len(_OTHER_UNSPACED.findall(sample))
        if hangul > words / 2:
            fitted.script = "Kore"
        elif han + others > _UNSPACED_CHARACTERS_PER_WORD * words:
            fitted.tokenizer = "zh" if han > _HAN_PER_OTHER_CHARACTER * others else "char"
        return fitted

    @property
    def bleu_options(self) -> dict[str, Any]:
        tokenizer = "none" if self.tokenizer == "moses" else self.tokenizer
        return {"tokenize": tokenizer, "lowercase": self.lowercase, "force": tokenizer == "none"}

    @property
    def kind(self) -> str:
        if self.tokenizer in ("moses", "none"):
            return "lower-cased, tokenised BLEU" if self.lowercase else "tokenised BLEU"
        name = "lower-cased sacreBLEU" if self.lowercase else "sacreBLEU"
        if self.tokenizer != _DEFAULT_TOKENIZER or self.script in _HAS_ANOTHER_DEFAULT:
            return f"{name}, {self.tokenizer} tokens"
        return name if self.lowercase else f"default {name}"

    def for_bleu(self, texts: Sequence[str]) -> list[str]:
        """Return the texts as BLEU takes them. sacreBLEU has no Moses tokenizer, so that one is applied here."""
        if self.tokenizer != "moses":
            return list(texts)
        tokenize = moses_tokenizer(self.language)
        return [tokenize(text) for text in texts]

    def counts(self, name: str, systems: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> list[Counts]:
        """Return each system's counts for "bleu" or "chrf". `references` are one or more lists, line for line."""
        if name != "bleu":
            chrf = sacrebleu.CHRF(lowercase=self.lowercase, references=references)
            return [Counts(chrf, system) for system in systems]
        # Without `force`, sacreBLEU would repeat its warning of tokenised text for every system.
        options: dict[str, Any] = self.bleu_options | {"force": True}
        bleu = sacrebleu.BLEU(**options, references=[self.for_bleu(texts) for texts in references])
        return [Counts(bleu, self.for_bleu(system)) for system in systems]

    def resampled(
        self, name: str, systems: Sequence[Sequence[str]], references: Sequence[Sequence[str]]
    ) -> list[Resampled]:
        """Return each system's "bleu" or "chrf" with its resamples, for a paired bootstrap."""
        return [each.resampled() for each in self.counts(name, systems, references)]

    def warn_of_tokenised(self, translations: Sequence[str]) -> None:
        """Warn if translations seem to be split into tokens, and BLEU would split them as if they were not."""
        spaced_stops = sum(text.endswith(" .") for text in translations)
        if spaced_stops >= _MANY_SPACED_STOPS and not self.bleu_options["force"]:
            logger.warning(
                "%d translations end in a space and a full stop. If they are tokenised, detokenise them or give "
                "--bleu_tokenize none.",
                spaced_stops,
            )

    def other_scores(
        self, translations: Sequence[str], references: Sequence[Sequence[str]], sources: Sequence[str] | None
    ) -> dict[str, float]:
        """Return the scores of the metrics that the user named."""
        if not self._others:
            return {}
        from .evaluate_metrics import compute_metric

        texts = {"predictions": list(translations), "references": [list(row) for row in zip(*references, strict=True)]}
        return {name: score for each in self._others for name, score in compute_metric(each, texts, sources).items()}

    def __call__(
        self, translations: Sequence[str], references: Sequence[str], sources: Sequence[str] | None = None
    ) -> dict[str, float]:
        """Return the scores by name, as a trainer logs them."""
        from .evaluate_metrics import Bleu, Chrf

        bleu = Bleu(keep_in_memory=True).compute(
            predictions=self.for_bleu(translations),
            references=[[text] for text in self.for_bleu(references)],
            **self.fitted(references).bleu_options,
        )
        chrf = Chrf(keep_in_memory=True).compute(
            predictions=list(translations), references=[[text] for text in references], lowercase=self.lowercase
        )
        return {"bleu": bleu["score"], "chrf": chrf["score"]} | self.other_scores(translations, [references], sources)
