"""Metrics as the `evaluate` library has them: BLEU and chrF with no network, and any other that the user names.

That library imports torch, so this module is imported only where it is used.
"""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import datasets
import evaluate
import sacrebleu

from ..errors import UsageError, first_line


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


def load_metric(name: str) -> evaluate.EvaluationModule:
    try:
        return evaluate.load(name, keep_in_memory=True)
    except Exception as error:  # The metric's own code runs here, and may raise anything.
        raise UsageError(f"Cannot load the metric {name}: {first_line(error)}.") from error


def compute_metric(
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
