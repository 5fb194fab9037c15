"""Evaluation in which each row counts once, in its order, and the loss is a mean over tokens."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import recursively_apply
from torch import Tensor, nn
from transformers import EvalPrediction
from transformers.trainer_pt_utils import find_batch_size
from transformers.trainer_utils import EvalLoopOutput

from ..models.output_loss import IGNORED_LABEL
from ..randomness import preserved_rng
from .loaders import TokenBatchTrainer

_LOSS, _NLL, _WEIGHT = range(3)


class _Rows:
    """Gathers an evaluation's rows from all processes, and puts them back in the data set's order."""

    def __init__(self, accelerator: Accelerator, token_batches: list[list[int]] | None, stock_gather: Any) -> None:
        self.accelerator, self.token_batches, self.stock_gather = accelerator, token_batches, stock_gather
        self.step = -1
        self.sums: list[Tensor] = []

    def gather(self, tensors: Any) -> Any:
        if self.token_batches is None:
            return self.stock_gather(tensors)
        processes = self.accelerator.num_processes
        if processes == 1:
            return tensors
        counts = [len(batch) for batch in self.token_batches[self.step * processes : (self.step + 1) * processes]]
        padded = self.accelerator.gather(self.accelerator.pad_across_processes(tensors))
        real = [rank * max(counts) + row for rank, count in enumerate(counts) for row in range(count)]
        return recursively_apply(lambda tensor: tensor[real], padded)

    def in_order(self, arrays: Any) -> Any:
        if self.token_batches is None:
            return arrays
        first_seen = np.unique(np.concatenate(self.token_batches), return_index=True)[1]
        return recursively_apply(lambda array: array[first_seen], arrays, test_type=lambda x: isinstance(x, np.ndarray))

    def all_sums(self) -> np.ndarray:
        return self.in_order(torch.cat(self.sums).cpu().double().numpy())


class EvaluatingTrainer(TokenBatchTrainer):
    """Runs the stock evaluation loop, with our own gathering and our own mean."""

    _rows: _Rows | None = None

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        loop = partial(
            super().evaluation_loop, dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
        )
        token_batches = getattr(dataloader, "token_batches", None)
        # A loader draws from the RNG, and training must not depend on how often it is evaluated.
        with preserved_rng(self.args.device):
            if token_batches is None and not self.generates_text:
                return loop()
            self.choose_loss_path()
            stock_gather = partial(self.accelerator.gather_for_metrics, use_gather_object=False)
            rows = self._rows = _Rows(self.accelerator, token_batches, stock_gather)
            compute_metrics = self.compute_metrics
            self.gather_function = rows.gather
            if compute_metrics is not None and not self.args.batch_eval_metrics:
                self.compute_metrics = partial(self._compute_metrics_in_order, compute_metrics, rows)
            try:
                output = loop()
            finally:
                self._rows, self.compute_metrics = None, compute_metrics

        if rows.sums:
            sums = rows.all_sums().sum(axis=0)
            output.metrics[f"{metric_key_prefix}_loss"] = float(sums[_LOSS] / sums[_WEIGHT])
            if self.generates_text:
                output.metrics[f"{metric_key_prefix}_nll"] = float(sums[_NLL] / sums[_WEIGHT])
        predictions = self._decodable(rows.in_order(output.predictions))
        return output._replace(predictions=predictions, label_ids=rows.in_order(output.label_ids))

    def prediction_step(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        prediction_loss_only: bool,
        ignore_keys: list[str] | None = None,
        **generation: Any,
    ) -> tuple[Any, Any, Any]:
        stock_step = partial(
            super().prediction_step,
            model,
            prediction_loss_only=prediction_loss_only,
            ignore_keys=ignore_keys,
            **generation,
        )
        if self._rows is None:
            return stock_step(inputs)
        self._rows.step += 1
        inputs = self.prepare_batch(inputs)
        sums: Tensor | None
        if self.generates_text and "labels" in inputs:
            sums, predictions, labels = self._token_step(model, inputs, stock_step, prediction_loss_only)
        else:
            ones = torch.ones(find_batch_size(inputs), device=self.args.device)
            loss, predictions, labels = stock_step(inputs)
            sums = None if loss is None else torch.stack([loss * ones, loss * ones, ones], dim=1)
        if sums is not None:
            self._rows.sums.append(self._rows.gather(sums))
        # Given no loss, the stock loop takes no mean of batch means.
        return None, predictions, labels

    def _token_step(
        self, model: nn.Module, inputs: dict[str, Any], stock_step: Callable[..., Any], loss_only: bool
    ) -> tuple[Tensor, Any, Any]:
        with torch.no_grad(), self.compute_loss_context_manager():
            losses = self.token_losses(model, inputs, need_outputs=False, need_rows=True)
        tokens = (inputs["labels"] != IGNORED_LABEL).sum(1)
        row_losses, predictions, labels = losses.row_losses, None, None
        if self._generates_predictions and not loss_only:
            sources = {name: value for name, value in inputs.items() if name != "labels" and "decoder_" not in name}
            predictions, labels = stock_step(sources)[1], inputs["labels"]
        elif self.has_custom_loss or not loss_only:
            loss, predictions, labels = stock_step(dict(inputs))
            row_losses = loss * tokens if self.has_custom_loss else row_losses
        return torch.stack([row_losses.float(), losses.row_nll.float(), tokens.float()], dim=1), predictions, labels

    def _compute_metrics_in_order(self, compute_metrics: Callable[..., Any], rows: _Rows, raw: EvalPrediction) -> Any:
        extras = {"inputs": rows.in_order(raw.inputs)}
        if "loss" in self.args.include_for_metrics and rows.sums:
            sums = rows.all_sums()
            extras["losses"] = sums[:, _LOSS] / sums[:, _WEIGHT].clip(min=1)
        predictions = self._decodable(rows.in_order(raw.predictions))
        return compute_metrics(EvalPrediction(predictions, rows.in_order(raw.label_ids), **extras))

    @property
    def _generates_predictions(self) -> bool:
        return getattr(self.args, "predict_with_generate", False)

    def _decodable(self, predictions: Any) -> Any:
        """Trainer pads generated batches of unequal length with -100, on which tokenizers fail."""
        if not (self._generates_predictions and isinstance(predictions, np.ndarray)):
            return predictions
        pad = getattr(self.processing_class, "pad_token_id", None)
        pad = self.model.config.pad_token_id if pad is None else pad
        return np.where(predictions == IGNORED_LABEL, pad, predictions)
