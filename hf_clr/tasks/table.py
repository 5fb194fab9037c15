"""From a recipe or a saved model to its task.

A task is a package here with a line in `_TASKS`. Its modules are imported on demand, since scoring a file of
translations needs no torch.
"""

from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from ..config.recipes import LANGUAGE_MODEL, TRANSLATION, named_task, read_recipe
from ..config.values import build, pick, resolve
from ..keywords import EvaluateKeywords, RangeTestKeywords
from ..storage.files import read_json

if TYPE_CHECKING:
    from ..range_test.result import RangeTestResult


class TaskParts(NamedTuple):
    """Where each part of a task is, as MODULE:NAME."""

    task: str  # A `runs.protocol.Task`
    evaluate: str  # Scores a saved model.
    slice_loss: str  # Measures a model's loss again and again, for a landscape.
    trained_on: str  # Opens a model's record.
    load: str  # Opens its weights.


_TASKS = {
    TRANSLATION: TaskParts(
        task="tasks.translation.task:TranslationTask",
        evaluate="tasks.translation.evaluate:evaluate",
        slice_loss="tasks.translation.slice_loss:SliceLoss",
        trained_on="tasks.translation.lineage:trained_on",
        load="models.pretrained:load_model",
    ),
    LANGUAGE_MODEL: TaskParts(
        task="tasks.language_model.task:LanguageModelTask",
        evaluate="tasks.language_model.evaluate:evaluate",
        slice_loss="tasks.language_model.evaluate:SliceLoss",
        trained_on="tasks.language_model.lineage:trained_on",
        load="tasks.language_model.evaluate:load_lstm",
    ),
}


def task_part(task: str, part: str) -> Any:
    """`part` is a field of `TaskParts`."""
    return resolve_name(f"hf_clr.{getattr(_TASKS[task], part)}")


def task_of_model(model: str | Path | None) -> str:
    """A model that cannot be read counts as a translation model, whose loader then says what is wrong."""
    with suppress(OSError, ValueError):
        if model and _read_config(model).get("model_type") == "awd_lstm":
            return LANGUAGE_MODEL
    return TRANSLATION


def _read_config(model: str | Path) -> dict[str, Any]:
    if Path(model).exists():
        return read_json(Path(model, "config.json"))
    from transformers import PreTrainedConfig

    return PreTrainedConfig.get_config_dict(model)[0]


def evaluate(model: str | Path | None = None, **settings: Unpack[EvaluateKeywords]) -> dict[str, Any]:
    """Score a model on a test set, or translations against references, as `hf-clr evaluate` does.

    Args:
        model: A run's folder, a checkpoint, an export or a Hub id. Leave it out to score `translations`.
        **settings: The flags of `hf-clr evaluate`. Name the test set in one of two ways. Either name a corpus as you
            would for `train` or `train_lm`, and choose its set with `split`, or give one or more files of `references`
            with their `sources` or `translations`. The other settings control decoding and scoring.

    Returns:
        For translation, `bleu` and `chrf`, each with its signature, its 95% interval (`bleu_low`, `bleu_high`) and its
        score by chance (`chance_bleu`). With them come `bleu_kind` (which variant of BLEU was computed, in words),
        `near_chance`, any further metrics' scores and three `examples`. For an AWD-LSTM, `nll`, `perplexity`,
        `cache_perplexity`, `tokens` and `unknown_words`.

    Example:
        ```python
        hf_clr.evaluate(translations="output.en", references=["test.en", "other.en"])["bleu"]
        ```
    """
    if name := settings.get("model_name_or_path", model):
        from ..models.loading import require_model

        require_model(str(name))  # First, or a mistyped path would be told of the wrong task's flags.
    return task_part(task_of_model(str(name or "")), "evaluate")(model, **settings)


def run_range_test(recipe: str | Path | None = None, **settings: Unpack[RangeTestKeywords]) -> "RangeTestResult":
    """Find the bounds of the learning rate for a recipe's run, as `hf-clr range-test` does.

    The result, its picture and the recipe are saved in `output_dir`. If you then train that recipe in the same folder,
    `train` uses the saved result and does not search again.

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
    from ..range_test.ramp import RangeTestSettings
    from ..runs.driver import Run
    from ..runs.searching import search_alone

    file = read_recipe(recipe)
    values = {**file, **settings}
    wanted = build(RangeTestSettings, resolve(pick(values, RangeTestSettings), RangeTestSettings))
    given, file = (
        {name: value for name, value in side.items() if name not in vars(wanted)} for side in (settings, file)
    )
    return search_alone(Run(task_part(named_task(values), "task"), given, file), wanted)
