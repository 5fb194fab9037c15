"""Run commands side by side, each on its own share of the machine."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ..errors import UsageError

_POLL_SECONDS = 0.2

Environment = dict[str, str]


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
    """Each command is keyed by the file that its output is added to, which is yielded when it ends."""
    # The launcher that belongs to this Python is found even if its environment is not activated.
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    waiting, free = list(commands), list(shares)
    running: dict[Path, tuple[subprocess.Popen, Environment]] = {}
    with _exit_on_sigterm():
        try:
            while waiting or running:
                while waiting and free:
                    log, share = waiting.pop(0), free.pop(0)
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
    """Each run saves at the end of its update. An older launcher dies of the signal and does not pass it on."""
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
    """In a container, nothing may ever reap an orphan that has ended."""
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
