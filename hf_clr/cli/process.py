"""Changes to the whole process, which only the command line may make."""

import gc
import logging
import os
import sys
import warnings
from importlib import import_module
from types import ModuleType

from tqdm import tqdm

from ..runtime.heap import keep_freed_memory


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def tune_allocator() -> None:
    """Keep freed memory for the next update, and few compiled kernels."""
    # On a CPU, page faults are a tenth of training or more. Huge pages and a heap that never shrinks spare them.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # oneDNN compiles a kernel for each shape of batch, and each kernel that is kept takes half a megabyte.
    # The second cache is torch's, which holds those of one update. With smaller caches an update takes longer.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
    keep_freed_memory()


def flush_subnormals() -> None:
    """High rates breed them, and an Intel CPU then runs ten times slower. Only threads made later inherit this."""
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(True)


def leave_process_group() -> None:
    """A verb that never imported torch has none."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        import_module("hf_clr.runtime.processes").leave_group()


class _AboveBars(logging.StreamHandler):
    """A message during training would otherwise be written on the end of the bar's line."""

    def emit(self, record: logging.LogRecord) -> None:
        with tqdm.external_write_mode(self.stream, nolock=True):
            super().emit(record)


def configure_output() -> None:
    """Progress and warnings go to standard error, a line each and from one process."""
    logger = logging.getLogger("hf_clr")
    logger.handlers = [_AboveBars()]
    logger.propagate = False
    logger.setLevel(logging.INFO if is_main_process() else logging.ERROR)
    warnings.showwarning = lambda message, *_, **__: logger.warning("Warning: %s", message)
    # The bars for reading and writing weights would cut across ours.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")


def import_for(model: str) -> None:
    """Import torch as `main` would have, unless the model is an export, which runs without it."""
    from ..models.model_files import is_export

    if not is_export(model):
        import_quickly("hf_clr.decoding.open_engine")
        flush_subnormals()


def import_quickly(name: str) -> ModuleType:
    """A third of the time to import torch and transformers goes on looking for garbage among their objects."""
    if "torch" in sys.modules:
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
