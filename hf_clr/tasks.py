"""From a recipe or a saved model to its task. Each task's package has a task, an evaluate and a validation."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from . import recipes
from .files import read_json
from .keywords import EvaluateKeywords, RangeTestKeywords

if TYPE_CHECKING:
    from .range_test.result import RangeTestResult
    from .runs.task import Task


def task_module(task: str, name: str) -> Any:
    """Imported on demand, since scoring a file of translations needs no torch."""
    return import_module(f".{task}.{name}", __package__)


def task_class(task: str) -> type["Task[Any, Any]"]:
    from .language_model.task import LanguageModelTask
    from .translation.task import TranslationTask

    kinds: list[type[Task[Any, Any]]] = [TranslationTask, LanguageModelTask]
    return next(kind for kind in kinds if kind.name == task)


def task_of_model(model: str | Path | None) -> str:
    """A model that cannot be read counts as a translation model, whose loader then says what is wrong."""
    with suppress(OSError, ValueError):
        if model and _read_config(model).get("model_type") == "awd_lstm":
            return recipes.LANGUAGE_MODEL
    return recipes.TRANSLATION


def _read_config(model: str | Path) -> dict[str, Any]:
    if Path(model).exists():
        return read_json(Path(model, "config.json"))
    from transformers import PreTrainedConfig

    return PreTrainedConfig.get_config_dict(model)[0]


def evaluate(model: str | Path | None = None, **settings: Unpack[EvaluateKeywords]) -> dict[str, Any]:
    """Score a model on a test set, or translations against references, as `hf-clr evaluate` does.

    Args:
        model: A run's folder, a checkpoint, an export or a Hub id. Leave it out to score `translations`.
        **settings: The test set: a corpus named as for `train` or `train_lm`, with its `split`, or else one or more
            files of `references` with their `sources` or `translations`. The rest say how to decode and to score.

    Returns:
        For translation, `bleu`, `chrf`, their signatures, `bleu_kind` and any further metrics' scores. For an AWD-LSTM,
        `nll`, `perplexity`, `cache_perplexity`, `tokens` and `unknown_words`.

    Example:
        ```python
        hf_clr.evaluate(translations="output.en", references=["test.en", "other.en"])["bleu"]
        ```
    """
    if name := settings.get("model_name_or_path", model):
        from .models.loading import require_model

        require_model(str(name))  # First, or a mistyped path would be told of the wrong task's flags.
    return task_module(task_of_model(str(name or "")), "evaluate").evaluate(model, **settings)


def run_range_test(recipe: str | Path | None = None, **settings: Unpack[RangeTestKeywords]) -> "RangeTestResult":
    """Find the bounds of the learning rate for a recipe's run, as `hf-clr range-test` does.

    The result, its picture and the recipe are saved in `output_dir`, where `train` then needs no search of its own.

    Args:
        recipe: A YAML file of settings.
        **settings: Those of `train` or, with `task="language_model"`, of `train_lm`. `start_lr`, `end_lr`,
            `num_updates`, `mode`, `loss` and `num_epochs` shape the search.

    Returns:
        The bounds, and the curve that they were read from.

    Example:
        ```python
        result = hf_clr.run_range_test("recipes/multi30k.yaml", output_dir="out/multi30k")
        print(result.base_lr, result.max_lr)
        ```
    """
    from .range_test.settings import RangeTestSettings
    from .runs.driver import Run
    from .runs.search import search

    given = recipes.overridden(recipes.read_recipe(recipe), settings)
    kind = task_class(recipes.named_task(given))
    wanted = RangeTestSettings(
        **recipes.pick(recipes.resolve(given, *kind.classes, RangeTestSettings), RangeTestSettings)
    )
    return search(Run(kind, {name: value for name, value in given.items() if name not in vars(wanted)}), wanted)
