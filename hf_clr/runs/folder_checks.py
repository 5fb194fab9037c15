"""Before a run writes to its folder: is it the run that the folder holds, and would anything be lost?"""

import re
from pathlib import Path

from ..config.declaring import Role
from ..errors import UsageError
from ..storage.manifest import FINETUNE_FOLDER, RECIPE_FILE
from ..trainer.arguments import CLRTrainingArguments
from ..trainer.checkpoints import find_defect, newest_checkpoint
from .recipe import Recipe
from .writer import RunWriter

_AMONG_WEIGHTS = re.compile(rf"(checkpoint-\d+|{FINETUNE_FOLDER})(/|$)")
_CHANGES_NAMED = 8


def check_folder(recipe: Recipe, writer: RunWriter, args: CLRTrainingArguments, corpus: str | None) -> bool:
    """Refuse what would lose something, and return whether the run is new. `corpus` is a fingerprint, if known."""
    folder = recipe.folder
    inputs = _inputs(recipe)
    is_new = recipe.overwrites or _is_another_run(recipe, corpus)
    if not is_new and folder.is_finished:
        folder.results()  # It refuses a damaged file.
        return False
    writer.check(inputs, args.auto_find_lr)
    if args.resume_from_checkpoint and (is_new or not folder.checkpoints()):
        checkpoint = Path(args.resume_from_checkpoint)
        defect = find_defect(checkpoint) if checkpoint.is_dir() else "there is no such folder"
        if defect:
            raise UsageError(f"Cannot resume from the checkpoint {args.resume_from_checkpoint}: {defect}.")
    return is_new


def _is_another_run(recipe: Recipe, corpus: str | None) -> bool:
    """Return whether the folder holds no run with this recipe. If it holds another run's work, that is refused."""
    folder = recipe.folder
    held = "another run"
    if folder.is_run:
        changes = recipe.changes(Role.IDENTITY, Role.FIXED)
        record = folder.record()
        if corpus and corpus != record["corpus"] and not record.get("was_misread"):
            changes.append("the corpus's content has changed")
        if not changes:
            held = "this run with another budget"
        changes += recipe.changes(Role.BUDGET)
    else:
        changes = [f"its {RECIPE_FILE} is missing"]
    if changes and folder.is_occupied and folder.was_begun:
        raise UsageError(
            f"{folder.path} holds {held}: {'; '.join(changes[:_CHANGES_NAMED])}. "
            "Choose another --output_dir, or start afresh with --overwrite_output_dir."
        )
    return bool(changes)


def _inputs(recipe: Recipe) -> list[Path]:
    """Return the files that the run reads. None may lie among the weights that it replaces."""
    folder = recipe.folder.path.resolve()
    inputs = []
    for name, value in recipe.values.items():
        kind = recipe.declared[name].rules.path
        if kind not in ("data", "model"):
            continue
        for entry in value if isinstance(value, list) else [value]:
            path = Path(entry.partition("=")[2] if name == "extra_validation" else entry).expanduser().resolve()
            inner = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else ""
            is_replaced = _AMONG_WEIGHTS.match(inner) or (path == folder and kind == "model")
            is_resumed = name == "resume_from_checkpoint" and not recipe.overwrites
            if is_replaced and not (is_resumed and path == newest_checkpoint(folder)):
                raise UsageError(
                    f"{name} is in output_dir, whose weights the run replaces. Choose another --output_dir."
                )
            if path != folder:
                inputs += [path, *path.glob("*")]
    return inputs
