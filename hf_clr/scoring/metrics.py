"""BLEU and chrF with no network, their paired bootstrap, and any other metric that the user names."""

import logging
from collections.abc import Sequence
from copy import copy
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple

import datasets
import evaluate
import numpy as np
import regex
import sacrebleu

from ..data.languages import UNSPACED, UNSPACED_SCRIPTS, base_language, moses_tokenizer, script_of
from ..data.trained_on import TrainedOn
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


def resample(metric: Any, systems: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> list[Resampled]:
    """Score each system with a sacreBLEU metric, on the whole set and on each bootstrap resample.

    sacreBLEU has no public way to each sentence's counts, so a test compares the results with its own.
    """
    counts = [np.array(metric._extract_corpus_statistics(system, references), np.float64) for system in systems]
    generator = np.random.default_rng(SEED)
    lines = len(counts[0])
    samples = np.empty((len(systems), RESAMPLES))
    for column in range(RESAMPLES):
        times = np.bincount(generator.choice(lines, lines), minlength=lines).astype(np.float64)
        samples[:, column] = [metric._compute_score_from_stats((times @ own).tolist()).score for own in counts]
    scores = [metric._compute_score_from_stats(own.sum(0).tolist()).score for own in counts]
    return [Resampled(score, own) for score, own in zip(scores, samples, strict=True)]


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


class _SacreMetric(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        features = datasets.Features({"predictions": text, "references": datasets.Sequence(text)})
        return evaluate.MetricInfo(description=self.__doc__, citation="Post 2018, sacreBLEU", features=features)

    def _compute(self, predictions: list[str], references: list[list[str]], **options: Any) -> dict[str, Any]:
        metric = self.kind(**options)
        score = metric.corpus_score(list(predictions), list(zip(*references, strict=True))).score
        return {"score": score, "signature": str(metric.get_signature())}


class Bleu(_SacreMetric):
    """Corpus BLEU. `compute` passes its options on to `sacrebleu.BLEU`."""

    kind = sacrebleu.BLEU


class Chrf(_SacreMetric):
    """Corpus chrF. `compute` passes its options on to `sacrebleu.CHRF`."""

    kind = sacrebleu.CHRF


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
        self.others = [_load_metric(name) for name in metrics or () if name not in ("bleu", "sacrebleu", "chrf")]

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

    def sacre_metric(self, name: str) -> Any:
        """Return sacreBLEU's own "bleu" or "chrf" metric. BLEU's texts must go through `for_bleu`."""
        return sacrebleu.BLEU(**self.bleu_options) if name == "bleu" else sacrebleu.CHRF(lowercase=self.lowercase)

    def for_bleu(self, texts: Sequence[str]) -> list[str]:
        """Return the texts as BLEU takes them. sacreBLEU has no Moses tokenizer, so that one is applied here."""
        if self.tokenizer != "moses":
            return list(texts)
        tokenize = moses_tokenizer(self.language)
        return [tokenize(text) for text in texts]

    def resampled(
        self, name: str, systems: Sequence[Sequence[str]], references: Sequence[Sequence[str]]
    ) -> list[Resampled]:
        """Return each system's "bleu" or "chrf" with its resamples, for a paired bootstrap."""
        if name != "bleu":
            return resample(self.sacre_metric(name), systems, references)
        # Without `force`, sacreBLEU would repeat its warning of tokenised text for every system.
        options: dict[str, Any] = self.bleu_options | {"force": True}
        return resample(
            sacrebleu.BLEU(**options),
            [self.for_bleu(texts) for texts in systems],
            [self.for_bleu(texts) for texts in references],
        )

    def __call__(
        self,
        translations: Sequence[str],
        references: Sequence[str],
        sources: Sequence[str] | None = None,
        more_references: Sequence[Sequence[str]] = (),
        learned: TrainedOn | None = None,
    ) -> dict[str, Any]:
        """Return the scores by name.

        Where the model has `learned` some of the sources, their share and the scores without them are added.
        """
        own = self.fitted(references)
        by_sentence = [list(row) for row in zip(references, *more_references, strict=True)]
        bleu = Bleu(keep_in_memory=True).compute(
            predictions=self.for_bleu(translations),
            references=[self.for_bleu(row) for row in by_sentence],
            **own.bleu_options,
        )
        texts = {"predictions": list(translations), "references": by_sentence}
        chrf = Chrf(keep_in_memory=True).compute(**texts, lowercase=self.lowercase)
        scores = {"bleu": bleu["score"], "bleu_signature": bleu["signature"], "bleu_kind": own.kind}
        scores |= {"chrf": chrf["score"], "chrf_signature": chrf["signature"]}
        for metric in self.others:
            scores |= _compute_other(metric, texts, sources)
        if not (learned and sources):
            return scores
        is_seen = learned.holds(sources)
        if is_seen.any():
            scores["trained_on_share"] = float(is_seen.mean())
            unseen = list(compress(translations, ~is_seen))
            unseen_references = [list(compress(lines, ~is_seen)) for lines in (references, *more_references)]
            if unseen:
                for name in SACRE_METRICS:
                    scores[f"unseen_{name}"] = own.resampled(name, [unseen], unseen_references)[0].score
        return scores


def _load_metric(name: str) -> evaluate.EvaluationModule:
    try:
        return evaluate.load(name, keep_in_memory=True)
    except Exception as error:  # The metric's own code runs here, and may raise anything.
        raise UsageError(f"Cannot load the metric {name}: {first_line(error)}.") from error


def _compute_other(
    metric: evaluate.EvaluationModule, texts: dict[str, Any], sources: Sequence[str] | None
) -> dict[str, float]:
    forms = metric.features if isinstance(metric.features, list) else [metric.features]
    features = forms[0]
    inputs = dict(texts)
    if len(texts["references"][0]) > 1:
        if all(isinstance(form.get("references"), datasets.Value) for form in forms):
            raise UsageError(f"The metric {metric.name} takes only one reference.")
    elif isinstance(features.get("references"), datasets.Value):
        inputs["references"] = [reference for (reference,) in texts["references"]]
    if "sources" in features:
        if sources is None:
            raise UsageError(f"The metric {metric.name} needs the sources: give --sources.")
        inputs["sources"] = list(sources)
    scores = {}
    for key, value in metric.compute(**inputs).items():
        if isinstance(value, Real):
            name = metric.name if key in ("score", metric.name) else f"{metric.name}_{key}"
            scores[name] = float(value)
    return scores
