"""A loss that is a true mean over target tokens, however they are spread over batches and processes."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel, Trainer

from .._upstream import has_autocast
from ..errors import UsageError
from ..models import chunked_forward, packing
from ..models.chunked_forward import targets_of
from ..models.families.family import FastForward
from ..models.families.table import family_of
from ..models.kinds import generates_text, is_decoder_only
from ..models.output_loss import IGNORED_LABEL
from ..runtime.processes import preserved_rng
from ..runtime.sharding import is_sharded, is_whole_or_sharded_by_us
from .host import Host


class TokenLosses(NamedTuple):
    total: Tensor
    row_losses: Tensor
    row_nll: Tensor
    outputs: Any = None


def is_overridden(trainer: Host, method: str) -> bool:
    """Return whether the user or another library has its own version of a Trainer's method."""
    homes = {kind.__module__ for kind in type(trainer).__mro__ if method in vars(kind)}
    return method in vars(trainer) or any(not home.startswith(("transformers.", f"{__package__}.")) for home in homes)


def has_custom_loss(trainer: Host) -> bool:
    return trainer.compute_loss_func is not None or is_overridden(trainer, "compute_loss")


class TokenLoss:
    """The loss of sequence-to-sequence and decoder-only models. Other models and custom losses keep their own."""

    uses_fast_path = is_custom = takes_decoder = _may_chunk = False
    _fast_forward: FastForward | None = None
    _is_chunked: bool | None = None
    _parameter_count = 0

    def choose_path(self, trainer: Host) -> None:
        args = trainer.args
        model = trainer.model
        self.is_custom = has_custom_loss(trainer)
        if generates_text(model) and not self.is_custom:
            # Trainer then counts each update's tokens, and leaves the scale to us.
            trainer.model_accepts_loss_kwargs = True
        if args.consistency_weight and (self.is_custom or not generates_text(model)):
            raise UsageError("consistency_weight is for sequence-to-sequence models, with no loss of your own.")
        is_spread = not is_whole_or_sharded_by_us(trainer) or trainer.is_model_parallel or args.n_gpu > 1
        is_allowed = args.fast_path and not (self.is_custom or is_spread)
        self._fast_forward = family_of(model).fast_forward(model) if is_allowed and not is_sharded(trainer) else None
        self.uses_fast_path = self._fast_forward is not None
        if args.sampled_softmax and not self.uses_fast_path:
            warnings.warn("sampled_softmax has no effect, since this run is not on Marian's fast path.", stacklevel=2)
        self._may_chunk = is_allowed and not args.torch_compile
        self._is_chunked = None
        has_prompt = getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False)
        self.takes_decoder = not (self.is_custom or is_spread or has_prompt or args.use_liger_kernel)
        self._parameter_count = model.num_parameters(exclude_embeddings=True) if self.uses_fast_path else 0

    def counts(self, model: PreTrainedModel, batch: Any) -> bool:
        """Return whether `sums` can take this batch."""
        if is_decoder_only(model):
            return self.takes_decoder and chunked_forward.supports_batch(batch)
        return generates_text(model) and batch.get("labels") is not None

    def is_additive(self, trainer: Host, batch: Any) -> bool:
        """Return whether the batch's loss is the sum of its rows', each divided by the tokens of the whole update."""
        return trainer.model_accepts_loss_kwargs and not self.is_custom and self.counts(trainer.model, batch)

    def with_decoder_inputs(self, model: PreTrainedModel, batch: Any) -> Any:
        """A custom loss takes the labels away. BART would then feed its decoder the source, and Marian would fail."""
        if not (self.is_custom and generates_text(model)) or batch.get("labels") is None:
            return batch
        if batch.get("decoder_input_ids") is not None or batch.get("decoder_inputs_embeds") is not None:
            return batch
        labels = batch["labels"]
        config = model.config
        if hasattr(model, "prepare_decoder_input_ids_from_labels"):
            shifted = model.prepare_decoder_input_ids_from_labels(labels=labels)
        else:
            shifted = functional.pad(labels[:, :-1], (1, 0), value=config.decoder_start_token_id)
        return {**batch, "decoder_input_ids": shifted.masked_fill(shifted == IGNORED_LABEL, config.pad_token_id)}

    def applies(self, trainer: Host, inputs: dict[str, Any], next_loss: Callable[..., Any]) -> bool:
        """`next_loss` is the next base class's. Only the stock one is ours to replace."""
        is_stock = getattr(next_loss, "__func__", None) is Trainer.compute_loss and trainer.compute_loss_func is None
        if not (is_stock and self.counts(trainer.model, inputs)):
            return False
        # A decoder-only model's stock loss is already a mean over tokens, so ours is only for the chunks.
        return generates_text(trainer.model) or self._quick_forward(trainer, inputs) is not None

    def mean(
        self,
        trainer: Host,
        model: nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool,
        num_items_in_batch: Any,
        scale: Tensor | float = 1.0,
    ) -> Any:
        """Return the loss as `compute_loss` does. `scale` corrects Trainer's count of tokens, if a transform must."""
        args = trainer.args
        is_training = trainer.model.training and not return_outputs
        weight, samples = (args.consistency_weight, args.sampled_softmax) if is_training else (0, 0)
        losses = self.sums(trainer, model, _twice(inputs) if weight else inputs, return_outputs, False, weight, samples)
        if num_items_in_batch is None:
            tokens = (targets_of(trainer.model, inputs["labels"]) != IGNORED_LABEL).sum()
            scale = 1.0
        else:
            tokens = torch.as_tensor(num_items_in_batch).flatten()[0]
            if args.average_tokens_across_devices:
                tokens = tokens / trainer.accelerator.num_processes  # DDP averages the gradients that we want summed.
        if weight:  # Each row was passed twice.
            scale = scale / 2
        loss = losses.total * scale / tokens.where(tokens > 0, 1)
        return (loss, losses.outputs) if return_outputs else loss

    def sums(
        self,
        trainer: Host,
        model: nn.Module,
        inputs: dict[str, Any],
        need_outputs: bool,
        need_rows: bool,
        consistency: float = 0,
        samples: int = 0,
    ) -> TokenLosses:
        """A batch's summed loss and, if asked, each row's summed loss and NLL.

        `consistency` is for a doubled batch. With `samples`, the fast path estimates the losses from so many pieces.
        """
        smoothing = trainer.args.label_smoothing_factor
        if not need_outputs and (forward := self._quick_forward(trainer, inputs, consistency, samples)):
            precision = trainer.accelerator.autocast() if has_autocast(trainer.model) else nullcontext()
            with _in_place_of_forward(trainer.model, forward), precision:
                return TokenLosses(*model(**inputs))
        # The labels stay in, so that the model makes its own decoder inputs and adds any terms of its own.
        outputs = model(**{name: value for name, value in inputs.items() if not name.endswith("_slots")})
        mean_loss, logits = (outputs["loss"], outputs["logits"]) if isinstance(outputs, dict) else outputs[:2]
        labels = targets_of(trainer.model, inputs["labels"]).to(logits.device)
        real = labels != IGNORED_LABEL

        row_nll = row_smoothing = logits.new_zeros(len(labels), dtype=torch.float32)
        is_per_replica = mean_loss.numel() > 1  # DataParallel returns means that cannot be weighted by tokens.
        if need_rows or is_per_replica:
            nll = functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
            row_nll = nll.view_as(labels).sum(1)
        if smoothing:
            # Smoothed and plain cross-entropy differ by this much, which takes no second softmax.
            label_logits = logits.gather(2, labels.clamp(min=0)[..., None]).squeeze(2)
            row_smoothing = smoothing * ((label_logits - logits.mean(2, dtype=torch.float32)) * real).sum(1)
        total = row_nll.sum() if is_per_replica else (mean_loss * real.sum()).where(real.any(), 0)
        own_terms = (total - row_nll.sum()) * real.sum(1) / real.sum().clamp(min=1)
        if consistency:
            first, second = logits.float().chunk(2)
            divergence = ((first.softmax(2) - second.softmax(2)) * (first - second)).sum(2)
            total = total + consistency * (divergence * real.chunk(2)[0]).sum()
        return TokenLosses(total + row_smoothing.sum(), row_nll + row_smoothing + own_terms, row_nll, outputs)

    def _quick_forward(
        self, trainer: Host, batch: dict[str, Any], consistency: float = 0, samples: int = 0
    ) -> Callable[..., Any] | None:
        model = trainer.model
        smoothing = trainer.args.label_smoothing_factor
        if self._fast_forward and packing.supports_batch(batch):
            return partial(self._fast_forward, model, smoothing, consistency, samples)
        if not (self._may_chunk and chunked_forward.supports_batch(batch)):
            return None
        if self._is_chunked is None:
            with preserved_rng(trainer.args.device):
                self._is_chunked = chunked_forward.supports_model(model, batch)
        if not self._is_chunked:
            return None
        return partial(chunked_forward.forward, model, model.forward, smoothing, consistency)

    def count_operations(self, inputs: dict[str, Any]) -> int:
        """Trainer's estimate. It counts the parameters anew for every batch, which a small model notices."""
        return 6 * inputs["input_ids"].numel() * self._parameter_count


@contextmanager
def _in_place_of_forward(model: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Standing in for `forward` keeps the work inside whatever wraps the model, such as DDP."""
    replaced = vars(model).get("forward")
    model.forward = forward
    try:
        yield
    finally:
        del model.forward
        if replaced is not None:
            model.forward = replaced


def _twice(batch: dict[str, Any]) -> dict[str, Any]:
    """Repeat each row, so that dropout treats its two copies differently (R-Drop, Liang et al. 2021)."""
    offsets = (
        {"source_slots": batch["input_ids"].numel(), "target_slots": batch["labels"].numel()}
        if "source_slots" in batch
        else {}
    )
    return {
        name: torch.cat([value, value + offsets[name] if name in offsets else value])
        if torch.is_tensor(value)
        else value
        for name, value in batch.items()
    }
