from ..range_test.settings import RangeTestSettings
from ..tasks import run_range_test
from ..translation.task import SETTINGS
from .flags import parse_flags
from .process import is_main_process


def main(words: list[str]) -> None:
    usage = "range-test [RECIPE.yaml] --output_dir OUT [--flag value ...]"
    usage += "\nWith --task language_model, the flags are those of train-lm."
    recipe, overrides = parse_flags(words, usage, (RangeTestSettings, *SETTINGS))
    result = run_range_test(recipe, **overrides)  # It prints its own verdict.
    if is_main_process():
        if result.curve.optimizer == "muon":  # A given rate would otherwise train with AdamW.
            print(f"These bounds are Muon's. To give them yourself: --optim muon --learning_rate {result.max_lr:g}")
        print(f"range_test.json and range_test.png are in {overrides.get('output_dir', 'the output_dir')}")
