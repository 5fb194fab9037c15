"""Cyclical learning rates, an automatic range test and token batches for the Hugging Face Trainer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from .errors import DivergenceError as DivergenceError
    from .errors import TrainingError as TrainingError
    from .errors import UsageError as UsageError
    from .language_model.train import train_lm as train_lm
    from .models.awd_lstm import AwdLstmConfig as AwdLstmConfig
    from .models.awd_lstm import AwdLstmForCausalLM as AwdLstmForCausalLM
    from .optimizers.building import get_optimizer as get_optimizer
    from .range_test.callback import RangeTestCallback as RangeTestCallback
    from .range_test.result import RangeTestResult as RangeTestResult
    from .range_test.search import find_learning_rate as find_learning_rate
    from .schedules.callback import CyclicalLRCallback as CyclicalLRCallback
    from .schedules.scheduler import get_scheduler as get_scheduler
    from .study.average import average as average
    from .study.comparison.compare import compare as compare
    from .study.landscape import landscape as landscape
    from .study.report import report as report
    from .study.sweep import sweep as sweep
    from .tasks import evaluate as evaluate
    from .tasks import run_range_test as run_range_test
    from .training.arguments import CLRArgumentsMixin as CLRArgumentsMixin
    from .training.arguments import CLRSeq2SeqTrainingArguments as CLRSeq2SeqTrainingArguments
    from .training.arguments import CLRTrainingArguments as CLRTrainingArguments
    from .training.averaging.callback import WeightAveragingCallback as WeightAveragingCallback
    from .training.mixin import CLRMixin as CLRMixin
    from .training.token_batches import TokenBatchSampler as TokenBatchSampler
    from .training.trainer import CLRSeq2SeqTrainer as CLRSeq2SeqTrainer
    from .training.trainer import CLRTrainer as CLRTrainer
    from .translation.decoding import Translator as Translator
    from .translation.decoding import translate as translate
    from .translation.demo import demo as demo
    from .translation.export import export as export
    from .translation.prepare import prepare as prepare
    from .translation.score import score as score
    from .translation.train import train as train

# Resolved on first use, so that `hf-clr --help` does not wait for torch.
_HOMES = {
    "AwdLstmConfig": "models.awd_lstm",
    "AwdLstmForCausalLM": "models.awd_lstm",
    "CLRArgumentsMixin": "training.arguments",
    "CLRMixin": "training.mixin",
    "CLRSeq2SeqTrainer": "training.trainer",
    "CLRSeq2SeqTrainingArguments": "training.arguments",
    "CLRTrainer": "training.trainer",
    "CLRTrainingArguments": "training.arguments",
    "CyclicalLRCallback": "schedules.callback",
    "DivergenceError": "errors",
    "RangeTestCallback": "range_test.callback",
    "RangeTestResult": "range_test.result",
    "TokenBatchSampler": "training.token_batches",
    "TrainingError": "errors",
    "Translator": "translation.decoding",
    "UsageError": "errors",
    "WeightAveragingCallback": "training.averaging.callback",
    "average": "study.average",
    "compare": "study.comparison.compare",
    "demo": "translation.demo",
    "evaluate": "tasks",
    "export": "translation.export",
    "find_learning_rate": "range_test.search",
    "get_optimizer": "optimizers.building",
    "get_scheduler": "schedules.scheduler",
    "landscape": "study.landscape",
    "prepare": "translation.prepare",
    "report": "study.report",
    "run_range_test": "tasks",
    "score": "translation.score",
    "sweep": "study.sweep",
    "train": "translation.train",
    "train_lm": "language_model.train",
    "translate": "translation.decoding",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
