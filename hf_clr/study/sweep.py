"""Run a grid of trials on this machine, with no account."""

import logging
import re
from contextlib import closing
from pathlib import Path
from typing import Unpack

import torch

from .. import recipes
from ..errors import UsageError
from ..keywords import SweepKeywords
from ..ownership import output_folder
from ..recipes.flags import parse_flags
from ..runs.driver import Run
from ..runs.folder import RunFolder
from ..runs.writer import RunWriter
from ..settings import Range
from ..tasks import task_class
from .grid import Trial, read_grid
from .workers import run_all, share_machine

logger = logging.getLogger(__name__)

LOG_FILE = "train.log"
JOBS = Range(at_least=1, at_most=1024, whole=True)


def sweep(
    grid: str | Path, output_dir: str | Path, *, jobs: int | None = None, **settings: Unpack[SweepKeywords]
) -> dict[str, str]:
    """Run a W&B grid file on this machine, with no account, as `hf-clr sweep` does.

    Called again, it skips the finished and the diverged trials, and resumes the others.

    Args:
        grid: The sweep file.
        output_dir: Each trial gets a folder in it, named for its values.
        jobs: The trials that run at once. By default as many as the GPUs allow, or else one.
        **settings: Those of `train` or `train_lm`, for every trial.

    Returns:
        Each trial's name, with its status: `finished`, `diverged` or `unfinished`.

    Example:
        ```python
        statuses = hf_clr.sweep("recipes/sweeps/small.yaml", "out/runs", dataset_name="my-corpus")
        ```
    """
    JOBS.check("jobs", jobs)
    root, trials = output_folder(output_dir), read_grid(Path(grid), dict(settings))
    gpus = torch.cuda.device_count()
    shares = share_machine(gpus, trials[0].processes(gpus), jobs)
    corpora: dict[str, str] = {}
    due = [trial for trial in trials if _is_due(trial, root / trial.name, corpora)]
    logger.info("%d trials, of which %d are still to run.", len(trials), len(due))

    commands = {
        root / trial.name / LOG_FILE: [*trial.launcher, *trial.words, f"--output_dir={root / trial.name}"]
        for trial in due
    }
    ended = run_all(commands, shares, lambda log: logger.info("Started a trial. Its progress is in %s", log))
    with RunWriter(RunFolder(root)).locked(), closing(ended):
        for number, log in enumerate(ended, 1):
            logger.info("[%d/%d] %s: %s", number, len(due), log.parent.name, _outcome(log))
    return {trial.name: RunFolder(root / trial.name).status for trial in trials}


def _is_due(trial: Trial, folder: Path, corpora: dict[str, str]) -> bool:
    """Checks the trial's settings and prepares its corpus, so that a mistake shows before the first trial starts."""
    try:
        kind = task_class(trial.task)
        recipe, flags = parse_flags(trial.words, trial.launcher[-1], kind.classes)
        run = Run(kind, recipes.read_for(trial.task, recipe, flags | {"output_dir": folder}))
        if (key := repr(run.task.data_settings)) not in corpora:
            corpora[key] = run.load()[1].fingerprint
        return run.check(corpora[key]) or run.folder.status == "unfinished"
    except UsageError as error:
        raise UsageError(f"In the trial {trial.name}: {error}") from error


def _outcome(log: Path) -> str:
    run = RunFolder(log.parent)
    if run.status == "finished":
        names = {"eval_nll": "validation NLL {:.3f}", "test_bleu": "test BLEU {:.2f}"}
        names["test_perplexity"] = "test perplexity {:.1f}"
        return ", ".join(
            ["finished", *(text.format(run.results()[key]) for key, text in names.items() if key in run.results())]
        )
    if run.status == "diverged":
        return "diverged"
    errors = re.findall(r"hf-clr: error: (.*)", log.read_text(encoding="utf-8", errors="replace"))
    return f"failed. {errors[-1] if errors else f'See {log}.'}"
