"""A range test on its own, for a recipe's run."""

import os
from dataclasses import asdict

from ..corpora.run_files import RANGE_TEST_FILES
from ..errors import UsageError
from ..range_test.result import RANGE_TEST_FILE, RangeTestResult
from ..range_test.search import find_learning_rate
from ..range_test.settings import RangeTestSettings
from ..training.processes import on_main_process
from .driver import Run
from .folder import RECIPE_FILE
from .tracking import tracked


def search(run: Run, settings: RangeTestSettings) -> RangeTestResult:
    """The recipe is stored beside the result, so that `train` with that recipe and folder need not search again."""
    folder, writer = run.folder, run.writer

    def check() -> None:
        if folder.is_occupied and (folder.path / RANGE_TEST_FILE).exists():
            raise UsageError(f"{folder.path} holds a run with its own range test. Choose another --output_dir.")
        writer.files.check(RANGE_TEST_FILES)

    def save() -> None:
        if not folder.is_occupied and (folder.was_begun or not os.path.lexists(folder.path / RECIPE_FILE)):
            run.begin(data.fingerprint, keeps_range_test=False)
        with writer.writing() as draft:
            result.save(draft)
        writer.settle(succeeded=True)

    on_main_process(check)
    pretrained, data = run.load()
    with run.locked():
        on_main_process(check)
        _, trainer = run.build(pretrained, data)
        with tracked(trainer.args, {**run.recipe.values, **asdict(settings)}):
            result = find_learning_rate(trainer, **asdict(settings))
        on_main_process(save)
    return result
