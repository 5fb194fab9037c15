"""Weight averaging for any Trainer."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim.swa_utils import get_swa_multi_avg_fn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..config.declaring import COUNT_OR_ZERO
from ..errors import UsageError, unknown_name
from ..optim.scheduler import cycle_of
from ..runtime.sharding import asks_for_fsdp
from ..storage.files import staged
from ..storage.manifest import RAW_WEIGHTS_FILE
from .host import Host

logger = logging.getLogger(__name__)

DEFAULT_PATIENCE = 5

_MEAN_PREFIX = "mean:"


def has_stalled(losses: Sequence[float], patience: int) -> bool:
    """NT-ASGD's trigger (Merity et al. 2017): the last loss is above the best one, not counting `patience` before it.

    >>> has_stalled([3.0, 2.0, 2.5], patience=1), has_stalled([3.0, 2.0, 2.5, 2.1], patience=1)
    (False, True)
    """
    settled = losses[: -patience - 1]
    return bool(settled) and losses[-1] > min(settled)


def refuse_cycle(is_cyclical: bool) -> None:
    if is_cyclical:
        raise UsageError(
            "nt_asgd starts when the validation loss stalls, and would mistake a cycle's rise for a stall. Use it with "
            "lr_scheduler_type=constant, or average checkpoints afterwards with `hf-clr average`."
        )


class WeightMean:
    """Shows the model either the mean or its raw weights. The two trade places, so a switch copies nothing.

    torch's `AveragedModel` would be a second model, which a Trainer neither evaluates nor saves.
    """

    def __init__(self, model: nn.Module) -> None:
        self._weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        # In half precision, a late update's share of the mean would round to nothing.
        self._means = {
            name: weight.detach().to(torch.promote_types(weight.dtype, torch.float32), copy=True)
            for name, weight in self._weights.items()
        }
        self._raw: dict[str, Tensor] = {}

    def add(self, count: int) -> None:
        """Join the raw weights to a mean of `count` others."""
        update = get_swa_multi_avg_fn()
        for name, mean in self._means.items():
            update([mean], [self._weights[name].detach().to(mean.dtype)], count)

    def show_mean(self) -> None:
        for name, weight in self._weights.items():
            self._raw.setdefault(name, weight.data)
            weight.data = self._means[name].to(weight.dtype)

    def show_raw(self) -> None:
        while self._raw:
            name, raw = self._raw.popitem()
            self._weights[name].data = raw

    def save(self, path: Path) -> None:
        """Write what a checkpoint of the mean lacks: the raw weights, and any mean that the model's type rounds."""
        rounded = {name: mean for name, mean in self._means.items() if mean.dtype != self._weights[name].dtype}
        tensors = self._raw | {_MEAN_PREFIX + name: mean for name, mean in rounded.items()}
        save_file({name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}, path)

    def load(self, path: Path) -> None:
        """The model holds the checkpoint's mean, and goes on showing it."""
        saved = load_file(path)
        for name, weight in self._weights.items():
            weight.data.copy_(saved[name])
            self._means[name].copy_(saved.get(_MEAN_PREFIX + name, self._means[name]))
        self.show_mean()


class WeightAveragingCallback(TrainerCallback):
    """Average the weights while any Trainer trains.

    Once averaging has begun, the model's weights are replaced by their average at the end of each update. So
    evaluation, checkpoints and `save_model` all see the average. The unaveraged weights are put back for the next
    update, and training goes on from them.

    Args:
        method: `nt_asgd`, which averages every update from the moment that the validation loss stalls.
        patience: How many of the latest evaluations to set aside. The loss has stalled if a new value is worse than
            the best of the earlier ones.
        finetune: Run the fine-tuning stage of Merity et al. (2017), which averages from the first update and stops
            training when the loss stalls.

    Example:
        ```python
        averaging = WeightAveragingCallback("nt_asgd")
        Trainer(model, args, train_dataset=train, eval_dataset=valid, callbacks=[averaging]).train()
        ```
    """

    # The checkpoint that training resumes from, if the Trainer says which.
    checkpoint: Path | None = None

    def __init__(self, method: str = "nt_asgd", *, patience: int = DEFAULT_PATIENCE, finetune: bool = False) -> None:
        if method != "nt_asgd":
            raise unknown_name("averaging method", method, ["nt_asgd"])
        COUNT_OR_ZERO.check("patience", patience)
        self.patience = patience
        self.finetune = finetune
        self._mean: WeightMean | None = None
        self._progress: dict[str, Any] = {}
        self._is_saved = False

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if asks_for_fsdp(args) or args.deepspeed or args.parallelism_config:
            raise UsageError("Weight averaging needs whole weights, so it does not run under FSDP or DeepSpeed.")
        if args.eval_strategy == "no":
            raise UsageError("nt_asgd watches the validation loss: set eval_strategy to epoch or steps.")
        self._mean = None
        self._progress = self._progress_in(state)
        if self._progress["count"]:
            self._mean = WeightMean(kwargs["model"])
            self._mean.load(self._find_raw_weights(args, state.global_step))
        elif self.finetune:
            self._begin(state.global_step)
        self._progress["output_dir"] = str(args.output_dir)
        control.should_training_stop |= self._is_finished

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        refuse_cycle(cycle_of(kwargs["lr_scheduler"]) is not None)  # By now every other callback has had its say.
        if self._mean is not None:
            self._mean.show_raw()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        progress = self._progress
        if progress["began"] is not None:
            self._mean = self._mean or WeightMean(kwargs["model"])
            self._mean.add(progress["count"])
            progress["count"] += 1
            self._mean.show_mean()

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, metrics: Any = None, **_: Any
    ) -> None:
        progress = self._progress
        # Of several validation sets, the first one counts.
        if not progress or state.global_step == progress["evaluated"]:
            return
        losses = [value for end in ("_nll", "_loss") for name, value in metrics.items() if name.endswith(end)]
        if not losses:
            raise UsageError("nt_asgd watches the validation loss, and the evaluation gave none. It needs labels.")
        progress["evaluated"] = state.global_step
        progress["losses"].append(losses[0])
        if has_stalled(progress["losses"], self.patience):
            self._begin(state.global_step)
        if self._is_finished:
            logger.info("Fine-tuning ends at update %d: validation has stalled.", state.global_step)
            control.should_training_stop = True

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, logs: Any = None, **_: Any
    ) -> None:
        if self._progress.get("count") and not self._progress["is_logged"]:
            logs["averaging_began"] = state.log_history[-1]["averaging_began"] = self._progress["began"]
            self._progress["is_logged"] = True

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if args.should_save and not self._is_saved:
            # A hyperparameter search saves each trial in a folder of its own, and tells no callback which.
            pattern = ("*/" if state.is_hyper_param_search else "") + f"checkpoint-{state.global_step}"
            self.save_to(max(Path(args.output_dir).glob(pattern), key=lambda path: path.stat().st_mtime), args)
        self._is_saved = False

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self._mean is None:
            logger.warning("The weights were not averaged: the validation loss never stalled.")
        self._mean = None
        self._progress = {}
        self.checkpoint = None

    def save_to(self, checkpoint: Path, args: TrainingArguments) -> None:
        """Write the unaveraged weights into a checkpoint. hf_clr's trainers call this while they save one."""
        self._is_saved = True
        if self._mean is not None and args.should_save and not args.save_only_model:
            with staged(checkpoint / RAW_WEIGHTS_FILE) as draft:
                self._mean.save(draft)

    def load_from(self, checkpoint: Path, args: TrainingArguments) -> None:
        """Record which checkpoint training resumes from. Only hf_clr's trainers call this."""
        self.checkpoint = checkpoint

    @property
    def _is_finished(self) -> bool:
        return self.finetune and has_stalled(self._progress["losses"], self.patience)

    def _progress_in(self, state: TrainerState) -> dict[str, Any]:
        """Kept in the Trainer's state, which every checkpoint saves and every resume loads."""
        settings = {"patience": self.patience, "finetune": self.finetune}
        fresh = {"began": None, "count": 0, "losses": [], "evaluated": state.global_step, "is_logged": False}
        # Under restore_callback_states_from_checkpoint, Trainer builds a new callback from `args`.
        stored = state.stateful_callbacks.setdefault(type(self).__name__, {"args": settings, "progress": fresh})
        return stored["progress"]

    def _begin(self, step: int) -> None:
        if self._progress["began"] is None:
            self._progress["began"] = step
            logger.info("Averaging the weights from update %d on.", step)

    def _find_raw_weights(self, args: TrainingArguments, step: int) -> Path:
        """A stock Trainer tells no callback where it resumes from: most likely, from where the checkpoint was saved."""
        named = self.checkpoint or args.resume_from_checkpoint
        folders = [Path(named)] if isinstance(named, str | Path) else []
        if self.checkpoint is None:
            folders += [Path(run, f"checkpoint-{step}") for run in (self._progress["output_dir"], args.output_dir)]
        for folder in folders:
            if (folder / RAW_WEIGHTS_FILE).is_file():
                return folder / RAW_WEIGHTS_FILE
        raise UsageError(
            f"The checkpoint holds an average, and training goes on from {RAW_WEIGHTS_FILE}, which is not in "
            f"{folders[0]}. Resume from another checkpoint or, if this one has moved, set args.resume_from_checkpoint."
        )


@contextmanager
def averaging_as_asked(trainer: Host, checkpoint: Path | None) -> Iterator[None]:
    """Run the callback that the `weight_averaging` argument names, for the length of a `train()`."""
    method = trainer.args.weight_averaging
    callbacks = trainer.callback_handler.callbacks
    has_callback = any(isinstance(callback, WeightAveragingCallback) for callback in callbacks)
    if method != "none" and has_callback:
        raise UsageError("WeightAveragingCallback and weight_averaging each average: keep only one.")
    if method == "none" and not has_callback and checkpoint and (checkpoint / RAW_WEIGHTS_FILE).is_file():
        logger.warning(
            "%s holds averaged weights. Since weight_averaging is off, training goes on from the unaveraged ones.",
            checkpoint,
        )
        (mean := WeightMean(trainer.model)).load(checkpoint / RAW_WEIGHTS_FILE)
        mean.show_raw()
    if method != "none":  # First, so that the other callbacks see the average, and log when it began.
        callbacks.insert(0, WeightAveragingCallback(method, patience=trainer.args.trigger_patience))
    try:
        yield
    finally:
        if method != "none":
            trainer.remove_callback(WeightAveragingCallback)
