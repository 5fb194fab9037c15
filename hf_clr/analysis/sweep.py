"""Run a grid of trials on this machine, with no account."""

import logging
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Unpack

import psutil
import torch

from ..config.declaring import Range
from ..config.flags import parse_flags
from ..config.recipes import read_recipe
from ..data.cache import fingerprint
from ..errors import UsageError
from ..keywords import SweepKeywords
from ..runs.driver import Run
from ..runs.folder import RunFolder
from ..runs.shared_choices import SWEEP_VARIABLE
from ..runs.writer import RunWriter
from ..storage.ownership import output_folder
from ..tasks.table import task_part
from .grid import Trial, read_grid

logger = logging.getLogger(__name__)

LOG_FILE = "train.log"
JOBS = Range(at_least=1, at_most=1024, whole=True)

_POLL_SECONDS = 0.2

Environment = dict[str, str]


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
    root = output_folder(output_dir)
    trials = read_grid(Path(grid), dict(settings))
    gpus = torch.cuda.device_count()
    shares = share_machine(gpus, trials[0].processes(gpus), jobs)
    corpora: dict[str, str] = {}
    due = [trial for trial in trials if _is_due(trial, root / trial.name, corpora)]
    name = fingerprint([trial.words for trial in trials], [*corpora.values()])
    shares = [share | {SWEEP_VARIABLE: name} for share in shares]
    if due and (first := _open(trials[0], root / trials[0].name)).recipe.awaits_plan:  # Not the quickest.
        first.choose(*first.load(), name)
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


def _open(trial: Trial, folder: Path) -> Run:
    kind = task_part(trial.task, "task")
    recipe, flags = parse_flags(trial.words, trial.launcher[-1], kind.classes)
    return Run(kind, flags | {"output_dir": folder}, read_recipe(recipe))


def _is_due(trial: Trial, folder: Path, corpora: dict[str, str]) -> bool:
    """Checks the trial's settings and prepares its corpus, so that a mistake shows before the first trial starts."""
    try:
        run = _open(trial, folder)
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


def share_machine(gpus: int, processes: int, jobs: int | None) -> list[Environment]:
    """The environment of each trial that may run at once: a GPU for each of its processes, or a share of the cores."""
    if not gpus:
        if not jobs or "OMP_NUM_THREADS" in os.environ:
            return [{} for _ in range(jobs or 1)]
        threads = max((os.cpu_count() or 1) // (jobs * processes), 1)
        return [{"OMP_NUM_THREADS": str(threads)} for _ in range(jobs)]
    if processes > gpus:
        raise UsageError(f"Each trial needs {processes} GPUs, and this machine has {gpus}.")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [*map(str, range(gpus))]
    groups = [",".join(names[start : start + processes]) for start in range(0, gpus - processes + 1, processes)]
    return [{"CUDA_VISIBLE_DEVICES": groups[index % len(groups)]} for index in range(jobs or len(groups))]


def run_all(
    commands: Mapping[Path, list[str]], shares: list[Environment], on_start: Callable[[Path], None]
) -> Generator[Path, None, None]:
    """Run the commands, which are keyed by their log files. Yield each file when its command ends."""
    # The launcher that belongs to this Python is found even if its environment is not activated.
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    waiting = list(commands)
    free = list(shares)
    running: dict[Path, tuple[subprocess.Popen, Environment]] = {}
    with _exit_on_sigterm():
        try:
            while waiting or running:
                while waiting and free:
                    log = waiting.pop(0)
                    share = free.pop(0)
                    log.parent.mkdir(parents=True, exist_ok=True)
                    with log.open("ab") as output:
                        environment = os.environ | share | {"PATH": search_path}
                        process = subprocess.Popen(commands[log], stdout=output, stderr=output, env=environment)
                    running[log] = process, share
                    on_start(log)
                time.sleep(_POLL_SECONDS)
                for log in [log for log, (process, _) in running.items() if process.poll() is not None]:
                    free.append(running.pop(log)[1])
                    yield log
        finally:
            _stop([process for process, _ in running.values()])


def _stop(commands: list[subprocess.Popen]) -> None:
    """Ask each run to save and stop. An older launcher dies of the signal and does not pass it on."""
    alive = [process for process in commands if process.poll() is None]
    launched = [child for process in alive for child in psutil.Process(process.pid).children()]
    for process in alive:
        process.terminate()
    for process in alive:
        process.wait()
    for child in launched:
        with suppress(psutil.NoSuchProcess):
            child.terminate()
    while any(map(_is_working, launched)):
        time.sleep(_POLL_SECONDS)


def _is_working(process: psutil.Process) -> bool:
    """Return whether a process still works. In a container, nothing may ever reap an orphan that has ended."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
