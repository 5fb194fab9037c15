"""Token batches in place of Trainer's data loaders, and the padding of pairs."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset
from transformers import DataCollatorForSeq2Seq
from transformers.trainer_utils import seed_worker

from .._upstream import batch_size_share, drop_unused_columns, loader_options, use_one_gpu
from ..errors import UsageError
from ..models import packing
from ..models.output_loss import IGNORED_LABEL
from ..runtime.sharding import is_sharded_otherwise
from .host import Host
from .joining import JoiningCollator
from .subword_dropout import SubwordDropout
from .token_batches import Quota, TokenBatchSampler, TokenBatchStream, measure_lengths

logger = logging.getLogger(__name__)

_TENSOR_CORE_ROWS = 8


class TokenLoaders:
    """With `max_tokens`, batches training and evaluation data by tokens.

    Attributes:
        quotas: They make each epoch a mix.
        subword_dropout: It segments each training batch afresh.
    """

    def __init__(self, quotas: Sequence[Quota] | None = None, subword_dropout: SubwordDropout | None = None) -> None:
        self.quotas, self.subword_dropout = quotas, subword_dropout
        self._batches: TokenBatchSampler | TokenBatchStream | None = None

    def makes_training_batches(self, args: Any) -> bool:
        return bool(args.max_tokens or args.joined_share or self.quotas or self.subword_dropout)

    def for_training(self, trainer: Host, locates_tokens: bool) -> DataLoader:
        args = trainer.args
        if is_sharded_otherwise(trainer):
            raise UsageError(
                "max_tokens is not supported under FSDP1 or DeepSpeed. Use FSDP2, DDP, or batches of rows."
            )
        dataset, collate = drop_unused_columns(trainer, trainer.train_dataset)
        max_tokens = args.max_tokens and token_budget(trainer)
        if args.joined_share:
            if clashes := args.token_batch_clashes():
                raise UsageError(f"joined_share makes its own batches, so {clashes[0]} cannot apply.")
            if isinstance(dataset, IterableDataset) and not max_tokens:
                raise UsageError("On a stream, joined_share needs max_tokens.")
            positions = getattr(trainer.model.config, "max_position_embeddings", None)
            collate = JoiningCollator(collate, args.joined_share, max_tokens, positions, args.seed)
        if self.subword_dropout:
            collate = partial(self.subword_dropout.collate, collate, max_tokens)
        seeding = partial(seed_worker, num_workers=args.dataloader_num_workers, rank=args.process_index)
        load = partial(_loader, args, LocatingCollator(collate) if locates_tokens else collate, worker_init_fn=seeding)
        settings = _sampler_settings(trainer) | {"seed": args.seed if args.data_seed is None else args.data_seed}
        if isinstance(dataset, IterableDataset):
            # accelerate would join and cut a stream's batches, so this loader deals them out itself.
            self._batches = TokenBatchStream(dataset, token_budget(trainer), args.process_index, **settings)
            return load(self._batches, batch_size=None)
        if len(dataset) == 0:
            raise UsageError("The training set is empty.")
        if args.max_tokens is None:  # In batches of rows, each row counts as one token.
            lengths, budget = np.ones(len(dataset), np.int32), round(args.train_batch_size * batch_size_share(trainer))
            settings["row_multiple"] = 1
        else:
            lengths, budget = measure_lengths(trainer.train_dataset, args.length_column_name), token_budget(trainer)
            lengths = self.subword_dropout.with_room(lengths, budget) if self.subword_dropout else lengths
        self._batches = TokenBatchSampler(lengths, budget, quotas=self.quotas, **settings)
        return trainer.accelerator.prepare(load(dataset, batch_sampler=self._batches))

    def set_epoch(self, epoch: int) -> None:
        # After a resume on several processes, Trainer cannot reach the sampler through accelerate's wrappers.
        if self._batches is not None:
            self._batches.set_epoch(epoch)

    def for_evaluation(self, trainer: Host, dataset: Any) -> DataLoader | None:
        """None where the base class's loader is to be used."""
        if trainer.args.max_tokens is None or dataset is None or isinstance(dataset, IterableDataset):
            return None
        lengths = measure_lengths(dataset, trainer.args.length_column_name)
        sampler = TokenBatchSampler(lengths, token_budget(trainer), shuffle=False, **_sampler_settings(trainer))
        dataset, collate = drop_unused_columns(trainer, dataset)
        loader = trainer.accelerator.prepare(_loader(trainer.args, collate, dataset, batch_sampler=sampler))
        loader.token_batches = list(sampler)
        return loader


def token_budget(trainer: Host) -> int:
    """The tokens in one of this process's batches."""
    return max(int(trainer.args.max_tokens * batch_size_share(trainer)), 1)


def _sampler_settings(trainer: Host) -> dict[str, Any]:
    uses_tensor_cores = trainer.args.device.type == "cuda" and (
        trainer.args.bf16 or trainer.accelerator.mixed_precision != "no"
    )
    return {"num_replicas": trainer.args.world_size, "row_multiple": _TENSOR_CORE_ROWS if uses_tensor_cores else 1}


def _loader(args: Any, collate: Callable[..., Any], dataset: Any, **batching: Any) -> DataLoader:
    pins = args.dataloader_pin_memory and args.device.type != "cpu"
    return DataLoader(dataset, collate_fn=collate, pin_memory=pins, **loader_options(args), **batching)


def avoid_data_parallel(args: Any) -> None:
    """DataParallel would cut each token batch across the GPUs, and leave the fast path unused."""
    if args.n_gpu > 1:
        logger.warning("Using one of %d GPUs. To use them all, start with `accelerate launch --multi_gpu`.", args.n_gpu)
        use_one_gpu(args)


@dataclass
class PairCollator:
    """What `DataCollatorForSeq2Seq` does, without a Python loop per row for the usual columns."""

    tokenizer: Any
    # Whatever the tokenizer says. A decoder-only model's pads on the left, for generating.
    pads_right: bool = False

    def __call__(self, rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        fillers = {"input_ids": self.tokenizer.pad_token_id, "attention_mask": 0, "labels": IGNORED_LABEL}
        is_usual = {"input_ids"} <= rows[0].keys() <= fillers.keys() and all(
            ids is not None for ids in rows[0].values()
        )
        if not is_usual or (self.tokenizer.padding_side != "right" and not self.pads_right):
            # For rows with no labels it gives `labels: None`, which Trainer takes for labels.
            return {name: ids for name, ids in DataCollatorForSeq2Seq(self.tokenizer)(rows).items() if ids is not None}
        batch = {}
        for column in rows[0]:
            batch[column], real = _pad([row[column] for row in rows], fillers[column])
            if column == "input_ids":
                batch.setdefault("attention_mask", real.long())
        return batch


def _pad(sequences: list[Sequence[int]], filler: int) -> tuple[torch.Tensor, torch.Tensor]:
    lengths = np.array([len(sequence) for sequence in sequences])
    real = np.arange(lengths.max()) < lengths[:, None]
    padded = np.full(real.shape, filler, dtype=np.int64)
    padded[real] = np.fromiter(chain.from_iterable(sequences), np.int64)
    return torch.from_numpy(padded), torch.from_numpy(real)


@dataclass
class LocatingCollator:
    """Adds where the real tokens are, for the fast path, while the batch is still on the CPU."""

    collate: Callable[..., Any]

    def __call__(self, rows: list[Any]) -> Any:
        batch = self.collate(rows)
        return {**batch, **packing.locate_tokens(batch)} if packing.supports_batch(batch) else batch
