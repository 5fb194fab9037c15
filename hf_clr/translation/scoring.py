"""BLEU and chrF as `evaluate` metrics that need no network, and any other metric that the user names."""

import logging
from collections.abc import Sequence
from numbers import Real
from typing import Any

import datasets
import evaluate
import sacrebleu

from ..errors import UsageError, first_line, unknown_name
from .parallel.cleaning import count_words
from .parallel.languages import base_language, script_of
from .preparation import moses_tokenizer
from .profile import TextProfile

logger = logging.getLogger(__name__)

# By script. sacreBLEU's own choice for Japanese needs MeCab, and it has none for the others without spaces.
_TOKENIZERS = dict.fromkeys(("Hans", "Hant", "Hani", "Hanb"), "zh")
_TOKENIZERS |= dict.fromkeys(("Jpan", "Hira", "Kana", "Hrkt", "Bopo", "Yiii", "Thai", "Laoo", "Khmr", "Mymr"), "char")
_TOKENIZERS |= dict.fromkeys(("Tibt", "Lana", "Tale", "Talu", "Tavt", "Java", "Bali", "Bugi"), "char")
# Not codes of languages, but corpora use them as such.
_INFORMAL_CODES = {"jp": "ja", "cn": "zh", "chs": "zh", "cht": "zh", "zhs": "zh", "zht": "zh", "kh": "km", "kar": "ksw"}
_SAMPLE_REFERENCES = 200
_DEFAULT_TOKENIZER = "13a"


class _SacreMetric(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        features = datasets.Features({"predictions": text, "references": datasets.Sequence(text)})
        return evaluate.MetricInfo(description=self.__doc__, citation="Post 2018, sacreBLEU", features=features)

    def _compute(self, predictions: list[str], references: list[list[str]], **options: Any) -> dict[str, Any]:
        metric = self.kind(**options)
        score = metric.corpus_score(list(predictions), [*zip(*references, strict=True)]).score
        return {"score": score, "signature": str(metric.get_signature())}


class Bleu(_SacreMetric):
    """Corpus BLEU. `compute` passes its options on to `sacrebleu.BLEU`."""

    kind = sacrebleu.BLEU


class Chrf(_SacreMetric):
    """Corpus chrF. `compute` passes its options on to `sacrebleu.CHRF`."""

    kind = sacrebleu.CHRF


class Scorer:
    """Checks its settings and loads its metrics at once, so that a mistake shows before any long work."""

    def __init__(self, profile: TextProfile, metrics: Sequence[str] | None = None) -> None:
        self.language = profile.target_lang or "en"
        code = self.language.strip("<>_")  # As a model spells it: >>jpn<< or __ja__.
        script = script_of(_INFORMAL_CODES.get(base_language(code), code))
        self.is_tokenizer_chosen = bool(profile.bleu_tokenize)
        self.tokenizer = profile.bleu_tokenize or _TOKENIZERS.get(script or "", _DEFAULT_TOKENIZER)
        self.lowercase = bool(profile.lowercase if profile.bleu_lowercase is None else profile.bleu_lowercase)
        known = [*filter(None, sacrebleu.BLEU.TOKENIZERS), "moses"]
        if self.tokenizer not in known:
            raise unknown_name("bleu_tokenize", self.tokenizer, known)
        try:
            sacrebleu.BLEU(**self.bleu_options)
        except (RuntimeError, ImportError, OSError) as error:
            raise UsageError(f"bleu_tokenize {self.tokenizer} cannot run here: {first_line(error)}.") from error
        self.others = [_load_metric(name) for name in metrics or () if name not in ("bleu", "sacrebleu", "chrf")]

    @property
    def bleu_options(self) -> dict[str, Any]:
        tokenizer = "none" if self.tokenizer == "moses" else self.tokenizer
        return {"tokenize": tokenizer, "lowercase": self.lowercase, "force": tokenizer == "none"}

    @property
    def kind(self) -> str:
        if self.tokenizer in ("moses", "none"):
            return "lower-cased, tokenised BLEU" if self.lowercase else "tokenised BLEU"
        name = "lower-cased sacreBLEU" if self.lowercase else "sacreBLEU"
        if self.tokenizer != _DEFAULT_TOKENIZER:
            return f"{name}, {self.tokenizer} tokens"
        return name if self.lowercase else f"default {name}"

    def sacre_metric(self, name: str) -> Any:
        """sacreBLEU's own "bleu" or "chrf". BLEU's texts must go through `for_bleu`."""
        return sacrebleu.BLEU(**self.bleu_options) if name == "bleu" else sacrebleu.CHRF(lowercase=self.lowercase)

    def for_bleu(self, texts: Sequence[str]) -> list[str]:
        return list(map(moses_tokenizer(self.language), texts) if self.tokenizer == "moses" else texts)

    def __call__(
        self,
        translations: Sequence[str],
        references: Sequence[str],
        sources: Sequence[str] | None = None,
        more_references: Sequence[Sequence[str]] = (),
    ) -> dict[str, Any]:
        if self.tokenizer == _DEFAULT_TOKENIZER and not self.is_tokenizer_chosen:
            sample = " ".join(references[:_SAMPLE_REFERENCES])
            if count_words(sample) > 2 * len(sample.split()):
                logger.warning(
                    "The references are in a script without spaces, which BLEU's 13a tokenizer does not split. "
                    "Give their language's code as --target_lang, or --bleu_tokenize char."
                )
        by_sentence = [*map(list, zip(references, *more_references, strict=True))]
        bleu = Bleu(keep_in_memory=True).compute(
            predictions=self.for_bleu(translations), references=[*map(self.for_bleu, by_sentence)], **self.bleu_options
        )
        texts = {"predictions": list(translations), "references": by_sentence}
        chrf = Chrf(keep_in_memory=True).compute(**texts, lowercase=self.lowercase)
        scores = {"bleu": bleu["score"], "bleu_signature": bleu["signature"], "bleu_kind": self.kind}
        scores |= {"chrf": chrf["score"], "chrf_signature": chrf["signature"]}
        for metric in self.others:
            scores |= _compute_other(metric, texts, sources)
        return scores


def _load_metric(name: str) -> Any:
    try:
        return evaluate.load(name, keep_in_memory=True)
    except Exception as error:  # The metric's own code runs here, and may raise anything.
        raise UsageError(f"Cannot load the metric {name}: {first_line(error)}.") from error


def _compute_other(metric: Any, texts: dict[str, Any], sources: Sequence[str] | None) -> dict[str, float]:
    forms = metric.features if isinstance(metric.features, list) else [metric.features]
    features, inputs = forms[0], dict(texts)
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
            scores[metric.name if key in ("score", metric.name) else f"{metric.name}_{key}"] = float(value)
    return scores
