from ..language_model.task import SETTINGS
from ..language_model.train import train_lm
from .flags import parse_flags
from .summary import print_run


def main(words: list[str]) -> None:
    recipe, overrides = parse_flags(words, "train-lm [RECIPE.yaml] --output_dir OUT [--flag value ...]", SETTINGS)
    print_run(train_lm(recipe, **overrides))
