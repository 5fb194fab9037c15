"""Token batches in place of Trainer's data loaders."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch.utils.data import DataLoader, IterableDataset
from transformers.trainer_utils import seed_worker

from .._upstream import batch_size_share, drop_unused_columns
from ..errors import UsageError
from .collator import LocatingCollator
from .loss import TokenLossTrainer
from .token_batches import TokenBatchSampler, TokenBatchStream, measure_lengths

_TENSOR_CORE_ROWS = 8


class TokenBatchTrainer(TokenLossTrainer):
    """With `max_tokens`, batches training and evaluation data by tokens."""

    _train_batches: TokenBatchSampler | TokenBatchStream | None = None

    def get_train_dataloader(self) -> DataLoader:
        if self.args.max_tokens is None or self.train_dataset is None:
            return super().get_train_dataloader()
        if self.is_sharded:
            raise UsageError("max_tokens is not supported under FSDP or DeepSpeed. Use DDP, or batches of rows.")
        dataset, collate = drop_unused_columns(self, self.train_dataset)
        if self.is_in_train and self.uses_fast_path:
            collate = LocatingCollator(collate)
        workers = self.args.dataloader_num_workers
        seeding = partial(seed_worker, num_workers=workers, rank=self.args.process_index)
        settings = self._sampler_settings()
        settings["seed"] = self.args.seed if self.args.data_seed is None else self.args.data_seed
        if isinstance(dataset, IterableDataset):
            # accelerate would join and cut a stream's batches, so this loader deals them out itself.
            self._train_batches = TokenBatchStream(dataset, self.token_budget, self.args.process_index, **settings)
            return self._loader(self._train_batches, collate, batch_size=None, worker_init_fn=seeding)
        if len(dataset) == 0:
            raise UsageError("The training set is empty.")
        self._train_batches = TokenBatchSampler(measure_lengths(dataset), self.token_budget, **settings)
        loader = self._loader(dataset, collate, batch_sampler=self._train_batches, worker_init_fn=seeding)
        return self.accelerator.prepare(loader)

    def begin_epoch(self, epoch: int) -> bool:
        # After a resume on several processes, Trainer cannot reach the sampler through accelerate's wrappers.
        if self._train_batches is not None:
            self._train_batches.set_epoch(epoch)
        return super().begin_epoch(epoch)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(dataset, str):
            dataset = self.eval_dataset[dataset]
        return self._sorted_loader(dataset) or super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader:
        return self._sorted_loader(test_dataset) or super().get_test_dataloader(test_dataset)

    @property
    def token_budget(self) -> int:
        """The tokens in one of this process's batches, which DataParallel spreads over its devices."""
        return max(int(self.args.max_tokens * batch_size_share(self)), 1) * max(self.args.n_gpu, 1)

    def _sorted_loader(self, dataset: Any) -> DataLoader | None:
        if self.args.max_tokens is None or dataset is None or isinstance(dataset, IterableDataset):
            return None
        dataset, collate = drop_unused_columns(self, dataset)
        sampler = TokenBatchSampler(
            measure_lengths(dataset), self.token_budget, shuffle=False, **self._sampler_settings()
        )
        loader = self.accelerator.prepare(self._loader(dataset, collate, batch_sampler=sampler))
        loader.token_batches = list(sampler)
        return loader

    def _sampler_settings(self) -> dict[str, Any]:
        uses_tensor_cores = self.args.device.type == "cuda" and self.accelerator.mixed_precision != "no"
        return {"num_replicas": self.args.world_size, "row_multiple": _TENSOR_CORE_ROWS if uses_tensor_cores else 1}

    def _loader(self, dataset: Any, collate: Callable[..., Any], **batching: Any) -> DataLoader:
        return DataLoader(
            dataset,
            collate_fn=collate,
            num_workers=self.args.dataloader_num_workers,
            pin_memory=self.args.dataloader_pin_memory and self.args.device.type != "cpu",
            persistent_workers=self.args.dataloader_persistent_workers,
            multiprocessing_context=self.args.dataloader_multiprocessing_context,
            prefetch_factor=self.args.dataloader_prefetch_factor,
            in_order=self.args.dataloader_in_order,
            **batching,
        )
