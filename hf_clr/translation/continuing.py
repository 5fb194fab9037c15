"""The validation and test sets that a continuation takes over from the run before it."""

from collections.abc import Callable

from ..corpora.splits import SPLITS
from ..errors import UsageError
from ..runs.folder import KEPT_SETS_FILE, RunFolder
from ..runs.origin import Origin
from ..runs.settings import Recipe
from .mix import Mix
from .parallel.kept_sets import Sets, read_sets


def earlier_sets(recipe: Recipe, origin: Origin, read_again: Callable[[RunFolder], Mix]) -> dict[str, Sets]:
    """All but a set that the recipe names anew. `read_again` reads the corpus of a run that kept none."""
    own, first = recipe.folder, origin.folder
    is_begun = not recipe.overwrites and own.is_run and own.is_occupied and Origin.of(own.settings()) == origin
    if is_begun and (own.path / KEPT_SETS_FILE).is_file():
        kept = read_sets(own.path)
    else:
        origin.check(recipe.task)
        kept = read_sets(first.path) if (first.path / KEPT_SETS_FILE).is_file() else _from_corpus(first, read_again)
    stored = first.settings() if first.is_run else recipe.values
    named = {split for split in SPLITS if recipe.values.get(f"{split}_file") not in (None, stored.get(f"{split}_file"))}
    return {name: {split: sets[split] for split in sets.keys() - named} for name, sets in kept.items()}


def _from_corpus(run: RunFolder, read_again: Callable[[RunFolder], Mix]) -> dict[str, Sets]:
    fault = f"{run.path} has no {KEPT_SETS_FILE}, so its held-out sets must come from its own corpus"
    try:
        mix = read_again(run)
    except UsageError as error:
        raise UsageError(f"{fault}. {error}") from error
    if mix.fingerprint != run.record()["corpus"]:
        raise UsageError(f"{fault}, which has changed. Restore it, and name the larger one with --train_file.")
    return mix.evaluation_sets()
