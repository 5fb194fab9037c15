"""From a recipe or a saved model to its task. Each task's package has an assembly, an evaluate and a validation."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import recipes
from .files import read_json

if TYPE_CHECKING:
    from .range_test.result import RangeTestResult


def task_module(task: str, name: str) -> Any:
    """Imported on demand, since scoring a file of translations needs no torch."""
    return import_module(f".{task}.{name}", __package__)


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


def evaluate(model: str | Path | None = None, **settings: Any) -> dict[str, Any]:
    """Return the scores that `hf-clr evaluate` prints.

    For translation they are `bleu`, `chrf`, their signatures and any further metrics'. For an AWD-LSTM they are `nll`,
    `perplexity`, `cache_perplexity`, `tokens` and `unknown_words`.
    """
    if name := settings.get("model_name_or_path", model):
        from .models.loading import require_model

        require_model(str(name))  # First, or a mistyped path would be told of the wrong task's flags.
    return task_module(task_of_model(name), "evaluate").evaluate(model, **settings)


def run_range_test(recipe: str | Path | None = None, **overrides: Any) -> "RangeTestResult":
    """Run the range test of a recipe, as `hf-clr range-test` does, and save it in `output_dir`."""
    from .runs.search import SearchSettings

    values = recipes.read_recipe(recipe) | overrides
    assembly = task_module(recipes.named_task(values), "assembly")
    values = recipes.resolve(values, *assembly.SETTINGS, SearchSettings)
    search = SearchSettings(**recipes.pick(values, SearchSettings))
    parts = assembly.Assembly(values)
    search.check_folder(parts.run)
    parts.load_corpus()
    return search.run(parts.build_trainer(), parts.run, parts.corpus.fingerprint)
