"""The trainer of a translation run, which draws its epochs from a mix and evaluates on several sets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..._upstream import without_autocast
from ...corpora.mix import Supply
from ...errors import UsageError
from ...runs.run_trainer import RunTrainer
from ...runtime.processes import preserved_rng
from ...trainer.loaders import TokenLoaders
from ...trainer.trainers import CLRSeq2SeqTrainer


class ValidationSet(NamedTuple):
    """With no `translate_and_score`, only the loss is measured."""

    rows: Any
    translate_and_score: Callable[[], dict[str, float]] | None = None


class MixTrainer(RunTrainer, CLRSeq2SeqTrainer):
    """`supplies` are the sections that lie end to end in `train_dataset`.

    The `further_sets` are part of each evaluation, and their scores follow those of the `first_set` in the same entry
    of the log. So whatever follows one validation loss follows that of the first.
    """

    def __init__(
        self,
        model: Any,
        args: Any,
        *,
        supplies: Sequence[Supply],
        first_set: ValidationSet | None,
        further_sets: Mapping[str, ValidationSet],
        **rest: Any,
    ) -> None:
        super().__init__(model, args, eval_dataset=first_set and first_set.rows, **rest)
        self.supplies = supplies
        self.first_set = first_set
        self.further_sets = further_sets
        quotas = [supply.quota for supply in supplies]
        is_mixed = any(rows != drawn for rows, drawn in quotas)
        self.token_loaders = TokenLoaders(quotas if is_mixed else None)

    def describe_mix(self) -> dict[str, str]:
        """Each section's pairs, its share, and the epochs made over it. Empty if there is only one."""
        return {each.name: each.describe(self.state.epoch) for each in self.supplies} if self.supplies[1:] else {}

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        output = super().evaluation_loop(dataloader, description, True, ignore_keys, metric_key_prefix)
        for name, own in {} if self._is_range_test else {"": self.first_set, **self.further_sets}.items():
            prefix = f"{metric_key_prefix}_{name}" if name else metric_key_prefix
            if own and name:
                loader = self.get_test_dataloader(own.rows)
                output.metrics.update(super().evaluation_loop(loader, description, True, ignore_keys, prefix).metrics)
            if own and own.translate_and_score:
                with preserved_rng(self.args.device), without_autocast(self.model):
                    output.metrics.update(
                        {f"{prefix}_{key}": score for key, score in own.translate_and_score().items()}
                    )
        return output


def require_mixable(args: Any) -> None:
    """A mix or subword dropout makes its own batches of rows. With `max_tokens`, the arguments have checked these."""
    if args.max_tokens is None and (args.train_sampling_strategy != "random" or args.dataloader_drop_last):
        raise UsageError(
            "train_sampling_strategy and dataloader_drop_last cannot apply to a mix or with subword_dropout. "
            "Use max_tokens."
        )
