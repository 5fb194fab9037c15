"""Run a grid of trials on this machine, with no account."""

import logging
import re
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from .. import recipes
from ..errors import UsageError, require_positive
from ..recipes.flags import parse_flags
from ..runs.folder import RunFolder
from ..tasks import task_module
from .grid import Trial, read_grid
from .workers import run_all, share_machine

logger = logging.getLogger(__name__)

LOG_FILE = "train.log"


def sweep(grid: str | Path, output_dir: str | Path, *, jobs: int | None = None, **overrides: Any) -> dict[str, str]:
    """Run a W&B grid file, as `hf-clr sweep` does. Returns each trial's status: finished, diverged or unfinished.

    Called again, it skips the finished and the diverged trials, and resumes the others.

    Args:
        grid: The sweep file.
        output_dir: Each trial gets a folder in it, named for its values.
        jobs: The trials that run at once. By default as many as the GPUs allow, or else one.
        overrides: Settings for every trial, such as `dataset_name`.
    """
    require_positive(jobs=jobs)
    trials, root = read_grid(Path(grid), overrides), Path(output_dir).expanduser()
    shares = share_machine(torch.cuda.device_count(), trials[0].processes, jobs)
    corpora: dict[str, str] = {}
    due = [trial for trial in trials if _is_due(trial, root / trial.name, corpora)]
    logger.info("%d trials, of which %d are still to run.", len(trials), len(due))

    commands = {
        root / trial.name / LOG_FILE: [*trial.launcher, *trial.words, f"--output_dir={root / trial.name}"]
        for trial in due
    }
    ended = run_all(commands, shares, lambda log: logger.info("Started a trial. Its progress is in %s", log))
    with RunFolder(root).locked(), closing(ended):
        for number, log in enumerate(ended, 1):
            logger.info("[%d/%d] %s: %s", number, len(due), log.parent.name, _outcome(log))
    return {trial.name: RunFolder(root / trial.name).status for trial in trials}


def _is_due(trial: Trial, folder: Path, corpora: dict[str, str]) -> bool:
    """Checks the trial's settings and prepares its corpus, so that a mistake shows before the first trial starts."""
    try:
        assembly = task_module(trial.task, "assembly")
        recipe, flags = parse_flags(trial.words, "train", assembly.SETTINGS)
        values = recipes.read_for(trial.task, recipe, flags | {"output_dir": folder})
        parts = assembly.Assembly(recipes.resolve(values, *assembly.SETTINGS))
        if (key := repr(parts.corpus_settings)) not in corpora:
            parts.load_corpus()
            corpora[key] = parts.corpus.fingerprint
        parts.run.check_folder(corpora[key])
    except UsageError as error:
        raise UsageError(f"In the trial {trial.name}: {error}") from error
    return parts.run.starts_afresh(corpora[key]) or parts.run.folder.status == "unfinished"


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
