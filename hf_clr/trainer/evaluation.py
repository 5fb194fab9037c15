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

from ..models.chunked_forward import targets_of
from ..models.kinds import generates_text, is_decoder_only
from ..models.output_loss import IGNORED_LABEL
from ..runtime.processes import preserved_rng
from .host import Host
from .loss import TokenLoss, is_overridden

_LOSS, _NLL, _WEIGHT = range(3)


class _Rows:
    """Gathers an evaluation's rows from all processes, and puts them back in the data set's order."""

    def __init__(self, accelerator: Accelerator, token_batches: list[list[int]] | None, stock_gather: Any) -> None:
        self.accelerator = accelerator
        self.token_batches = token_batches
        self.stock_gather = stock_gather
        self.step = -1
        self.has_tokens = False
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


class ExactEvaluation:
    """Runs the base class's evaluation loop, with our own gathering and our own mean."""

    _rows: _Rows | None = None

    def __init__(self, loss: TokenLoss) -> None:
        self._loss = loss

    def run(self, trainer: Host, loop: Callable[[], Any], token_batches: list[list[int]] | None, prefix: str) -> Any:
        # A loader draws from the RNG, and training must not depend on how often it is evaluated.
        with preserved_rng(trainer.args.device):
            if token_batches is None and not (generates_text(trainer.model) or is_decoder_only(trainer.model)):
                return loop()
            self._loss.choose_path(trainer)
            if token_batches is None and is_decoder_only(trainer.model) and not self._loss.takes_decoder:
                return loop()
            stock_gather = partial(trainer.accelerator.gather_for_metrics, use_gather_object=False)
            rows = self._rows = _Rows(trainer.accelerator, token_batches, stock_gather)
            compute_metrics = trainer.compute_metrics
            trainer.gather_function = rows.gather
            if compute_metrics is not None and not trainer.args.batch_eval_metrics:
                trainer.compute_metrics = lambda raw: compute_metrics(_in_order(trainer, rows, raw))
            try:
                output = loop()
            finally:
                self._rows = None
                trainer.compute_metrics = compute_metrics

        if rows.sums:
            sums = rows.all_sums().sum(axis=0)
            output.metrics[f"{prefix}_loss"] = float(sums[_LOSS] / sums[_WEIGHT])
            if rows.has_tokens:
                output.metrics[f"{prefix}_nll"] = float(sums[_NLL] / sums[_WEIGHT])
        predictions = _decodable(trainer, rows.in_order(output.predictions))
        return output._replace(predictions=predictions, label_ids=rows.in_order(output.label_ids))

    def step(
        self, trainer: Host, model: nn.Module, inputs: Any, stock_step: Callable[..., Any], loss_only: bool
    ) -> Any:
        if self._rows is None:
            return stock_step(inputs)
        self._rows.step += 1
        inputs = trainer.prepare_batch(inputs)
        sums: Tensor | None
        if self._loss.counts(trainer.model, inputs):
            self._rows.has_tokens = True
            sums, predictions, labels = self._token_step(trainer, model, inputs, stock_step, loss_only)
        else:
            ones = torch.ones(find_batch_size(inputs), device=trainer.args.device)
            loss, predictions, labels = stock_step(inputs)
            sums = None if loss is None else torch.stack([loss * ones, loss * ones, ones], dim=1)
        if sums is not None:
            self._rows.sums.append(self._rows.gather(sums))
        # Given no loss, the stock loop takes no mean of batch means.
        return None, predictions, labels

    def _token_step(
        self, trainer: Host, model: nn.Module, inputs: Any, stock_step: Callable[..., Any], loss_only: bool
    ) -> Any:
        # Decoder inputs of the labels' shape were made from them. Any others are a prompt, which is for generating.
        prompt = inputs.get("decoder_input_ids")
        has_prompt = prompt is not None and prompt.shape != inputs["labels"].shape
        plain = {name: value for name, value in inputs.items() if not name.startswith("decoder_")}
        with torch.no_grad(), trainer.compute_loss_context_manager():
            losses = self._loss.sums(trainer, model, plain if has_prompt else inputs, False, need_rows=True)
        tokens = (targets_of(trainer.model, inputs["labels"]) != IGNORED_LABEL).sum(1)
        row_losses = losses.row_losses
        predictions = None
        labels = None
        is_custom = self._loss.is_custom or is_overridden(trainer, "prediction_step")
        if _generates(trainer) and not loss_only and not is_custom:
            sources = {name: value for name, value in (inputs if has_prompt else plain).items() if name != "labels"}
            predictions = stock_step(sources)[1]
            labels = inputs["labels"]
        elif is_custom or not loss_only:
            loss, predictions, labels = stock_step(dict(inputs))
            row_losses = (
                loss * tokens
                if is_custom and loss is not None and (loss_only or not _generates(trainer))
                else row_losses
            )
        return torch.stack([row_losses.float(), losses.row_nll.float(), tokens.float()], dim=1), predictions, labels


def _in_order(trainer: Host, rows: _Rows, raw: EvalPrediction) -> EvalPrediction:
    extras = {"inputs": rows.in_order(raw.inputs)}
    if "loss" in trainer.args.include_for_metrics and rows.sums:
        sums = rows.all_sums()
        extras["losses"] = sums[:, _LOSS] / sums[:, _WEIGHT].clip(min=1)
    return EvalPrediction(_decodable(trainer, rows.in_order(raw.predictions)), rows.in_order(raw.label_ids), **extras)


def _generates(trainer: Host) -> bool:
    return getattr(trainer.args, "predict_with_generate", False)


def _decodable(trainer: Host, predictions: Any) -> Any:
    """Trainer pads generated batches of unequal length with -100, on which tokenizers fail."""
    if not (_generates(trainer) and isinstance(predictions, np.ndarray)):
        return predictions
    pad = getattr(trainer.processing_class, "pad_token_id", None)
    return np.where(
        predictions == IGNORED_LABEL, trainer.model.config.pad_token_id if pad is None else pad, predictions
    )
