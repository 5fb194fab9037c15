"""A range test on its own, for a recipe's run."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

from ..errors import UsageError
from ..range_test.result import RANGE_TEST_FILE, RangeTestResult
from ..range_test.search import find_learning_rate
from ..range_test.sweep import Sweep
from ..settings import setting
from ..training.processes import on_main_process
from .run import Run
from .tracking import tracked


@dataclass
class SearchSettings:
    """How the range test sweeps."""

    start_lr: float | None = setting(None, "The first rate. Unset, it suits the optimizer.")
    end_lr: float | None = setting(None, "The last rate, unless the loss diverges first.")
    num_updates: int | None = setting(None, "The sweep's length. Unset, 15% of the run, from 100 to 250.")
    mode: str | None = setting(None, "exponential or linear.")
    loss: str | None = setting(None, "train or validation.")
    num_epochs: int | None = setting(None, "The paper's protocol: a linear rise each epoch, on validation loss.")

    def __post_init__(self) -> None:
        Sweep(**asdict(self))

    def check_folder(self, run: Run) -> None:
        if run.folder.is_occupied and (run.folder.path / RANGE_TEST_FILE).exists():
            raise UsageError(f"{run.folder.path} holds a run with its own range test. Choose another --output_dir.")

    def run(self, trainer: Any, run: Run, corpus: str) -> RangeTestResult:
        """The recipe is stored beside the result, so that `train` with that recipe and folder need not search again."""

        def claim() -> None:
            stack.enter_context(run.folder.locked())
            stack.enter_context(tracked(trainer.args, run.values))

        def save() -> None:
            if not run.folder.is_occupied:
                recipe = {name: value for name, value in run.values.items() if name not in asdict(self)}
                run.folder.begin(run.task, recipe, corpus)
            result.save(run.folder.path)

        with ExitStack() as stack:
            on_main_process(claim)
            result = find_learning_rate(trainer, **asdict(self))
            on_main_process(save)
        return result
