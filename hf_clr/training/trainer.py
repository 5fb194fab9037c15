"""The two trainers."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from transformers import PreTrainedTokenizerBase, Seq2SeqTrainer

from .._upstream import unprepare
from ..errors import UsageError
from ..models.marian import freeze_positions, zero_pad_embedding
from .arguments import CLRSeq2SeqTrainingArguments, CLRTrainingArguments
from .averaging.trainer import AveragingTrainer
from .collator import PairCollator
from .evaluation import EvaluatingTrainer
from .stopping import StoppingTrainer
from .troughs import TroughTrainer


class CLRTrainer(TroughTrainer, StoppingTrainer, AveragingTrainer, EvaluatingTrainer):
    """A `Trainer` with cyclical schedules, token batches, a range test, weight averaging and exact resuming.

    It takes what `Trainer` takes, with `CLRTrainingArguments` as its `args`.
    """

    arguments_class: type[CLRTrainingArguments] = CLRTrainingArguments

    def __init__(
        self, model: Any = None, args: Any = None, data_collator: Any = None, *rest: Any, **named: Any
    ) -> None:
        args = self.arguments_class("tmp_trainer") if args is None else args
        if not isinstance(args, self.arguments_class):
            raise UsageError(f"{type(self).__name__} takes {self.arguments_class.__name__}, not {type(args).__name__}.")
        super().__init__(model, args, data_collator, *rest, **named)
        # The stock default cannot pad labels.
        if data_collator is None and self.generates_text and isinstance(self.processing_class, PreTrainedTokenizerBase):
            self.data_collator = PairCollator(self.processing_class)

    @contextmanager
    def around_training(self, checkpoint: str | None) -> Iterator[None]:
        if not self.is_sharded:
            unprepare(self)
        freeze_positions(self.model)
        with nullcontext() if self.is_sharded else zero_pad_embedding(self.model), super().around_training(checkpoint):
            yield


class CLRSeq2SeqTrainer(CLRTrainer, Seq2SeqTrainer):
    """A `Seq2SeqTrainer` with all that `CLRTrainer` adds. Its `args` are `CLRSeq2SeqTrainingArguments`."""

    arguments_class = CLRSeq2SeqTrainingArguments
