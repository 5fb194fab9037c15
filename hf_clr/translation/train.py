"""Train a translation model from a recipe."""

from pathlib import Path
from typing import Any, Unpack

from .. import recipes
from ..keywords import TrainKeywords
from ..runs.driver import Run
from .task import TranslationTask


def train(recipe: str | Path | None = None, **settings: Unpack[TrainKeywords]) -> dict[str, Any]:
    """Train, score and save a translation model, as `hf-clr train` does.

    Called again with the same settings, it resumes an unfinished run and leaves a finished one as it is.

    Args:
        recipe: A YAML file of settings.
        **settings: The flags of `hf-clr train`, which override the recipe. None unsets one of its keys. A run needs
            `output_dir`, a corpus (`dataset_name` or `train_file`), `source_lang` and `target_lang`.

    Returns:
        The content of the run's `all_results.json`, such as `eval_nll` and `test_bleu`, and its `output_dir`.

    Raises:
        UsageError: A setting or an input is wrong, or the folder holds something that the run would replace.
        TrainingError: Training began, and could not go on.

    Example:
        ```python
        results = hf_clr.train(dataset_name="my-corpus", source_lang="de", target_lang="en", output_dir="out/de-en")
        print(results["test_bleu"])
        ```
    """
    return Run(TranslationTask, recipes.read_for(recipes.TRANSLATION, recipe, settings)).train()
