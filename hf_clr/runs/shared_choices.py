"""The trials of a sweep share one set of automatic choices, so that they differ only in what is swept."""

import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from ..auto.plan import RecipePlan
from ..auto.table import for_sweep
from ..data.cache import fingerprint
from ..storage.files import read_json, write_json
from .recipe import Recipe

# `hf-clr sweep` names itself to its trials in this variable, as `wandb agent` does in the other.
SWEEP_VARIABLE = "HF_CLR_SWEEP_ID"


def current_sweep() -> str | None:
    return os.environ.get(SWEEP_VARIABLE) or os.environ.get("WANDB_SWEEP_ID")


def shared_plan(sweep: str, recipe: Recipe, choose: Callable[[], RecipePlan]) -> RecipePlan:
    """The first trial to ask chooses, for all that were given the same names, and start from the same model."""
    folder = recipe.folder.path.parent / "_choices"
    folder.mkdir(parents=True, exist_ok=True)
    start = recipe.values.get("model_name_or_path") or recipe.values.get("continue_from")
    key = fingerprint(sweep, sorted(recipe.given - {"output_dir"}), start)
    path = Path(folder, key).with_suffix(".json")
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            write_json(path, for_sweep(choose()).to_dict())
        return RecipePlan.from_dict(read_json(path))
