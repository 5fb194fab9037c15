"""Every private name of torch, transformers and accelerate that hf_clr relies on.

`tests/test_upstream.py` fails when one of them moves.
"""

import copy
import os
import shutil
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from accelerate import DistributedType, FullyShardedDataParallelPlugin, PartialState
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import GenerationMixin, PreTrainedModel, Trainer, TrainingArguments

from .runtime.sharding import asks_for_fsdp, is_sharded
from .storage.manifest import UPLOAD_FOLDER, Use, has_use

# One operation on each tensor of a list, which a GPU does in one launch.
foreach = SimpleNamespace(**{name: getattr(torch, f"_foreach_{name}") for name in ("add_", "lerp", "lerp_", "mul_")})


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def fused_lstm(inputs: Tensor, hidden: Tensor, cell: Tensor, weights: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The kernel behind `nn.LSTM`, for one layer and these weights. `inputs` is (time, row, feature)."""
    # Autocast would give cuDNN fp16 even under bf16, and oneDNN bf16 even on a CPU for which it has no such LSTM.
    if torch.is_autocast_enabled(device := inputs.device.type) and not inputs.is_cpu:
        inputs, *weights = (part.to(torch.get_autocast_dtype(device)) for part in (inputs, *weights))
    state = [part[None].to(inputs.dtype).contiguous() for part in (hidden, cell)]
    with torch.autocast(device, enabled=False), nullcontext() if inputs.is_cpu else warnings.catch_warnings():
        if not inputs.is_cpu:  # cuDNN warns that it copies the weights, but a dropped matrix is new at each call.
            warnings.filterwarnings("ignore", "RNN module weights")
        outputs, hidden, cell = torch.lstm(inputs, state, weights, True, 1, 0.0, torch.is_grad_enabled(), False, False)
    return outputs, hidden[0], cell[0]


def fake_tensors() -> AbstractContextManager[object]:
    """Return a context whose new tensors have a shape, a type and a device, but no values and no memory."""
    return FakeTensorMode(allow_non_fake_inputs=True)


class OperationWatcher(TorchDispatchMode):
    """A context that sees each operation on fake tensors, those of a backward pass too."""

    # The operator that turns a tensor into a Python number.
    READ_VALUE = torch.ops.aten._local_scalar_dense.default

    def run(self, operator: object, operation: Callable[[], Any]) -> Any:
        """Runs each operation, which is a call of one of `torch.ops.aten`."""
        return operation()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation = _fake_grouped_product if func is torch.ops.aten._grouped_mm.default else func
        return self.run(func, partial(operation, *args, **kwargs or {}))


def _fake_grouped_product(left: Tensor, right: Tensor, offsets: Tensor, *_: Any, **__: Any) -> Tensor:
    """The product of a mixture of experts, which torch fakes only in bf16. Two matrices give a weight's gradient."""
    experts = [len(offsets)] if right.ndim == 2 else []
    return left.new_empty(*experts, left.shape[0], right.shape[-1])


class RecurrentGenerationMixin(GenerationMixin):
    """`generate` for a model whose cache is each layer's tuple of (row, feature) tensors."""

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    def _reorder_cache(self, cache: Any, beams: Tensor) -> Any:
        return tuple(tuple(part[beams] for part in layer) for layer in cache)


def set_last_rates(scheduler: Any, rates: list[float]) -> None:
    """Set what `get_last_lr()` returns, which is what Trainer logs."""
    scheduler._last_lr = rates


def has_hooks(module: nn.Module) -> bool:
    """Return whether calling the module runs anyone's hook, but for the one that activation checkpointing adds."""
    tables = (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks)
    hooks = [hook for table in tables for hook in table.values()]
    return any(getattr(hook, "__name__", "") != "make_inputs_require_grads" for hook in hooks)


def forget_broken_ties(model: nn.Module) -> None:
    """Let the model declare only the ties that its weights really have.

    transformers leaves apart weights that a checkpoint has apart, as Flan-T5's output layer. But it goes on calling
    them tied, so whoever next ties them, or asks what is tied, would put one in the other's place.
    """
    for module in model.modules():
        for attribute in ("_tied_weights_keys", "all_tied_weights_keys"):
            if isinstance(ties := getattr(module, attribute, None), dict):
                weights = dict(module.named_parameters(remove_duplicate=False))
                kept = {one: other for one, other in ties.items() if weights.get(one) is weights.get(other)}
                setattr(module, attribute, kept)


def activation_checkpointer(layer: Any) -> Callable[..., Tensor] | None:
    """The function that the layer's own forward would checkpoint itself with, if any."""
    active = layer.gradient_checkpointing and layer.training and torch.is_grad_enabled()
    return layer._gradient_checkpointing_func if active else None


def unprepare(trainer: Trainer) -> None:
    """Undo accelerate's preparation of the model. It prepares a model once, so an evaluation would cost it its DDP."""
    remove_autocast(trainer.model)
    vars(trainer.model).pop("_is_accelerate_prepared", None)
    trainer.accelerator._models.clear()
    trainer.model_wrapped = trainer.model


def has_autocast(model: nn.Module) -> bool:
    """Return whether accelerate has wrapped the model's `forward` in mixed precision."""
    return "forward" in vars(model) and "_original_forward" in vars(model)


def remove_autocast(model: nn.Module) -> None:
    """Give the model back the very `forward` that accelerate wrapped.

    accelerate's own `unwrap_model` strips every decorator, including those that the model needs.
    """
    if not has_autocast(model):
        return
    plain = vars(model).pop("_original_forward")
    del model.forward
    if model.forward != plain:  # Someone, such as TRL, had replaced the class's method.
        model.forward = plain


@contextmanager
def without_autocast(model: nn.Module) -> Iterator[None]:
    if not has_autocast(model):
        yield
        return
    wrapped = model.forward
    model.forward = vars(model).pop("_original_forward")
    plain = model.forward
    try:
        yield
    finally:
        model.forward = wrapped
        model._original_forward = plain


def restart_accelerator(trainer: Trainer) -> None:
    """Give a trainer a new accelerator (with its fp16 scaler) and new loaders, and leave the old ones untouched."""
    if not is_sharded(trainer):  # A new accelerator would not know the layers that this one has sharded.
        trainer.create_accelerator_and_postprocess()
        unprepare(trainer)
    vars(trainer).pop("_eval_dataloaders", None)
    trainer._memory_tracker = copy.copy(trainer._memory_tracker)


@contextmanager
def replaced_arguments(trainer: Trainer, **changes: Any) -> Iterator[Any]:
    """Let the trainer work from a changed copy of its arguments, which are the user's."""
    given = trainer.args
    trainer.args = copy.copy(given)
    for name, value in changes.items():
        setattr(trainer.args, name, value)
    try:
        yield trainer.args
    finally:
        trainer.args = given


def load_weights(trainer: Trainer, checkpoint: Path) -> None:
    """Load a checkpoint's weights, as `train()` does before it resumes."""
    trainer._load_from_checkpoint(str(checkpoint))


def load_plain_weights(trainer: Trainer, model: nn.Module, folder: Path) -> None:
    """Load a folder into another model than the trainer's, as a trainer that does not shard would."""
    sharded = trainer.model
    trainer.model = model
    trainer.is_fsdp_enabled = False
    try:
        load_weights(trainer, folder)
    finally:
        trainer.model = sharded
        trainer.is_fsdp_enabled = True


def release_groups_with(trainer: Trainer) -> None:
    """Let a sharded model's device meshes forget their process group, once the trainer is gone.

    torch's caches keep the meshes for good, and so gloo's threads, which can abort Python as it exits.
    """
    for weight in trainer.model.parameters():
        if groups := getattr(getattr(weight, "device_mesh", None), "_pg_registry", None):
            weakref.finalize(trainer, groups.clear)


def allow_fsdp2_on_cpus(trainer: Trainer) -> None:
    """torch shards on CPU processes too, but accelerate would quietly give them DDP."""
    state = trainer.accelerator.state
    is_on_cpus = state.distributed_type == DistributedType.MULTI_CPU and not torch.accelerator.is_available()
    if not (is_on_cpus and asks_for_fsdp(trainer.args)):
        return
    plugin = FullyShardedDataParallelPlugin(**trainer.args.fsdp_plugin_args or {})
    if plugin.fsdp_version != 2:
        return
    # The rest is what accelerate does on GPUs.
    if state.mixed_precision != "no":
        plugin.set_mixed_precision(state.mixed_precision)
    state.fsdp_plugin = plugin
    state.distributed_type = DistributedType.FSDP
    PartialState._shared_state["distributed_type"] = DistributedType.FSDP
    trainer.is_fsdp_enabled = True


def loss_since_log(trainer: Trainer) -> Tensor:
    return trainer._tr_loss


def use_one_gpu(args: TrainingArguments) -> None:
    """Keep Trainer from spreading one process over every GPU with DataParallel."""
    args._n_gpu = min(args.n_gpu, 1)


def owns_scheduler(trainer: Trainer) -> bool:
    """Return False if the user passed a scheduler in `optimizers`."""
    return trainer.lr_scheduler is None or trainer._created_lr_scheduler


def adopt_scheduler(trainer: Trainer, scheduler: Any) -> Any:
    """Install a scheduler that the next `train()` replaces."""
    trainer.lr_scheduler = scheduler
    trainer._created_lr_scheduler = True
    return scheduler


def follow_batch_size(trainer: Trainer) -> None:
    """Trainer notes its batch size from the arguments that it was given, which may count more GPUs than its own do."""
    trainer._train_batch_size = min(trainer._train_batch_size, trainer.args.train_batch_size)


def batch_size_share(trainer: Trainer) -> float:
    """The share of the batch size that `auto_find_batch_size` has left."""
    return trainer._train_batch_size / trainer.args.train_batch_size if trainer._is_batch_size_found else 1.0


def drop_unused_columns(trainer: Trainer, dataset: Any) -> tuple[Any, Callable[..., Any]]:
    """The data set and the collator that Trainer's own loaders would use."""
    if hasattr(dataset, "data") and hasattr(dataset, "remove_columns"):
        return trainer._remove_unused_columns(dataset), trainer.data_collator
    return dataset, trainer._get_collator_with_removed_columns(trainer.data_collator)


class TrainerHooks(Trainer):
    """Turns the private methods that we override into hooks with names of our own."""

    _staging: Path | None = None
    _is_batch_size_found = False
    _trial: Any = None
    _started: float

    def finish_building(self) -> None:
        """Runs as the trainer is built."""

    def run_training(self, checkpoint: Path | None, loop: Callable[[Path | None], Any]) -> Any:
        """Runs the training loop, once the model, the trial's arguments and any checkpoint's weights are in."""
        return loop(checkpoint)

    def after_last_update(self) -> None:
        """Runs when training has ended well, and the best model is loaded."""

    def after_loading_weights(self, checkpoint: Path) -> None:
        """Runs when Trainer has loaded a checkpoint's weights, to resume from it or because it was the best."""

    def after_loading_optimizer(self, checkpoint: Path) -> None:
        """Runs when a checkpoint has overwritten the optimizer's and the scheduler's state."""

    def begin_epoch(self, epoch: int) -> bool:
        """Returns False if there is nothing left to train."""
        return True

    def after_update(self, report: Callable[[], None]) -> None:
        """Runs after each update and after each epoch. `report` logs, evaluates and saves as `control` asks."""
        report()

    def complete_batch(self, batch: Any) -> Any:
        """Runs on each batch, once it is on the device."""
        return batch

    def write_checkpoint(self) -> None:
        self.write_stock_checkpoint(self.run_folder())

    def write_stock_checkpoint(self, parent: Path) -> None:
        """Write `parent/checkpoint-N` as the next base class does."""
        with self._writing_to(parent):
            super()._save_checkpoint(self.model_wrapped, self._trial)

    def save_checkpoint(self) -> None:
        """Save now, as `control.should_save` would."""
        self._save_checkpoint(self.model_wrapped, self._trial)
        self.control = self.callback_handler.on_save(self.args, self.state, self.control)

    def run_folder(self) -> Path:
        """`output_dir`, or the current trial's folder in a hyperparameter search."""
        return Path(super()._get_output_dir(self._trial))

    def prepare_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        return self._prepare_inputs(batch)

    @contextmanager
    def _writing_to(self, folder: Path) -> Iterator[None]:
        self._staging = folder
        try:
            yield
        finally:
            self._staging = None

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        allow_fsdp2_on_cpus(self)

    def _validate_args(self) -> None:
        self.finish_building()
        super()._validate_args()

    def _inner_training_loop(self, batch_size: int | None = None, **kwargs: Any) -> Any:
        def loop(checkpoint: Path | None) -> Any:
            current = {"args": self.args, "resume_from_checkpoint": checkpoint and str(checkpoint)}
            return super(TrainerHooks, self)._inner_training_loop(batch_size, **kwargs | current)

        self._started = time.time()
        if self.args.auto_find_batch_size:
            self._train_batch_size = batch_size
            self._is_batch_size_found = True
        checkpoint = kwargs["resume_from_checkpoint"]
        return self.run_training(checkpoint and Path(checkpoint), loop)

    def _finalize_training(self, trial: Any, num_train_samples: int, start_time: float) -> Any:
        if self.args.max_steps > self.state.max_steps:  # A deadline has set the length since the rows were counted.
            num_train_samples = num_train_samples * self.state.max_steps // self.args.max_steps
        # The stock clock leaves out batching and a range test. The stock clean-up deletes by wildcard.
        with self._writing_to(Path(os.devnull)):
            output = super()._finalize_training(trial, num_train_samples, self._started)
        self.after_last_update()
        return output

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is not None:
            self.after_loading_optimizer(Path(checkpoint))

    def _run_epoch(self, **kwargs: Any) -> None:
        if self.begin_epoch(kwargs["epoch"]):
            super()._run_epoch(**kwargs)
        else:
            self.control.should_training_stop = True

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        self.after_update(partial(super()._maybe_log_save_evaluate, *args, **kwargs))

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        self.write_checkpoint()
        if self.args.push_to_hub:
            self._push_from_checkpoint(str(self.run_folder() / f"checkpoint-{self.state.global_step}"))

    def _get_output_dir(self, trial: Any) -> str:
        return str(self._staging) if self._staging else super()._get_output_dir(trial)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self._staging is None:  # The upload runs in the background, so it must wait for the final path.
            with self._uploading_aside():
                super()._push_from_checkpoint(checkpoint_folder)

    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        """Save the model, and upload it with its card and its scores. Nothing else in `output_dir` is uploaded."""
        self.save_model(_internal_call=True)
        self._finish_current_push()
        with self._uploading_aside() as folder:
            for path in folder.parents[1].iterdir() if self.is_world_process_zero() else ():
                if path.is_file() and has_use(path.name, Use.PUBLIC):
                    shutil.copy(path, folder)
            commit = super().push_to_hub(*args, **kwargs)
        if self.is_world_process_zero():
            for card in folder.glob("README.md"):
                shutil.copy(card, self.args.output_dir)
            if not isinstance(commit, Future):
                shutil.rmtree(folder.parent)
        return commit

    @contextmanager
    def _uploading_aside(self) -> Iterator[Path]:
        """Trainer uploads all of `output_dir`, so it is given a folder of the same name that holds only the model."""
        own = Path(self.args.output_dir).absolute()
        (folder := own / UPLOAD_FOLDER / own.name).mkdir(parents=True, exist_ok=True)
        with replaced_arguments(self, output_dir=str(folder), is_for_upload=True):
            yield folder

    def _prepare_inputs(self, inputs: Any) -> Any:
        return self.complete_batch(super()._prepare_inputs(inputs))

    def _load_from_checkpoint(self, resume_from_checkpoint: str, *args: Any, **kwargs: Any) -> None:
        super()._load_from_checkpoint(resume_from_checkpoint, *args, **kwargs)
        self.after_loading_weights(Path(resume_from_checkpoint))

    def _load_best_model(self) -> None:
        super()._load_best_model()
        self.after_loading_weights(Path(self.state.best_model_checkpoint))

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        # For transformers' models it would list tied and renamed weights, which `after_loading_weights` settles.
        if not isinstance(self.model, PreTrainedModel):
            super()._issue_warnings_after_load(load_result)
