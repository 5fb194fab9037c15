"""What is in a model's folder: the files that no output may replace, and those that it cannot do without."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ..config.declaring import COUNT
from ..config.recipes import TRANSLATION, read_yaml
from ..errors import UsageError
from ..storage.files import has_text
from ..storage.manifest import ADAPTER_FILE, EXPORT_FILE, PROFILE_FILE, RECIPE_FILE, RECORD_KEY, TRAINED_ON_FILE, uses
from ..storage.migrations import current_recipe
from ..storage.ownership import outputs_in
from .loading import base_of, damaged, find_file, read_settings
from .profile import TextProfile


def is_model_file(path: Path, model: str) -> bool:
    """Return whether writing there would change the model, its run or the base of its adapters, through any link."""
    target = Path(os.path.realpath(path))
    for folder in _folders(model):
        if target.parent == folder.resolve() and _has_model_name(target):  # A new file of that name would be loaded.
            return True
        files = {*filter(_has_model_name, folder.iterdir()), *outputs_in(folder)}
        if target.exists() and any(file.exists() and file.samefile(target) for file in files):
            return True
    return False


def _has_model_name(path: Path) -> bool:
    """Return whether a file is named as one of a model's files is.

    A model from elsewhere has no record of its files, and a user's translations may lie among them.
    """
    return uses(path.name) is not None


def _folders(model: str) -> Iterator[Path]:
    """Yield the folders of the model, its run and the run's checkpoints, and the same for the base of its adapters."""
    for name in (model, base_of(model)):
        if not name:
            continue
        config = find_file(name, "config.json") or find_file(name, ADAPTER_FILE)
        if config:
            folder = config.parent.resolve()
            run = folder.parent if folder.name.startswith("checkpoint-") else folder
            checkpoints = [path for path in run.glob("checkpoint-*") if path.is_dir()]
            yield from {folder, run, *checkpoints}


def load_profile(model: str | Path) -> TextProfile:
    """Load a model's profile. A run or an export that has lost its own would translate otherwise, and is refused."""
    if is_export(model):
        needed = [name for name in export_facts(model)["files"] if name != TRAINED_ON_FILE]
        lost = [name for name in needed if not Path(model, name).is_file()]
        if lost:
            raise UsageError(f"The export {model} has lost its {lost[0]}. Export the model again.")
    elif not Path(model, PROFILE_FILE).exists() and _is_translation_run(Path(model)):
        raise UsageError(f"The run {model} has lost its {PROFILE_FILE}, which says how its text is prepared.")
    return TextProfile.load(model)


def _is_translation_run(folder: Path) -> bool:
    """Return whether a folder's recipe records a translation run. A recipe that the user wrote has no record."""
    if not has_text(folder / RECIPE_FILE, f"\n{RECORD_KEY}:"):
        return False
    record = current_recipe(read_yaml(folder / RECIPE_FILE, yaml.SafeLoader), folder).get(RECORD_KEY)
    return isinstance(record, dict) and record.get("task") == TRANSLATION


def is_export(model: str | Path) -> bool:
    return os.path.lexists(Path(model, EXPORT_FILE)) and not any(Path(model).glob("*.safetensors"))


def export_facts(folder: str | Path) -> dict[str, Any]:
    """Return the content of export.json: its `files`, and the model's `max_positions` and `cache_width`."""
    facts = read_settings(folder, EXPORT_FILE) or {}
    files = facts.get("files")
    is_sound = {
        "files": isinstance(files, list) and all(isinstance(name, str) for name in files),
        "max_positions": isinstance(facts.get("max_positions"), int) and facts["max_positions"] > 2,
        "cache_width": facts.get("cache_width", 1) in COUNT,
        "logits": facts.get("logits", 1) in COUNT,
    }
    for name, sound in is_sound.items():
        if not sound:
            raise damaged(Path(folder, EXPORT_FILE), f"{name} is missing or wrong")
    return facts
