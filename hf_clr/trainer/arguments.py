"""The stock training arguments, with schedules, token batches, the range test and averaging added."""

import copy
import json
import os
import sys
import warnings
from dataclasses import dataclass, fields
from enum import Enum
from typing import TYPE_CHECKING, Any, Self

from transformers import SchedulerType, Seq2SeqTrainingArguments, TrainingArguments
from transformers.training_args import OptimizerNames

from ..config.declaring import COUNT, COUNT_OR_ZERO, NOT_NEGATIVE, POSITIVE, SHARE, Range, Role, check_settings, setting
from ..config.given import names_given
from ..errors import UsageError, unknown_name
from ..optim.cycle import SHAPES, CycleSettings, resolve_base
from ..optim.table import OPTIMIZERS
from .argument_checks import check_combinations
from .averaging import DEFAULT_PATIENCE

_SCHEDULES = [*SHAPES, *(stock.value for stock in SchedulerType)]
_OPTIMIZERS = [*OPTIMIZERS, *(stock.value for stock in OptimizerNames)]
# Trainer reads `.value` from these arguments, and a hyperparameter search casts new values to their type.
ScheduleName = Enum("ScheduleName", {name.upper(): name for name in _SCHEDULES}, type=str)  # type: ignore[misc]
OptimizerName = Enum("OptimizerName", {name.upper(): name for name in _OPTIMIZERS}, type=str)  # type: ignore[misc]

_CYCLE_SETTINGS = [field.name for field in fields(CycleSettings) if field.name != "shape"]
_SCHEDULE_SETTINGS = ["base_lr", *_CYCLE_SETTINGS]
_UNSET = {"max_steps": -1, "learning_rate": None}
_LOWER_IS_BETTER = ("nll", "perplexity")
_LOCAL_PATHS = (
    "monolingual_file",
    "output_dir",
    "logging_dir",
    "run_name",
    "resume_from_checkpoint",
    "generation_config",
    "deepspeed",
)


@dataclass
class CLRArgumentsMixin:
    """Add hf_clr's arguments to any subclass of `TrainingArguments`. Put it first among the bases of a dataclass.

    The fields that it adds are listed on the Settings page, under Training. The arguments class that you combine it
    with keeps its own fields and defaults.

    Example:
        ```python
        @dataclass
        class Config(CLRArgumentsMixin, SFTConfig): ...

        args = Config("out", auto_recipe=True)
        ```
    """

    auto_recipe: bool = setting(
        False,
        "Choose every training setting that you have not given, including the learning rate. In `hf-clr train` it "
        "is on by default, but off if you give a learning rate or turn off auto_find_lr. With optim set to muon, it "
        "stays on even then.",
        in_search=False,
    )
    lr_scheduler_type: str = setting(
        "linear",
        "The learning-rate schedule. The cyclical ones are triangular, sine and full_cosine. Any schedule of "
        "transformers works too.",
        _SCHEDULES,
    )
    optim: str = setting(TrainingArguments.optim, "The optimizer: muon, or any optimizer of transformers.", _OPTIMIZERS)
    learning_rate: float | None = setting(
        None,
        "The peak learning rate. If you do not give it and auto_find_lr is on, a search finds it. If auto_find_lr is "
        "off, the stock Trainer's default is used.",
        NOT_NEGATIVE,
        replaces=("auto_find_lr", "base_lr"),
    )
    base_lr: float | None = setting(
        None, "The lowest learning rate of a cycle. By default it is a hundredth of the peak.", NOT_NEGATIVE
    )
    step_size: float | None = setting(
        None, "The length of half a cycle, in updates.", POSITIVE, replaces=("step_size_epochs", "num_cycles")
    )
    step_size_epochs: float | None = setting(
        None, "The length of half a cycle, in epochs.", POSITIVE, replaces=("step_size", "num_cycles")
    )
    num_cycles: int | None = setting(
        None,
        "The number of whole cycles to fit into the run. If you give neither this nor a step size, the run is one "
        "cycle.",
        COUNT,
        replaces=("step_size", "step_size_epochs"),
    )
    rise_fraction: float | None = setting(
        None, "The share of each cycle in which the learning rate rises. The default is 0.5.", Range(above=0, below=1)
    )
    hold_fraction: float | None = setting(
        None,
        "The share of each cycle in which the learning rate stays at its peak. The rise and the fall are shortened to "
        "make room. The default is 0.",
        SHARE,
    )
    shrink: float | None = setting(
        None,
        "After each cycle, multiply the peak learning rate by this number. The default is 1, which keeps the same "
        "peak.",
        Range(above=0, at_most=1),
    )
    shrink_base: bool | None = setting(None, "Apply shrink to base_lr as well as to the peak. It is off by default.")
    warmup_epochs: float | None = setting(
        None,
        "The length of the warm-up in epochs, for the schedules that have one. Give it in place of warmup_steps.",
        NOT_NEGATIVE,
        in_search=False,
    )
    max_tokens: int | None = setting(
        None,
        "The batch size on each device, in tokens, in place of per_device_train_batch_size. A batch counts as its "
        "number of rows times the length of its longest source or target, so padding is included.",
        COUNT,
        replaces=("per_device_train_batch_size",),
    )
    auto_find_lr: bool = setting(
        False,
        "Before training, run a learning-rate search (a range test), and train with the peak and the base that it "
        "finds. If the run is too short to be worth a search, the peak is estimated instead. In `hf-clr train` it is "
        "on unless you give a learning rate.",
        replaces=("learning_rate", "base_lr"),
        in_search=False,
    )
    early_stopping_patience: int | None = setting(
        None,
        "Stop training when the validation metric has not improved for this many cycles. It is judged at each trough, "
        "where the learning rate is lowest. With a schedule that is not cyclical, this counts evaluations.",
        COUNT,
        in_search=False,
    )
    fast_path: bool = setting(
        True,
        "Save time and memory by skipping the padding in a stock Marian model, and by computing the loss in chunks in "
        "any model that allows it. Set it to false to use the model's own forward pass.",
    )
    # The stock filter hides divergence, and makes every step wait for the device.
    logging_nan_inf_filter: bool = setting(
        False,
        "If the loss is NaN or infinite, log the recent mean in its place and go on training. It is off here, unlike "
        "in the stock Trainer, because it hides divergence.",
        role=Role.FREE,
    )
    weight_averaging: str = setting(
        "none",
        "Whether to average the weights: none or nt_asgd. With nt_asgd, averaging begins once the validation loss "
        "stalls. From then on, the weights after every update are included in the average.",
        ("none", "nt_asgd"),
        in_search=False,
    )
    averaging_patience: int | None = setting(
        None,
        "With nt_asgd, this many of the latest validation losses are set aside. Averaging begins when a new loss is "
        "worse than the best of the earlier ones. The default is 5.",
        COUNT_OR_ZERO,
    )
    max_minutes: float | None = setting(
        None,
        "Train for this many minutes, in place of a number of updates or epochs. The time includes any learning-rate "
        "search, but not reading the corpus or scoring the model.",
        POSITIVE,
        role=Role.BUDGET,
        replaces=("num_train_epochs", "max_steps", "step_size", "step_size_epochs"),
        in_search=False,
    )
    max_epochs: float | None = setting(
        None,
        "With max_minutes, end the run after this many epochs, even if there is time left.",
        POSITIVE,
        role=Role.BUDGET,
        in_search=False,
    )
    consistency_weight: float = setting(
        0.0,
        "The weight of R-Drop. Each batch goes through the model twice, with different dropout, and the divergence "
        "between the two predictions is multiplied by this weight and added to the loss. 0 turns it off.",
        NOT_NEGATIVE,
    )
    sampled_softmax: int = setting(
        0,
        "In training, compute the logits of only the batch's own target tokens and a sample of about this many other "
        "tokens. That is faster for a small Marian model with a large vocabulary. Evaluation still uses the whole "
        "vocabulary. 0 turns it off.",
        COUNT_OR_ZERO,
    )
    two_way_share: float = setting(
        0.0,
        "The share of the run, at its start, in which the model also learns the reverse direction. In that part, "
        "every other update translates from the target to the source.",
        SHARE,
        in_search=False,
    )
    monolingual_file: list[str] | None = setting(
        None,
        "Plain text in the target language, with one sentence on each line, for back-translation. The run makes a "
        "source for each line by translating it phrase by phrase, with phrases that it finds in the real pairs. It "
        "trains on these new pairs beside the real ones.",
        role=Role.FREE,
        path="data",
        replaces=("two_way_share",),
    )
    monolingual_share: float = setting(
        0.5, "With monolingual_file, the share of the batches that are back-translated text.", Range(above=0, below=1)
    )
    swapped_share: float = setting(
        0.0,
        "The share of training pairs in which two phrases, with their translations, are swapped for phrases of other "
        "pairs. The model then keeps meeting new sentences, even in a small corpus. The tokenised pairs must have no "
        "source prefix, language tag or padding.",
        SHARE,
    )
    joined_share: float = setting(
        0.0,
        "The share of batches in which pairs are joined two by two into longer ones, so that the model does not learn "
        "to cut long translations short. The tokenised pairs must have no source prefix, language tag or padding.",
        SHARE,
    )
    subword_dropout: float = setting(
        0.0,
        "The probability that a subword token of a training pair is split into two smaller ones. The model then meets "
        "each word in several forms, which delays overfitting.",
        SHARE,
    )
    stand_in_share: float = setting(
        0.0,
        "The share of training pairs that are altered to teach the model to copy stand-ins. A stand-in is a name or "
        "a number that replaces a placeholder, a web address or a glossary term while a line is translated. In an "
        "altered pair, a word and its translation are both replaced by the same number.",
        SHARE,
    )
    dropout: float | None = setting(
        None,
        "The model's dropout probability. By default auto_recipe chooses it. Without that, the model keeps its own, "
        "which is 0.1 for a model trained from scratch.",
        SHARE,
    )
    initialization: str = setting(
        "stock",
        "How the weights of a new Marian or BART model start. With stock, they are as transformers makes them. With "
        "scaled, they are scaled to suit each layer's width. With lexical, they are scaled, and each token's "
        "embedding also starts close to those of its likely translations, which are estimated from the training pairs.",
        ("stock", "scaled", "lexical"),
        role=Role.FIXED,
    )
    position_channel: bool = setting(
        False,
        "In a new Marian model, reserve twelve dimensions for the position of each token, and initialise each "
        "self-attention head so that it attends to a neighbouring token. The model then knows the order of the words "
        "from its first update.",
        role=Role.FIXED,
    )
    next_word_attention: bool = setting(
        False,
        "In a new Marian model, initialise cross-attention so that it attends to the source word that is likely to be "
        "translated next. The model learns sooner, but ends worse in a run of over about 800 updates. It needs "
        "position_channel and the lexical initialization.",
        role=Role.FIXED,
    )
    new_token_ids: list[int] | None = setting(
        None,
        "The ids of tokens that you have added to a pretrained model. Their embeddings get a learning rate of their "
        "own, which is scaled to the magnitude of the model's existing embeddings.",
        COUNT_OR_ZERO,
    )
    tune_decoding: bool = setting(
        False,
        "After training, use the validation data to choose the length penalty, and whether to ban repeated n-grams.",
        in_search=False,
    )
    on_collapse: str | None = setting(
        None,
        "What to do when the model diverges, or collapses so that it ignores its source: rewind, stop or warn. A "
        "rewind goes back to an earlier state and lowers the learning rate. If hf_clr chose the learning rate, the "
        "default is rewind, or stop in a run that cannot rewind. Otherwise it is warn.",
        ("rewind", "stop", "warn"),
        in_search=False,
    )

    # The settings whose values follow from auto_recipe, and so were not given.
    _implied = frozenset[str]()
    # True only in the copy that an upload works from, whose pickle must name no local path.
    is_for_upload = False

    if TYPE_CHECKING:  # The other base has the stock fields.

        def __getattr__(self, name: str) -> Any: ...

    def __new__(cls, *_: Any, **named: Any) -> Self:
        """A keyword or a flag counts as given even at its default."""
        self = super().__new__(cls)
        vars(self)["named_by_user"] = names_given(named, caller=sys._getframe(1))
        self.named_by_user.difference_update(name for name, unset in _UNSET.items() if named.get(name) == unset)
        return self

    def __post_init__(self) -> None:
        self.weight_averaging = self.weight_averaging or "none"
        if self.auto_recipe:
            self._choose_schedule()
        check_settings(self)
        schedule = self.lr_scheduler_type
        optim = self.optim
        if self.auto_find_lr and self.learning_rate is not None:
            raise UsageError("auto_find_lr searches for learning_rate: give one or the other.")
        if self.learning_rate is None and not self.auto_find_lr:
            self.learning_rate = self.stock_learning_rate
        if self.early_stopping_patience and self.metric_for_best_model is None:
            self.metric_for_best_model = "loss"
        if self.greater_is_better is None and (self.metric_for_best_model or "").endswith(_LOWER_IS_BETTER):
            self.greater_is_better = False
        # Our trainers always save on SIGTERM, and at a point that resumes exactly.
        self.enable_jit_checkpoint = False
        default_loading = self.accelerator_config is None

        self.lr_scheduler_type = "constant" if schedule in SHAPES else schedule
        self.optim = "adamw_torch" if optim in OPTIMIZERS else optim
        super().__post_init__()  # type: ignore[misc]
        self.lr_scheduler_type = ScheduleName(schedule)  # type: ignore[assignment]
        if optim in OPTIMIZERS:
            self.optim = OptimizerName(optim)  # type: ignore[assignment]
            OPTIMIZERS[optim].read_settings(self.optim_args)

        if default_loading and self.device.type == "cuda" and self.dataloader_pin_memory:
            self.accelerator_config.non_blocking = True
        self._settle_schedule()
        if self.warmup_epochs is not None:
            self.warmup_epochs = float(self.warmup_epochs)
        if isinstance(self.monolingual_file, str | os.PathLike):
            self.monolingual_file = [self.monolingual_file]
        if self.monolingual_file:
            self.monolingual_file = [os.fspath(path) for path in self.monolingual_file]
        check_combinations(self)

    def __getstate__(self) -> dict[str, Any]:
        """Trainer pickles its arguments beside each model that it saves or uploads."""
        hidden = ("hub_token", *(_LOCAL_PATHS if self.is_for_upload else ()))
        return {name: None if name in hidden else value for name, value in vars(self).items()}

    def __copy__(self) -> Self:
        """A copy in memory keeps the token."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    @property
    def stock_learning_rate(self) -> float:
        """The other base's default, such as TRL's 2e-5."""
        return getattr(super(), "learning_rate", None) or TrainingArguments.learning_rate

    @property
    def stock_epochs(self) -> float | None:
        """The other base's default for `num_train_epochs`."""
        return getattr(super(), "num_train_epochs", None)

    @property
    def has_given_rate(self) -> bool:
        return "learning_rate" in self.named_by_user

    @property
    def schedule_name(self) -> str:
        return ScheduleName(self.lr_scheduler_type).value

    @property
    def optimizer_name(self) -> str:
        return OptimizerName(self.optim).value

    @property
    def is_cyclical(self) -> bool:
        return self.lr_scheduler_type in SHAPES

    @property
    def trigger_patience(self) -> int:
        return DEFAULT_PATIENCE if self.averaging_patience is None else self.averaging_patience

    def with_values(self, **values: Any) -> Self:
        """Return a copy with these values, which are neither checked nor counted as given."""
        twin = copy.copy(self)
        for name, value in values.items():
            setattr(twin, name, value)
        return twin

    def given_settings(self) -> dict[str, Any]:
        """Return the settings with plain values that the user named or changed."""
        given = {}
        for declared in fields(self):
            value = getattr(self, declared.name, None)
            is_users = declared.name in self.named_by_user or _is_changed(value, declared.default)
            if is_users and declared.name not in self._implied and isinstance(value, int | float | str | dict):
                given[declared.name] = getattr(value, "value", value)
        return given

    def _choose_schedule(self) -> None:
        """Choose what `auto_recipe` gives any model: a search, and a cycle unless a setting needs another schedule."""
        given = self.given_settings()
        self._implied = frozenset({"auto_find_lr", "lr_scheduler_type"} - given.keys())
        if "auto_find_lr" not in given:
            self.auto_find_lr = self.learning_rate is None
        if "lr_scheduler_type" not in given and not (self.warmup_steps or self.warmup_epochs):
            self.lr_scheduler_type = "constant_with_warmup" if self.weight_averaging == "nt_asgd" else "triangular"

    def token_batch_clashes(self) -> list[str]:
        """The settings that rule out `max_tokens`."""
        loading = self.accelerator_config
        clashes = {
            "train_sampling_strategy": self.train_sampling_strategy not in ("random", "group_by_length"),
            "dataloader_drop_last": self.dataloader_drop_last,
            "split_batches": loading.split_batches,
            "dispatch_batches": loading.dispatch_batches,
            "eval_do_concat_batches": not self.eval_do_concat_batches,
            "eval_use_gather_object": self.eval_use_gather_object,
        }
        return [name for name, clashes in clashes.items() if clashes]

    def cycle_settings(self) -> CycleSettings:
        given = {name: getattr(self, name) for name in _CYCLE_SETTINGS if getattr(self, name) is not None}
        return CycleSettings(self.schedule_name, **given)

    def _settle_schedule(self) -> None:
        if not self.is_cyclical:
            if unused := [name for name in _SCHEDULE_SETTINGS if getattr(self, name) is not None]:
                message = f"{self.schedule_name} is not cyclical, so it does not use {', '.join(unused)}."
                warnings.warn(message, stacklevel=4)
            return
        nested = self.lr_scheduler_kwargs or {}
        for name, value in (json.loads(nested) if isinstance(nested, str) else nested).items():
            if name not in _SCHEDULE_SETTINGS:
                raise unknown_name("key in lr_scheduler_kwargs", name, _SCHEDULE_SETTINGS)
            if getattr(self, name) not in (None, value):
                raise UsageError(f"{name} is {getattr(self, name)}, but {value} in lr_scheduler_kwargs.")
            setattr(self, name, value)
        self.cycle_settings().check_warmup(self.warmup_steps)
        if self.learning_rate is not None:
            resolve_base(self.base_lr, self.learning_rate)
        # A hyperparameter search casts each new value to the type of the old one, and would make 4.5 a 4.
        for name in ("base_lr", "step_size", "step_size_epochs", "shrink"):
            if getattr(self, name) is not None:
                setattr(self, name, float(getattr(self, name)))


def _is_changed(value: Any, default: Any) -> bool:
    """The stock arguments turn some unset flags to false."""
    return value != default and not (value is False and default is None)


@dataclass
class CLRTrainingArguments(CLRArgumentsMixin, TrainingArguments):
    """`TrainingArguments` for `CLRTrainer`, with the fields of `CLRArgumentsMixin`."""


@dataclass
class CLRSeq2SeqTrainingArguments(CLRTrainingArguments, Seq2SeqTrainingArguments):
    """`Seq2SeqTrainingArguments` for `CLRSeq2SeqTrainer`, with the fields of `CLRArgumentsMixin`."""
