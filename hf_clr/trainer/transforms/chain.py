"""The chain of transforms on training pairs. Each is switched on by a training argument.

In order: stand-ins go into a few rows of the data set. Then each batch has its pieces split, and its pairs joined.
Last, some updates take their batch in the reverse direction, and some take back-translated lines in its place.
Validation data passes through none of them.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from ...corpora.monolingual import MonolingualText
from ...errors import UsageError
from ...models.families.table import family_of
from ...models.kinds import generates_text, max_positions
from ...models.packing import IGNORED_LABEL
from ..arguments import CLRArgumentsMixin
from ..host import Host, restore
from ..loss import has_custom_loss
from ..pair_rows import source_length_ratio
from .back_translation import BackTranslation, Update, kind_of_update
from .joining import JoiningCollator
from .reversing import reverse
from .splitting import SubwordDropout
from .stand_in_rows import rows_with_stand_ins

Collator = Callable[[list[dict[str, Any]]], Any]


class PairTransforms:
    """Applies the transforms that a trainer's arguments ask for. It keeps what is slow to make again."""

    def __init__(self) -> None:
        self._splitter: SubwordDropout | None = None
        # The data set and the share that the rows were made from, and the rows.
        self._stand_ins: tuple[Dataset, float, Dataset] | None = None
        self.back_translation: BackTranslation | None = None

    @staticmethod
    def changes_batches(args: CLRArgumentsMixin) -> bool:
        """Return whether a transform needs our own loader."""
        return bool(args.subword_dropout or args.joined_share or args.stand_in_share)

    @staticmethod
    def check(trainer: Host) -> None:
        """Refuse a transform that this model or this loss cannot take."""
        args = trainer.args
        for name in ("two_way_share", "joined_share"):
            if getattr(args, name) and (has_custom_loss(trainer) or not generates_text(trainer.model)):
                raise UsageError(f"{name} is for sequence-to-sequence models, with no loss of your own.")
        if args.subword_dropout and not generates_text(trainer.model):
            raise UsageError("subword_dropout is for sequence-to-sequence models.")
        if args.two_way_share and not family_of(trainer.model).has_one_vocabulary(trainer.model):
            raise UsageError("two_way_share needs one vocabulary for both sides.")

    def on_rows(self, trainer: Host) -> Dataset:
        """Return the training set with its stand-ins. The trainer's own data set is left as it is."""
        dataset = trainer.train_dataset
        share = trainer.args.stand_in_share
        if not share:
            return dataset
        if self._stand_ins is None or self._stand_ins[0] is not dataset or self._stand_ins[1] != share:
            self._stand_ins = dataset, share, rows_with_stand_ins(dataset, trainer.processing_class, share)
        return self._stand_ins[2]

    def on_lengths(self, trainer: Host, lengths: np.ndarray, max_tokens: int) -> np.ndarray:
        """Return the lengths to batch by, which leave room for split pieces."""
        splitter = self._current_splitter(trainer)
        return splitter.with_room(lengths, max_tokens) if splitter else lengths

    def on_batches(self, trainer: Host, collate: Collator, max_tokens: int | None) -> Collator:
        """Return a collator that splits pieces and joins pairs before it calls `collate`."""
        args = trainer.args
        for name in ("subword_dropout", "joined_share", "stand_in_share"):
            if getattr(args, name) and (clashes := args.token_batch_clashes()):
                raise UsageError(f"{name} makes its own batches, so {clashes[0]} cannot apply.")
            if getattr(args, name) and isinstance(trainer.train_dataset, IterableDataset) and not max_tokens:
                raise UsageError(f"On a stream, {name} needs max_tokens.")
        if args.joined_share:
            positions = getattr(trainer.model.config, "max_position_embeddings", None)
            collate = JoiningCollator(collate, args.joined_share, max_tokens, positions, args.seed)
        if splitter := self._current_splitter(trainer):
            collate = partial(splitter.collate, collate, max_tokens)
        return collate

    def begin_back_translating(
        self, trainer: Host, text: MonolingualText, max_tokens: int, checkpoint: Path | None
    ) -> None:
        """Start with an empty pool, or with what a checkpoint has left of one."""
        with_room = partial(self.on_lengths, trainer, max_tokens=max_tokens)
        self.back_translation = BackTranslation(text, max_tokens, with_room, source_length_ratio(trainer.train_dataset))
        restore(self.back_translation, checkpoint)

    def on_stream(self, trainer: Host, batches: Iterator[Any], max_tokens: int) -> Iterator[Any]:
        """Return the batches of the next update. Back-translated ones take the place of as many real ones."""
        if _kind_of_next_update(trainer) is not Update.BACK_TRANSLATED:
            return batches
        pool = self.back_translation
        assert pool is not None
        collate = self.on_batches(trainer, trainer.data_collator, max_tokens)
        return (collate(pool.next_rows(trainer)) for _ in batches)

    @staticmethod
    def on_update(trainer: Host, batch: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor | float]:
        """Return the batch to train on now, and the factor that keeps its loss a mean over its own target tokens."""
        if not trainer.model.training or _kind_of_next_update(trainer) is not Update.REVERSED:
            return batch, 1.0
        swapped = reverse(batch, trainer.model.config.pad_token_id)
        # Trainer has already counted the tokens of the side that was the target.
        return swapped, (batch["labels"] != IGNORED_LABEL).sum() / (swapped["labels"] != IGNORED_LABEL).sum()

    def _current_splitter(self, trainer: Host) -> SubwordDropout | None:
        args = trainer.args
        if not args.subword_dropout:
            return None
        if self._splitter is None or (self._splitter.rate, self._splitter.seed) != (args.subword_dropout, args.seed):
            positions = max_positions(trainer.model.config)
            self._splitter = SubwordDropout(trainer.processing_class, args.subword_dropout, positions, args.seed)
        return self._splitter


def _kind_of_next_update(trainer: Host) -> Update:
    args = trainer.args
    step = trainer.state.global_step
    if args.monolingual_file:
        return kind_of_update(step, trainer.state.max_steps, args.monolingual_share)
    is_early = step < args.two_way_share * trainer.state.max_steps
    return Update.REVERSED if is_early and step % 2 else Update.REAL
