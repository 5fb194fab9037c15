"""The mixin that gives any Trainer what hf_clr adds. It builds the parts, and forwards Trainer's hooks to them."""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import sdpa_kernel
from transformers import TrainingArguments

from .._upstream import TrainerHooks, follow_batch_size, replaced_arguments, unprepare, without_autocast
from ..corpora.monolingual import MonolingualText
from ..errors import TrainingError, UsageError
from ..models.families.table import while_training
from ..models.kernels import ANY_SHAPE_ATTENTION
from ..models.kinds import generates_text
from ..models.weights import restored_precision
from ..optim.full_precision import keep_small_steps
from ..optim.table import OPTIMIZERS, in_place_of
from ..range_test.callback import RangeTestCallback
from ..range_test.result import RangeTestResult
from ..runtime.processes import largest_of_all
from ..runtime.sharding import is_sharded, is_sharded_otherwise, is_whole_or_sharded_by_us, keep_optimizer_fresh, shard
from .announcing import announce_minutes
from .arguments import CLRArgumentsMixin
from .auto_recipe import AutoRecipe
from .averaging import averaging_as_asked
from .checkpoints import Checkpoints
from .deadline import Deadline, keeping_deadline
from .decoding_tuner import require_tunable, tune_on_rows
from .evaluation import ExactEvaluation
from .guard.monitor import Guard, choose_action
from .guard.rewinding import with_rewinds
from .halving import Halving, is_out_of_memory, may_halve
from .host import Stateful, restore
from .loaded_weights import complete_loading, require_samples
from .loaders import TokenLoaders, token_budget, without_data_parallel
from .loss import TokenLoss
from .model_start import apply_dropout, keeping_start, start_model
from .monolingual import read_monolingual, require_alignable
from .new_rows import NewRows
from .peak import PeakSearch, remark_on_given_peak
from .planner import Planner, require_one_schedule
from .schedule_plan import Rewind, SchedulePlan
from .signals import StopRequest, TrainingInterrupted
from .transforms.chain import PairTransforms
from .troughs import Troughs, followed_metric

logger = logging.getLogger(__name__)


class CLRMixin(TrainerHooks):
    """Add hf_clr's features to any subclass of `Trainer`.

    They include the automatic recipe, cyclical schedules, Muon, batches that are sized in tokens, weight averaging,
    the guard against collapse, and checkpoints that are never left half written.

    Put it before the Trainer class, and `CLRArgumentsMixin` before that Trainer's arguments class. The Trainer class
    that you combine it with keeps its own constructor, loss, optimizer groups and evaluation.

    Example:
        ```python
        @dataclass
        class Config(CLRArgumentsMixin, SFTConfig): ...

        class Trainer(CLRMixin, SFTTrainer): ...

        args = Config("out", auto_recipe=True)
        Trainer(model, args, train_dataset=rows).train()
        ```

    Attributes:
        stored_range_test: If you set this to an earlier range test of the same run, `auto_find_lr` uses that result
            and does not search again.
        guard: It watches for a loss that diverges, and for a model that ignores its source. Its `checks` are the
            measurements that it took in the latest run, and its `trouble` is None unless that run ended badly.
    """

    arguments_class: type = CLRArgumentsMixin
    stored_range_test: RangeTestResult | None = None
    # True if a fresh model's start must leave the scale of its embeddings as the config has it.
    has_final_config = False
    # True if it halves its batches when memory runs out, even with no `auto_recipe`.
    always_halves = False

    # Built on first use, which leaves the constructor, and its signature, to the other base.
    _checkpoints = cached_property(lambda self: Checkpoints())
    _auto_recipe = cached_property(lambda self: AutoRecipe())
    _planner = cached_property(lambda self: Planner())
    _peak_search = cached_property(lambda self: PeakSearch())
    guard = cached_property(lambda self: self._new_guard(None, None))
    token_loaders = cached_property(lambda self: TokenLoaders())
    _token_loss = cached_property(lambda self: TokenLoss())
    _exact_evaluation = cached_property(lambda self: ExactEvaluation(self._token_loss))
    _transforms = cached_property(lambda self: PairTransforms())
    _halving = cached_property(lambda self: Halving())
    _deadline: Deadline | None = None
    _new_rows: NewRows | None = None
    _has_checked_rate = False

    @property
    def plan(self) -> SchedulePlan | None:
        """The learning-rate schedule of the latest `train()`: its base and peak, its cycle and its length."""
        return self._planner.plan

    @property
    def range_test(self) -> RangeTestResult | None:
        """What `auto_find_lr` found, or None if the run was too short for a search."""
        return self._peak_search.result

    @property
    def uses_fast_path(self) -> bool:
        """Whether the latest training or evaluation used hf_clr's faster forward pass for Marian models."""
        return self._token_loss.uses_fast_path

    @property
    def token_budget(self) -> int:
        """The batch size of this process, in tokens."""
        return token_budget(self)

    @cached_property
    def monolingual_text(self) -> MonolingualText:
        """The lines of `monolingual_file`, without those that are too long, repeated or in `eval_dataset`."""
        return read_monolingual(self)

    def finish_building(self) -> None:
        """Check the arguments, and initialise the model according to them.

        The trainer's constructor calls this, so you do not need to. With `auto_recipe`, the chosen settings are first
        filled into a copy of the arguments.
        """
        if not issubclass(given := type(self.args), kind := self.arguments_class):
            raise UsageError(f"{type(self).__name__} takes {kind.__name__}, not {given.__name__}.")
        self._avoid_data_parallel()
        require_alignable(self)
        monolingual_lines = self.monolingual_text.lines if self.args.monolingual_file else 0
        if self.args.auto_recipe:
            self._auto_recipe.choose(self, monolingual_lines)
            self._apply_auto_recipe()
        if self.args.tune_decoding:
            require_tunable(self)
        self._start(self.model)

    def _apply_auto_recipe(self) -> None:
        self.args = self._auto_recipe.applied_to(self.args)
        self._avoid_data_parallel()

    def _avoid_data_parallel(self) -> None:
        if self.args.max_tokens is not None:
            self.args = without_data_parallel(self.args)

    def _start(self, model: nn.Module) -> None:
        start_model(model, self, self._transforms)
        tokens = self.args.new_token_ids
        self._new_rows = NewRows(model, tokens) if tokens and is_whole_or_sharded_by_us(self) else None

    def call_model_init(self, *args: Any, **kwargs: Any) -> nn.Module:
        model = super().call_model_init(*args, **kwargs)
        if hasattr(self, "callback_handler"):  # Else the trainer is still being built, and `finish_building` follows.
            self._start(model)
        return model

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        """Train as the parent Trainer does. `resume_from_checkpoint=True` takes the newest undamaged checkpoint."""
        checkpoint = self._checkpoints.choose(self.args, resume_from_checkpoint)
        if self.args.auto_recipe and restore(self._auto_recipe, checkpoint):
            self._apply_auto_recipe()
            apply_dropout(self.model, self.args.dropout)
        if self.args.max_tokens is not None:
            follow_batch_size(self)
        if checkpoint:
            self._checkpoints.require_same_sharding(self, checkpoint)
            self._checkpoints.require_same_batches(self.args, checkpoint)
        with _explained_out_of_memory(self.args):
            return super().train(checkpoint and str(checkpoint), *args, **kwargs)

    def run_training(self, checkpoint: Path | None, loop: Callable[[Path | None], Any]) -> Any:
        require_one_schedule(self)
        self._token_loss.choose_path(self)
        self._transforms.check(self)
        self._stop_request = StopRequest()
        action = None if self._is_range_test else choose_action(self)
        if may_halve(self):
            self._halving.read_note(self)
        shard(self)  # What follows holds on to weights, which sharding replaces.
        with ExitStack() as stack:
            stack.enter_context(while_training(self.model, is_sharded_otherwise(self)))
            stack.enter_context(keeping_start(self))
            if self._new_rows and self._new_rows not in self.callback_handler.callbacks:  # A search's is its run's.
                self.add_callback(self._new_rows)
                stack.callback(self.remove_callback, self._new_rows)
            if self.args.max_tokens is not None:
                stack.enter_context(sdpa_kernel(ANY_SHAPE_ATTENTION))
            if repairs := self._repaired_arguments():
                stack.enter_context(replaced_arguments(self, **repairs))
            chooses_rate = self.args.auto_find_lr or self._auto_recipe.chose("learning_rate")
            if self.args.auto_recipe and chooses_rate and not checkpoint:
                announce_minutes(self)
            self._deadline = stack.enter_context(keeping_deadline(self, checkpoint))
            self._peak_search = PeakSearch(self._deadline)
            first_rewinds: tuple[Rewind, ...] = ()
            if self.args.auto_find_lr:
                self._planner.require_fitting_cycle(self)
                peak = self._peak_search.find(self, checkpoint, self.stored_range_test)
                stack.enter_context(replaced_arguments(self, learning_rate=peak))
            elif not (checkpoint or self._is_range_test):
                first_rewinds = self._check_given_peak(action)
            stack.enter_context(self._stop_request.listening())
            attempt = partial(self._attempt, action, first_rewinds, partial(super().run_training, loop=loop))
            return (
                with_rewinds(self, self._checkpoints, attempt, checkpoint)
                if action == "rewind"
                else attempt(checkpoint)
            )

    def _check_given_peak(self, action: str | None) -> tuple[Rewind, ...]:
        rewinds = self._peak_search.check_given(self) if action == "rewind" else ()
        if self.args.has_given_rate and not (rewinds or self._has_checked_rate):
            remark_on_given_peak(self)
        self._has_checked_rate = True
        return rewinds

    def _repaired_arguments(self) -> dict[str, Any]:
        repairs: dict[str, Any] = {}
        if (metric := followed_metric(self.args, self.eval_dataset)) != self.args.metric_for_best_model:
            repairs["metric_for_best_model"] = metric
        if self.args.n_gpu > 1 and generates_text(self.model) and not self._token_loss.is_custom:
            repairs["average_tokens_across_devices"] = True  # Under DataParallel, our loss sums every replica's tokens.
        return repairs

    def _attempt(
        self,
        action: str | None,
        first_rewinds: tuple[Rewind, ...],
        loop: Callable[[Path | None], Any],
        checkpoint: Path | None,
    ) -> Any:
        """Train once from a checkpoint, until the end or a rewind."""
        if not is_sharded(self):
            unprepare(self)
        self._troughs = Troughs(self)
        self.guard = self._new_guard(action, checkpoint)
        found_base = self.range_test.base_lr if self.range_test else None
        self._planner.begin(self, checkpoint, self._deadline, found_base, first_rewinds)
        with averaging_as_asked(self, checkpoint):
            return loop(checkpoint)

    def _new_guard(self, action: str | None, checkpoint: Path | None) -> Guard:
        return Guard(action, checkpoint, partial(getattr, self, "plan"), self._checkpoints.describe_last)

    def planned_updates(self) -> int:
        """The number of updates that the run is planned to make. It is known before training begins."""
        return self.set_initial_training_values(self.args, self.get_train_dataloader())[-1]

    def set_initial_training_values(self, args: TrainingArguments, dataloader: Any) -> Any:
        self._planner.measure_epoch(dataloader, args.gradient_accumulation_steps)
        return super().set_initial_training_values(args, dataloader)

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        if not self._is_range_test:  # It sets every rate itself.
            self._planner.update_optimizer(self)
        name = self.args.optimizer_name
        if name not in OPTIMIZERS or self.optimizer or self.optimizer_cls_and_kwargs:
            return super().create_optimizer(*args, **kwargs)
        if is_sharded_otherwise(self):
            raise UsageError(f"{name.title()} does not run under FSDP1 or DeepSpeed. Use FSDP2, DDP, or AdamW.")
        with replaced_arguments(self, optim="adamw_torch", optim_args=None):  # The other base makes the groups.
            super().create_optimizer(*args, **kwargs)
        sizes = self._checkpoints.optimizer_group_sizes()
        self.optimizer = in_place_of(self.optimizer, name, self.model, self.args.optim_args, self.args.bf16, sizes)
        return self.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if not is_sharded(self):
            keep_small_steps(optimizer or self.optimizer)
        stock = partial(super().create_scheduler, num_training_steps, optimizer)
        return self._planner.schedule(self, optimizer or self.optimizer, num_training_steps, stock)

    def after_loading_weights(self, checkpoint: Path) -> None:
        if not is_sharded(self):
            complete_loading(self.model, checkpoint)
        elif is_whole_or_sharded_by_us(self):
            require_samples(self.model, checkpoint)

    def after_loading_optimizer(self, checkpoint: Path) -> None:
        self._planner.reapply(self.optimizer, self.lr_scheduler)
        self._checkpoints.load_parts(self, checkpoint)
        keep_optimizer_fresh(self)

    def begin_epoch(self, epoch: int) -> bool:
        self.token_loaders.set_epoch(epoch)
        self._planner.follow_deadline(self)
        self.guard.begin_epoch(self)
        return not self._troughs.is_finished(self)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        batches, items = super().get_batch_samples(epoch_iterator, *args, **kwargs)
        self.guard.begin_update(self, batches)
        self._halving.begin_update()
        return batches, items

    def training_step(self, model: nn.Module, inputs: Any, num_items_in_batch: Any = None, **named: Any) -> Tensor:
        step = partial(super().training_step, model, **named)
        if may_halve(self) and num_items_in_batch is not None and self._token_loss.is_additive(self, inputs):
            return self._halving.step(self, step, inputs, num_items_in_batch)
        return step(inputs, num_items_in_batch)

    def after_update(self, report: Callable[[], None]) -> None:
        self.guard.end_update(self)
        self._planner.catch_up(self)
        self._planner.follow_deadline(self)
        if self._troughs.defers_report(self):
            return
        self.guard.after_update(self)
        self._troughs.report(self, report)
        if number := largest_of_all(self._stop_request.number):
            if not self._is_range_test:
                self._checkpoints.save_to_resume(self)
                logger.warning("Stopped by %s. %s", signal.Signals(number).name, self._checkpoints.describe_last())
            raise TrainingInterrupted(128 + number)

    def write_checkpoint(self, aside: Path | None = None) -> None:
        if aside is None:
            self.guard.read_losses(self)
            self.guard.check_weights(self)
        parts: list[Stateful] = [self._auto_recipe, self._planner, self._peak_search, self.guard]
        if self._deadline:
            parts.append(self._deadline)
        has_moments = bool(getattr(self.optimizer, "state", None))  # A continuation has them at update 0.
        self._checkpoints.write(self, parts, aside)
        if not has_moments:
            keep_optimizer_fresh(self)

    def after_last_update(self) -> None:
        self._checkpoints.keep_only_best(self)
        if may_halve(self) and not self._is_range_test:
            self._halving.remove_note(self)
        if self.args.tune_decoding and not self._is_range_test:
            tune_on_rows(self)

    @property
    def _is_range_test(self) -> bool:
        """A range test is meant to diverge, and its weights are not worth saving."""
        return any(isinstance(callback, RangeTestCallback) for callback in self.callback_handler.callbacks)

    def get_train_dataloader(self) -> Any:
        if not self.token_loaders.makes_training_batches(self.args) or self.train_dataset is None:
            return super().get_train_dataloader()
        locates_tokens = self.is_in_train and self.uses_fast_path
        return self.token_loaders.for_training(self, self._transforms, locates_tokens)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        loader = self.token_loaders.for_evaluation(self, dataset, self._halving.parts)
        return loader or super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        loader = self.token_loaders.for_evaluation(self, test_dataset, self._halving.parts)
        return loader or super().get_test_dataloader(test_dataset)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if self._token_loss.applies(self, inputs, super().compute_loss):
            batch, scale = self._transforms.on_update(self, inputs)
            return self._token_loss.mean(self, model, batch, return_outputs, num_items_in_batch, scale)
        return super().compute_loss(model, inputs, return_outputs=return_outputs, num_items_in_batch=num_items_in_batch)

    def autocast_smart_context_manager(self, *args: Any, **kwargs: Any) -> Any:
        # The accelerator was built before auto_recipe chose bf16, and its precision is that of the whole process.
        if self.args.bf16 and self._auto_recipe.chose("bf16") and self.model.training:
            return torch.autocast(self.args.device.type, torch.bfloat16)
        return super().autocast_smart_context_manager(*args, **kwargs)

    def row_nll(self, batch: dict[str, Tensor]) -> Tensor:
        """Return each row's negative log-likelihood (NLL), summed over its target tokens.

        This is for a sequence-to-sequence model, and is computed without mixed precision.
        """
        batch = self.prepare_batch(batch)
        with without_autocast(self.model):
            return self._token_loss.sums(self, self.model, batch, False, need_rows=True).row_nll

    def complete_batch(self, batch: Any) -> Any:
        return self._token_loss.with_decoder_inputs(self.model, batch)

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        return self._token_loss.count_operations(inputs) if self.uses_fast_path else super().floating_point_ops(inputs)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        shard(self)
        loop = partial(
            super().evaluation_loop, dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
        )
        # Outside train(), Trainer casts the model in place for these, and would leave it so.
        is_cast = (self.args.bf16_full_eval or self.args.fp16_full_eval) and not (self.is_in_train or is_sharded(self))
        with restored_precision(self.model) if is_cast else nullcontext():
            return self._exact_evaluation.run(self, loop, getattr(dataloader, "token_batches", None), metric_key_prefix)

    def prediction_step(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        prediction_loss_only: bool,
        ignore_keys: list[str] | None = None,
        **generation: Any,
    ) -> tuple[Any, Any, Any]:
        step = partial(
            super().prediction_step,
            model,
            prediction_loss_only=prediction_loss_only,
            ignore_keys=ignore_keys,
            **generation,
        )
        with self._evaluation_precision():
            return self._exact_evaluation.step(self, model, inputs, step, prediction_loss_only)

    def _evaluation_precision(self) -> AbstractContextManager[None]:
        """Our subclasses set their precision here, since overriding `prediction_step` brings the stock step too."""
        return nullcontext()


@contextmanager
def _explained_out_of_memory(args: TrainingArguments) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        size = "per_device_train_batch_size" if args.max_tokens is None else "max_tokens"
        raise TrainingError(
            f"Out of memory. Halve {size} ({getattr(args, size)}) and double gradient_accumulation_steps "
            f"({args.gradient_accumulation_steps}) to keep the size of an update, or set auto_find_batch_size."
        ) from error
