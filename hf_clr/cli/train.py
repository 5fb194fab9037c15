from ..translation.task import SETTINGS
from ..translation.train import train
from .flags import parse_flags
from .summary import print_run


def main(words: list[str]) -> None:
    recipe, overrides = parse_flags(words, "train [RECIPE.yaml] --output_dir OUT [--flag value ...]", SETTINGS)
    print_run(train(recipe, **overrides))
