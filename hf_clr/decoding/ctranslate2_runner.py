"""Load CTranslate2's files onto a device, with as many workers as suit it."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from ..errors import UsageError, first_line
from ..models.loading import explained

logger = logging.getLogger(__name__)

# A `ctranslate2.Translator` or a `ctranslate2.Generator`, which have no types.
Runner = Any

_DEVICE = re.compile(r"(cpu|cuda|mps|xpu)(?::(\d+))?")
# Each step of a small model is too short to share among threads, so it runs a batch on each core. A larger one keeps
# several threads to a batch, without which a lone sentence would be slow.
_BYTES_FOR_A_THREAD = 2**28
_MOST_THREADS_TO_A_WORKER = 8


def open_runner(
    kind: Callable[..., Runner],
    folder: Path,
    device: str | None,
    try_out: Callable[[Runner], None],
    has_one_worker: bool = False,
) -> Runner:
    """Load a converted model. If no device is named and the GPU fails, fall back on the CPU.

    Args:
        kind: CTranslate2's class for the model.
        folder: Its files.
        device: As torch names it.
        try_out: Translates a token, since CTranslate2 looks for CUDA's libraries only when it first needs them.
        has_one_worker: Whether a CPU's threads must all work on the same batch.
    """
    name, index = _parsed(device) if device else ("auto", 0)
    failure = None
    if name != "cpu" and (device or _has_gpu()):
        try:
            runner = kind(str(folder), device=name, device_index=index)
            try_out(runner)
            return runner
        except Exception as error:  # If the export is at fault, the CPU will fail on it too.
            failure = first_line(error)
    with explained(str(folder), "weights"), _preserved_torch_threads():
        runner = _on_cpu(kind, folder, has_one_worker)
    if failure and device:
        raise UsageError(f"CTranslate2 cannot use the device {device}: {failure}. Try --device cpu.")
    if failure:
        logger.warning("CTranslate2 cannot use the GPU (%s), so the export runs on the CPU.", failure)
    return runner


def _parsed(device: str) -> tuple[str, int]:
    match = _DEVICE.fullmatch(device)
    if not match:
        raise UsageError(f"Unknown device {device!r}. Name one as cpu, cuda or cuda:1.")
    return match[1], int(match[2] or 0)


def _has_gpu() -> bool:
    import ctranslate2

    # Not every build can count Apple's.
    return ctranslate2.get_cuda_device_count() + getattr(ctranslate2, "get_mps_device_count", int)() > 0


def _on_cpu(kind: Callable[..., Runner], folder: Path, has_one_worker: bool) -> Runner:
    threads = cpu_threads()
    size = (folder / "model.bin").stat().st_size
    threads_to_a_worker = min(size // _BYTES_FOR_A_THREAD + 1, _MOST_THREADS_TO_A_WORKER)
    workers = 1 if has_one_worker else max(threads // threads_to_a_worker, 1)
    return kind(str(folder), device="cpu", inter_threads=workers, intra_threads=threads // workers)


def cpu_threads() -> int:
    """Return the number of threads that torch uses or, where it is not imported, would use."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    cores = psutil.cpu_count(logical=False) or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores


@contextmanager
def _preserved_torch_threads() -> Iterator[None]:
    """CTranslate2 sets the number of OpenMP's threads, which would leave a run to train on one."""
    torch = sys.modules.get("torch")
    threads = cpu_threads()
    try:
        yield
    finally:
        if torch and torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
