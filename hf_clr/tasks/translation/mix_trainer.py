"""The trainer of a translation run, which draws its epochs from a mix and evaluates on several sets."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._upstream import without_autocast
from ...corpora.mix import Supply
from ...corpora.monolingual import MonolingualText
from ...errors import UsageError
from ...runs.run_trainer import RunTrainer
from ...runtime.processes import preserved_rng
from ...trainer.loaders import TokenLoaders
from ...trainer.trainers import CLRSeq2SeqTrainer

if TYPE_CHECKING:
    from datasets import Dataset
    from torch.utils.data import DataLoader
    from transformers import PreTrainedModel
    from transformers.trainer_utils import EvalLoopOutput

    from ...trainer.arguments import CLRSeq2SeqTrainingArguments


class ValidationSet(NamedTuple):
    """The encoded rows of a validation set. With no `translate_and_score`, only their loss is measured."""

    rows: "Dataset"
    translate_and_score: Callable[[], dict[str, float]] | None = None


class MixTrainer(RunTrainer, CLRSeq2SeqTrainer):
    """A trainer for a mix of corpora. `supplies` are the sections that lie end to end in `train_dataset`.

    The `further_sets` are part of each evaluation, and their scores follow those of the `first_set` in the same entry
    of the log. So whatever follows one validation loss follows that of the first.
    """

    def __init__(
        self,
        model: "PreTrainedModel",
        args: "CLRSeq2SeqTrainingArguments",
        *,
        supplies: Sequence[Supply],
        monolingual: MonolingualText | None,
        first_set: ValidationSet | None,
        further_sets: Mapping[str, ValidationSet],
        **rest: Any,
    ) -> None:
        if monolingual:  # A run prepares the text as it does its pairs, so the trainer does not read the files.
            self.monolingual_text = monolingual
        super().__init__(model, args, eval_dataset=first_set.rows if first_set else None, **rest)
        self.supplies = supplies
        self.first_set = first_set
        self.further_sets = further_sets
        quotas = [supply.quota for supply in supplies]
        is_mixed = any(rows != drawn for rows, drawn in quotas)
        self.token_loaders = TokenLoaders(quotas if is_mixed else None)

    def describe_mix(self) -> dict[str, str]:
        """Describe each section's pairs, its share, and the epochs made over it. With only one, return nothing."""
        if len(self.supplies) <= 1:
            return {}
        return {supply.name: supply.describe(self.state.epoch) for supply in self.supplies}

    def evaluation_loop(
        self,
        dataloader: "DataLoader",
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> "EvalLoopOutput":
        output = super().evaluation_loop(dataloader, description, True, ignore_keys, metric_key_prefix)
        if self._is_range_test:
            return output
        for name, validation in {"": self.first_set, **self.further_sets}.items():
            if validation is None:
                continue
            prefix = f"{metric_key_prefix}_{name}" if name else metric_key_prefix
            if name:  # The first set's loss is already in the output.
                loader = self.get_test_dataloader(validation.rows)
                output.metrics.update(super().evaluation_loop(loader, description, True, ignore_keys, prefix).metrics)
            if validation.translate_and_score:
                with preserved_rng(self.args.device), without_autocast(self.model), self.whole_model():
                    scores = validation.translate_and_score()
                output.metrics.update({f"{prefix}_{key}": score for key, score in scores.items()})
        return output


def require_mixable(args: "CLRSeq2SeqTrainingArguments") -> None:
    """Refuse batching arguments that a mix or subword dropout cannot follow, since each makes its own batches.

    With `max_tokens`, the arguments have already checked these.
    """
    if args.max_tokens is None and (args.train_sampling_strategy != "random" or args.dataloader_drop_last):
        raise UsageError(
            "train_sampling_strategy and dataloader_drop_last cannot apply to a mix or with subword_dropout. "
            "Use max_tokens."
        )
