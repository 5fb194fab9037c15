"""Token batches in place of Trainer's data loaders."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from torch.utils.data import DataLoader, IterableDataset
from transformers.trainer_utils import seed_worker

from .._upstream import batch_size_share, drop_unused_columns, use_one_gpu
from ..data.quotas import Quota
from ..errors import UsageError
from ..models import packing
from ..runtime.sharding import is_sharded_otherwise
from .arguments import CLRArgumentsMixin
from .host import Host
from .token_batches import TokenBatchSampler, TokenBatchStream, measure_lengths
from .transforms.chain import PairTransforms

logger = logging.getLogger(__name__)

Arguments = TypeVar("Arguments", bound=CLRArgumentsMixin)

_TENSOR_CORE_ROWS = 8
_WORKER_OPTIONS = ("num_workers", "persistent_workers", "multiprocessing_context", "prefetch_factor", "in_order")


class TokenLoaders:
    """With `max_tokens`, batches training and evaluation data by tokens. `quotas` make each epoch a mix."""

    def __init__(self, quotas: Sequence[Quota] | None = None) -> None:
        self.quotas = quotas
        self._batches: TokenBatchSampler | TokenBatchStream | None = None

    def makes_training_batches(self, args: CLRArgumentsMixin) -> bool:
        return bool(args.max_tokens or self.quotas or PairTransforms.changes_batches(args))

    def for_training(self, trainer: Host, transforms: PairTransforms, locates_tokens: bool) -> DataLoader:
        args = trainer.args
        if is_sharded_otherwise(trainer):
            raise UsageError(
                "max_tokens is not supported under FSDP1 or DeepSpeed. Use FSDP2, DDP, or batches of rows."
            )
        rows = transforms.on_rows(trainer)
        dataset, collate = drop_unused_columns(trainer, rows)
        collate = transforms.on_batches(trainer, collate, args.max_tokens and token_budget(trainer))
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
            lengths = np.ones(len(dataset), np.int32)
            budget = round(args.train_batch_size * batch_size_share(trainer))
            settings["row_multiple"] = 1
        else:
            budget = token_budget(trainer)
            lengths = transforms.on_lengths(trainer, measure_lengths(rows, args.length_column_name), budget)
        self._batches = TokenBatchSampler(lengths, budget, quotas=self.quotas, **settings)
        return trainer.accelerator.prepare(load(dataset, batch_sampler=self._batches))

    def set_epoch(self, epoch: int) -> None:
        # After a resume on several processes, Trainer cannot reach the sampler through accelerate's wrappers.
        if self._batches is not None:
            self._batches.set_epoch(epoch)

    def for_evaluation(self, trainer: Host, dataset: Any, parts: int = 1) -> DataLoader | None:
        """Return a loader of token batches, or None where the base class's loader is to be used.

        Where a training batch must be taken in `parts`, these batches have the size of one part, or of the longest row.
        """
        if trainer.args.max_tokens is None or dataset is None or isinstance(dataset, IterableDataset):
            return None
        lengths = measure_lengths(dataset, trainer.args.length_column_name)
        budget = token_budget(trainer)
        budget = min(budget, int(lengths.max(initial=budget // parts or 1)))
        sampler = TokenBatchSampler(lengths, budget, shuffle=False, **_sampler_settings(trainer))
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


def worker_options(args: CLRArgumentsMixin) -> dict[str, Any]:
    """Return a DataLoader's options for its worker processes, as the arguments set them."""
    return {name: getattr(args, f"dataloader_{name}") for name in _WORKER_OPTIONS}


def _loader(args: CLRArgumentsMixin, collate: Callable[..., Any], dataset: Any, **batching: Any) -> DataLoader:
    pins = args.dataloader_pin_memory and args.device.type != "cpu"
    return DataLoader(dataset, collate_fn=collate, pin_memory=pins, **worker_options(args), **batching)


def without_data_parallel(args: Arguments) -> Arguments:
    """Return the arguments, or a copy for one GPU. DataParallel would cut each token batch across the GPUs."""
    if args.n_gpu <= 1:
        return args
    logger.warning("Using one of %d GPUs. To use them all, start with `accelerate launch --multi_gpu`.", args.n_gpu)
    alone = args.with_values()
    use_one_gpu(alone)
    return alone


@dataclass
class LocatingCollator:
    """Adds where the real tokens are, for the fast path, while the batch is still on the CPU."""

    collate: Callable[..., Any]

    def __call__(self, rows: list[Any]) -> Any:
        batch = self.collate(rows)
        return {**batch, **packing.locate_tokens(batch)} if packing.supports_batch(batch) else batch
