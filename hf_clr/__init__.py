"""Cyclical learning rates, an automatic range test and token batches for the Hugging Face Trainer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .errors import UsageError as UsageError
    from .schedules.callback import CyclicalLRCallback as CyclicalLRCallback
    from .schedules.scheduler import get_scheduler as get_scheduler
    from .training.arguments import CLRSeq2SeqTrainingArguments as CLRSeq2SeqTrainingArguments
    from .training.arguments import CLRTrainingArguments as CLRTrainingArguments
    from .training.token_batches import TokenBatchSampler as TokenBatchSampler
    from .training.trainer import CLRSeq2SeqTrainer as CLRSeq2SeqTrainer
    from .training.trainer import CLRTrainer as CLRTrainer

# Resolved on first use, so that `hf-clr --help` does not wait for torch.
_HOMES = {
    "CLRSeq2SeqTrainer": "training.trainer",
    "CLRSeq2SeqTrainingArguments": "training.arguments",
    "CLRTrainer": "training.trainer",
    "CLRTrainingArguments": "training.arguments",
    "CyclicalLRCallback": "schedules.callback",
    "TokenBatchSampler": "training.token_batches",
    "UsageError": "errors",
    "get_scheduler": "schedules.scheduler",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
