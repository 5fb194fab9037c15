"""Tell a run's own files from a corpus's, where the run's folder is the corpus's or lies in it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..files import RUN_LOCK_FILE
from ..ownership import OwnedFiles, outputs_in

# A run from release 0.1 has no record of what it wrote.
_WRITTEN_BY_A_RUN = re.compile(
    r"checkpoint-\d+|finetune-checkpoints|wandb|_.*|recipe\.yaml|README\.md|curves\.png|diverged\.txt|merges\.txt"
    r"|test_(translations|references)\.txt|.*\.(safetensors|spm|model)|training_args\.bin|tokenizer.*\.json"
    r"|(all_results|trainer_state|(generation_)?config|(target_)?vocab|added_tokens|translation|wandb_run)\.json"
)
RANGE_TEST_FILES = ("range_test.json", "range_test.png")


def without_runs(paths: Iterable[Path], root: Path) -> list[Path]:
    """`paths` lie under `root`. A run further down is left out whole, and of one in `root` only what it wrote.

    What `prepare` wrote further down is a second copy of the corpus, and is left out unless there is nothing else.
    """
    is_run, outputs = cache(_is_run), cache(outputs_in)
    prepared = cache(lambda folder: OwnedFiles(folder, "prepare").recorded())

    def is_ours(path: Path) -> bool:
        inner = path.relative_to(root)
        return (
            path.name in RANGE_TEST_FILES
            or path in outputs(path.parent)
            or any(is_run(root / folder) for folder in inner.parents[:-1])
            or (is_run(root) and bool(_WRITTEN_BY_A_RUN.fullmatch(inner.parts[0])))
        )

    kept = [path for path in paths if not is_ours(path)]
    return [path for path in kept if path.parent == root or path.name not in prepared(path.parent)] or kept


def _is_run(folder: Path) -> bool:
    if (folder / RUN_LOCK_FILE).exists():
        return True
    with suppress(OSError), (folder / "recipe.yaml").open("rb") as recipe:  # A copy of a run may lack the lock.
        return b"\nhf_clr:" in recipe.read(2**20)
    return False
