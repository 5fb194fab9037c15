"""`hf-clr range-test`: a run that goes no further than its search."""

import os
from dataclasses import asdict

from ..errors import UsageError
from ..range_test.ramp import RangeTestSettings
from ..range_test.result import RangeTestResult
from ..range_test.search import find_learning_rate
from ..runtime.processes import on_main_process
from ..storage.manifest import (
    RANGE_TEST_FILE,
    RANGE_TEST_FILES,
    RECIPE_FILE,
)
from .driver import Run
from .tracking import tracked


def search_alone(run: Run, settings: RangeTestSettings) -> RangeTestResult:
    """A range test with no training. The recipe is stored beside it, so that `train` need not search again."""
    folder = run.folder
    writer = run.writer

    def check() -> None:
        if run.recipe.values.get("dry_run"):
            raise UsageError("dry_run is for train and train-lm.")
        if folder.is_occupied and (folder.path / RANGE_TEST_FILE).exists():
            raise UsageError(f"{folder.path} holds a run with its own range test. Choose another --output_dir.")
        writer.files.check(RANGE_TEST_FILES)

    def save() -> None:
        if not folder.is_occupied and (folder.was_begun or not os.path.lexists(folder.path / RECIPE_FILE)):
            writer.begin(run.recipe, data.fingerprint, keeps_range_test=False)
        with writer.writing() as draft:
            result.save(draft)
        writer.settle(succeeded=True)

    on_main_process(check)
    pretrained, data = run.load()
    with run.locked():
        on_main_process(check)
        run.choose(pretrained, data, searches=True)
        _, trainer = run.build(pretrained, data)
        with tracked(trainer.args, {**run.recipe.stored, **asdict(settings)}):
            result = find_learning_rate(trainer, **asdict(settings))
        on_main_process(save)
    return result
