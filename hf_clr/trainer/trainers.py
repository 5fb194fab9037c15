"""The stock Trainer and Seq2SeqTrainer, with the mixin."""

from collections.abc import Callable
from typing import Any

from torch import nn
from transformers import PreTrainedTokenizerBase, Seq2SeqTrainer

from ..models.collating import PairCollator
from ..models.kinds import generates_text, is_decoder_only
from .arguments import CLRSeq2SeqTrainingArguments, CLRTrainingArguments
from .mixin import CLRMixin


class CLRTrainer(CLRMixin):
    """A `Trainer` with all that `CLRMixin` adds.

    Args:
        model: The model to train.
        args: The stock arguments and ours.
        data_collator: Makes a batch of rows. For a model that writes text, the default pads the labels too.
        train_dataset: The rows to train on.
        eval_dataset: The rows to evaluate on. The range test may read a slice of them.
        processing_class: The tokenizer.
        *rest: The stock Trainer's other arguments, such as `compute_metrics`, `callbacks` and `optimizers`.
        **named: The same, by name. If you use a cyclical schedule or `auto_find_lr`, do not pass a scheduler in
            `optimizers`.

    Example:
        ```python
        args = CLRTrainingArguments("out", auto_recipe=True)
        CLRTrainer(model, args, train_dataset=train, eval_dataset=valid).train()
        ```
    """

    arguments_class: type[CLRTrainingArguments] = CLRTrainingArguments

    def __init__(
        self,
        model: nn.Module | None = None,
        args: CLRTrainingArguments | None = None,
        data_collator: Callable[..., Any] | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        *rest: Any,
        **named: Any,
    ) -> None:
        args = self.arguments_class("tmp_trainer") if args is None else args
        super().__init__(model, args, data_collator, train_dataset, eval_dataset, processing_class, *rest, **named)
        if data_collator is None and isinstance(processing_class, PreTrainedTokenizerBase):
            if generates_text(self.model):
                self.data_collator = PairCollator(processing_class)
            elif is_decoder_only(self.model) and processing_class.pad_token is not None:
                self.data_collator = PairCollator(processing_class, pads_right=True)


class CLRSeq2SeqTrainer(CLRTrainer, Seq2SeqTrainer):
    """A `Seq2SeqTrainer` with all that `CLRMixin` adds.

    Args:
        model: The sequence-to-sequence model to train.
        args: `CLRSeq2SeqTrainingArguments`.
        data_collator: Makes a batch of rows. The default pads the sources and the labels.
        train_dataset: Rows of `input_ids` and `labels`, to train on.
        eval_dataset: Such rows to evaluate on. The range test may read a slice of them.
        processing_class: The tokenizer.
        *rest: The stock `Seq2SeqTrainer`'s other arguments, such as `compute_metrics` and `callbacks`.
        **named: The same, by name.

    Example:
        ```python
        args = CLRSeq2SeqTrainingArguments("out", auto_recipe=True)
        CLRSeq2SeqTrainer(model, args, train_dataset=train, eval_dataset=valid, processing_class=tokenizer).train()
        ```
    """

    arguments_class = CLRSeq2SeqTrainingArguments
