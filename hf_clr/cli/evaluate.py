import json
import sys
from contextlib import redirect_stdout

from ..tasks import evaluate
from ..translation.evaluate import SETTINGS
from .flags import parse_flags, wants_help
from .summary import print_scores

_USAGE = """evaluate MODEL --dataset_name CORPUS [--json] [--flag value ...]
       hf-clr evaluate MODEL --sources FILE --references FILE ... [--json]
       hf-clr evaluate --translations FILE --references FILE ... [--target_lang LANGUAGE] [--json]
       hf-clr evaluate AWD_LSTM --dataset_name TEXT [--cache_window N --cache_lambda X --cache_theta X] [--json]"""


def main(words: list[str]) -> None:
    classes: tuple[type, ...] = SETTINGS
    if wants_help(words):  # Only then, since they import torch.
        from ..language_model.settings import CacheSettings, TextSettings

        classes += (TextSettings, CacheSettings)
    model, settings = parse_flags([word for word in words if word != "--json"], _USAGE, classes)
    with redirect_stdout(sys.stderr):  # Libraries print their notices, and so may a metric.
        scores = evaluate(model, **settings)
    if "--json" in words:
        print(json.dumps(scores, indent=2))
    else:
        print_scores(scores)
