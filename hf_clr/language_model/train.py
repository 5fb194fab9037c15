"""Train an AWD-LSTM from a recipe."""

from pathlib import Path
from typing import Any, Unpack

from .. import recipes
from ..keywords import TrainLmKeywords
from ..runs.driver import Run
from .task import LanguageModelTask


def train_lm(recipe: str | Path | None = None, **settings: Unpack[TrainLmKeywords]) -> dict[str, Any]:
    """Train, score and save an AWD-LSTM language model, as `hf-clr train-lm` does.

    Called again with the same settings, it resumes an unfinished run and leaves a finished one as it is.

    Args:
        recipe: A YAML file of settings.
        **settings: The flags of `hf-clr train-lm`, which override the recipe. None unsets one of its keys. A run needs
            `output_dir` and a text (`dataset_name` or `train_file`).

    Returns:
        The content of the run's `all_results.json`, such as `test_perplexity`, and its `output_dir`.

    Raises:
        UsageError: A setting or an input is wrong, or the folder holds something that the run would replace.
        TrainingError: Training began, and could not go on.

    Example:
        ```python
        results = hf_clr.train_lm("recipes/ptb-small.yaml", dataset_name="book.txt", output_dir="out/book")
        print(results["test_perplexity"])
        ```
    """
    return Run(LanguageModelTask, recipes.read_for(recipes.LANGUAGE_MODEL, recipe, settings)).train()
