"""BLEU and chrF as `evaluate` metrics that need no network, and any other metric that the user names."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import datasets
import evaluate
import sacrebleu

from ..errors import UsageError, first_line, unknown_name
from .parallel.languages import base_language
from .preparation import moses_tokenizer
from .profile import TextProfile

# sacreBLEU's own choice for Japanese needs MeCab, and it has none for the other scripts without spaces.
_TOKENIZERS = {"zh": "zh", "yue": "zh", **dict.fromkeys(("ja", "th", "lo", "km", "my", "bo"), "char")}
_THREE_LETTER_CODES = {"zho": "zh", "cmn": "zh", "jpn": "ja", "tha": "th"}
_DEFAULT_TOKENIZER = "13a"


class _SacreMetric(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features({"predictions": datasets.Value("string"), "references": datasets.Value("string")})
        return evaluate.MetricInfo(description=self.__doc__, citation="Post 2018, sacreBLEU", features=features)

    def _compute(self, predictions: list[str], references: list[str], **options: Any) -> dict[str, Any]:
        metric = self.kind(**options)
        score = metric.corpus_score(list(predictions), [list(references)]).score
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
        base = base_language(self.language)
        self.usual_tokenizer = _TOKENIZERS.get(_THREE_LETTER_CODES.get(base, base), _DEFAULT_TOKENIZER)
        self.tokenizer = profile.bleu_tokenize or self.usual_tokenizer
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
        if self.lowercase:
            return "lower-cased sacreBLEU"
        return "default sacreBLEU" if self.tokenizer == self.usual_tokenizer else f"sacreBLEU, {self.tokenizer} tokens"

    def for_bleu(self, texts: Sequence[str]) -> list[str]:
        return list(map(moses_tokenizer(self.language), texts) if self.tokenizer == "moses" else texts)

    def __call__(
        self, translations: Sequence[str], references: Sequence[str], sources: Sequence[str] | None = None
    ) -> dict[str, Any]:
        bleu = Bleu(keep_in_memory=True).compute(
            predictions=self.for_bleu(translations), references=self.for_bleu(references), **self.bleu_options
        )
        texts = {"predictions": list(translations), "references": list(references)}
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
    features = metric.features[0] if isinstance(metric.features, list) else metric.features
    inputs = dict(texts)
    if not isinstance(features.get("references"), datasets.Value):
        inputs["references"] = [[reference] for reference in texts["references"]]
    if "sources" in features:
        if sources is None:
            raise UsageError(f"The metric {metric.name} needs the sources: evaluate a model on a corpus.")
        inputs["sources"] = list(sources)
    scores = {}
    for key, value in metric.compute(**inputs).items():
        if isinstance(value, Real):
            scores[metric.name if key in ("score", metric.name) else f"{metric.name}_{key}"] = float(value)
    return scores
