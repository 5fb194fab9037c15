"""A loss that is a true mean over target tokens, however they are spread over batches and processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._upstream import TrainerHooks
from ..models import fast_marian
from ..models.output_loss import IGNORED_LABEL


class TokenLosses(NamedTuple):
    total: Tensor
    row_losses: Tensor
    row_nll: Tensor
    outputs: Any = None


class TokenLossTrainer(TrainerHooks):
    """Computes the loss of sequence-to-sequence models. Other models and custom losses keep their own."""

    uses_fast_path = False

    @property
    def generates_text(self) -> bool:
        config = getattr(self.model, "config", None)
        return bool(getattr(config, "is_encoder_decoder", False)) and getattr(self.model, "can_generate", bool)()

    @property
    def has_custom_loss(self) -> bool:
        compute_loss = getattr(self.compute_loss, "__func__", None)
        return self.compute_loss_func is not None or compute_loss is not TokenLossTrainer.compute_loss

    @property
    def is_sharded(self) -> bool:
        return self.is_fsdp_enabled or self.is_deepspeed_enabled or self.args.parallelism_config is not None

    def choose_loss_path(self) -> None:
        if self.generates_text and not self.has_custom_loss:
            # Trainer then counts each update's tokens, and leaves the scale to us.
            self.model_accepts_loss_kwargs = True
        self.uses_fast_path = (
            self.args.fast_path
            and not (self.has_custom_loss or self.is_sharded or self.is_model_parallel)
            and not (self.args.torch_compile or self.args.n_gpu > 1)
            and fast_marian.supports_model(self.model)
        )

    @contextmanager
    def around_training(self, checkpoint: str | None) -> Iterator[None]:
        self.choose_loss_path()
        self._parameter_count = None
        with super().around_training(checkpoint):
            yield

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if self.compute_loss_func is not None or "labels" not in inputs or not self.generates_text:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        losses = self.token_losses(model, inputs, need_outputs=return_outputs, need_rows=False)
        if num_items_in_batch is None:
            tokens = (inputs["labels"] != IGNORED_LABEL).sum()
        else:
            tokens = torch.as_tensor(num_items_in_batch).flatten()[0]
            if self.args.average_tokens_across_devices:
                tokens = tokens / self.accelerator.num_processes  # DDP averages the gradients that we want summed.
        loss = losses.total / tokens.where(tokens > 0, 1)
        return (loss, losses.outputs) if return_outputs else loss

    def token_losses(
        self, model: nn.Module, inputs: dict[str, Any], need_outputs: bool, need_rows: bool
    ) -> TokenLosses:
        """A batch's summed loss and, if asked, each row's summed loss and NLL."""
        smoothing = self.args.label_smoothing_factor
        if self.uses_fast_path and not need_outputs and fast_marian.supports_batch(inputs):
            with fast_marian.fast_forward(self.model, smoothing), self.accelerator.autocast():
                return TokenLosses(*model(**inputs))
        # The labels stay in, so that the model makes its own decoder inputs and adds any terms of its own.
        outputs = model(**{name: value for name, value in inputs.items() if not name.endswith("_slots")})
        mean_loss, logits = (outputs["loss"], outputs["logits"]) if isinstance(outputs, dict) else outputs[:2]
        labels = inputs["labels"].to(logits.device)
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
        return TokenLosses(total + row_smoothing.sum(), row_nll + row_smoothing + own_terms, row_nll, outputs)

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        # Trainer counts the parameters anew for every batch, which a small model notices.
        name = getattr(self.model, "main_input_name", "input_ids")
        if name not in inputs or not hasattr(self.model, "num_parameters"):
            return 0
        if getattr(self, "_parameter_count", None) is None:
            self._parameter_count = self.model.num_parameters(exclude_embeddings=True)
        return 6 * inputs[name].numel() * self._parameter_count
