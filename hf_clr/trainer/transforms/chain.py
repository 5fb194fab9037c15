"""The chain of transforms on training pairs. Each is switched on by a training argument.

In order: stand-ins go into a few rows of the data set. Then some batches give way to back-translated lines, and the
others have phrases swapped. Each batch has its pieces split, and its pairs joined. Last, some updates take their batch
in the reverse direction. Validation data passes through none of them.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from ...errors import UsageError
from ...models.families.table import family_of
from ...models.kinds import generates_text, max_positions
from ...models.packing import IGNORED_LABEL
from ..arguments import CLRArgumentsMixin
from ..host import Host
from ..loss import has_custom_loss
from ..pair_rows import shuffled_pairs
from .back_translation import BackTranslatingCollator, BackTranslator
from .joining import JoiningCollator
from .phrase_table import PhraseTable
from .phrases import AlignedPair, Words, align
from .reversing import reverse
from .splitting import SubwordDropout
from .stand_in_rows import rows_with_stand_ins
from .swapping import PhraseSwapper, SwappingCollator

Collator = Callable[[list[dict[str, Any]]], Any]


class PairTransforms:
    """Applies the transforms that a trainer's arguments ask for. It keeps what is slow to make again."""

    def __init__(self) -> None:
        self._splitter: SubwordDropout | None = None
        # The data set and the share that the rows were made from, and the rows.
        self._stand_ins: tuple[Dataset, float, Dataset] | None = None
        self._phrases: _Phrases | None = None

    @staticmethod
    def changes_batches(args: CLRArgumentsMixin) -> bool:
        """Return whether a transform needs our own loader."""
        return bool(args.subword_dropout or args.joined_share or args.stand_in_share or args.swapped_share)

    @staticmethod
    def check(trainer: Host) -> None:
        """Refuse a transform that this model or this loss cannot take."""
        args = trainer.args
        for name in ("two_way_share", "joined_share"):
            if getattr(args, name) and (has_custom_loss(trainer) or not generates_text(trainer.model)):
                raise UsageError(f"{name} is for sequence-to-sequence models, with no loss of your own.")
        if args.monolingual_file and args.max_tokens is None:
            raise UsageError("monolingual_file needs batches that are counted in tokens. Give max_tokens.")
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
        """Return a collator that transforms each batch before it calls `collate`."""
        args = trainer.args
        for name in ("subword_dropout", "joined_share", "stand_in_share", "swapped_share"):
            if getattr(args, name) and (clashes := args.token_batch_clashes()):
                raise UsageError(f"{name} makes its own batches, so {clashes[0]} cannot apply.")
            if getattr(args, name) and isinstance(trainer.train_dataset, IterableDataset) and not max_tokens:
                raise UsageError(f"On a stream, {name} needs max_tokens.")
        if args.joined_share:
            positions = getattr(trainer.model.config, "max_position_embeddings", None)
            collate = JoiningCollator(collate, args.joined_share, max_tokens, positions, args.seed)
        if splitter := self._current_splitter(trainer):
            collate = partial(splitter.collate, collate, max_tokens)
        if args.swapped_share:
            swapper = self._current_phrases(trainer).swapper
            longest = max_positions(trainer.model.config)
            collate = SwappingCollator(collate, swapper, args.swapped_share, max_tokens, longest, args.seed)
        if args.monolingual_file and max_tokens:
            translator = self._current_phrases(trainer).back_translator(trainer)
            budget = splitter.without_room(max_tokens) if splitter else max_tokens
            translator.require_fitting_line(budget)
            collate = BackTranslatingCollator(collate, translator, args.monolingual_share, budget, args.seed)
        return collate

    @staticmethod
    def on_update(trainer: Host, batch: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor | float]:
        """Return the batch to train on now, and the factor that keeps its loss a mean over its own target tokens."""
        if not trainer.model.training or not _is_next_update_reversed(trainer):
            return batch, 1.0
        swapped = reverse(batch, trainer.model.config.pad_token_id)
        # Trainer has already counted the tokens of the side that was the target.
        return swapped, (batch["labels"] != IGNORED_LABEL).sum() / (swapped["labels"] != IGNORED_LABEL).sum()

    def _current_phrases(self, trainer: Host) -> "_Phrases":
        rows = self.on_rows(trainer)
        if self._phrases is None or self._phrases.rows is not rows:
            self._phrases = _Phrases(rows, Words(trainer.processing_class))
        return self._phrases

    def _current_splitter(self, trainer: Host) -> SubwordDropout | None:
        args = trainer.args
        if not args.subword_dropout:
            return None
        if self._splitter is None or (self._splitter.rate, self._splitter.seed) != (args.subword_dropout, args.seed):
            positions = max_positions(trainer.model.config)
            self._splitter = SubwordDropout(trainer.processing_class, args.subword_dropout, positions, args.seed)
        return self._splitter


class _Phrases:
    """The aligned pairs of these rows, and what is made from them when it is first needed."""

    def __init__(self, rows: Dataset, words: Words) -> None:
        self.rows = rows
        self._words = words
        self._pairs: list[AlignedPair] = align(shuffled_pairs(rows), words)
        self._back_translator: BackTranslator | None = None

    @cached_property
    def swapper(self) -> PhraseSwapper:
        return PhraseSwapper(self._pairs, self._words)

    def back_translator(self, trainer: Host) -> BackTranslator:
        if self._back_translator is None:
            lines = trainer.monolingual_text.open()
            positions = max_positions(trainer.model.config)
            table = PhraseTable(self._pairs, self._words)
            self._back_translator = BackTranslator(lines, table, trainer.processing_class, positions)
        return self._back_translator


def _is_next_update_reversed(trainer: Host) -> bool:
    step = trainer.state.global_step
    return step < trainer.args.two_way_share * trainer.state.max_steps and step % 2 == 1
