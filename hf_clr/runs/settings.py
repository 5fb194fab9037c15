"""A run's settings: those that every task has, their ranges and defaults, and the recipe that they settle into."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any, TypeVar

from .. import recipes
from ..errors import UsageError
from ..ownership import output_folder
from ..settings import BEAMS, COUNT, COUNT_OR_ZERO, NOT_NEGATIVE, SHARE, Range, setting
from .folder import FIRST_READING, RunFolder
from .identity import budget, differences, identity
from .origin import Origin
from .tracking import sweep_trial

logger = logging.getLogger(__name__)

Settings = TypeVar("Settings")

_LOG_ENTRIES = 100
_MUON_FROM_SCRATCH = {"optim": "muon", "initialization": "lexical", "max_tokens": 2048, "rise_fraction": 0.1}
_MUON_FROM_SCRATCH |= {"weight_decay": 0.2, "label_smoothing_factor": 0.1, "adam_beta2": 0.98, "dropout": 0.0}
# In so few passes over a corpus there is little to overfit, and dropout only slows the learning.
_BRIEF_EPOCHS = 2.5
_SEED = Range(at_least=0, at_most=2**31 - 1, whole=True)
_ROWS = Range(at_least=1, at_most=10**7, whole=True)
_INTERVAL = Range(at_least=0, at_most=10**12)
# The numbers of transformers' own training arguments. One that is at its default, as `max_steps` at -1, is unset.
STOCK_RANGES = {
    "adam_beta1": SHARE,
    "adam_beta2": SHARE,
    "adam_epsilon": SHARE,
    "data_seed": _SEED,
    "dataloader_num_workers": Range(at_least=0, at_most=1024, whole=True),
    "dataloader_prefetch_factor": Range(at_least=1, at_most=10_000, whole=True),
    "ddp_bucket_cap_mb": COUNT,
    "ddp_timeout": Range(at_least=1, at_most=10**9, whole=True),
    "eval_accumulation_steps": COUNT,
    "eval_delay": NOT_NEGATIVE,
    "eval_steps": _INTERVAL,
    "generation_max_length": Range(at_least=2, at_most=100_000, whole=True),
    "generation_num_beams": BEAMS,
    "gradient_accumulation_steps": _ROWS,
    "label_smoothing_factor": SHARE,
    "learning_rate": NOT_NEGATIVE,
    "local_rank": COUNT_OR_ZERO,
    "logging_steps": _INTERVAL,
    "max_grad_norm": Range(at_least=0, at_most=math.inf),
    "max_steps": Range(at_least=1, at_most=10**12, whole=True),
    "neftune_noise_alpha": NOT_NEGATIVE,
    "num_train_epochs": Range(above=0, at_most=10**6),
    "per_device_eval_batch_size": _ROWS,
    "per_device_train_batch_size": _ROWS,
    "save_steps": _INTERVAL,
    "save_total_limit": COUNT_OR_ZERO,
    "seed": _SEED,
    "torch_empty_cache_steps": COUNT,
    "warmup_steps": _INTERVAL,
    "weight_decay": NOT_NEGATIVE,
}


@dataclass
class RunSettings:
    """What a run adds to the training arguments."""

    task: str | None = setting(None, "translation or language_model. range-test needs it to tell the two apart.")
    overwrite_output_dir: bool = setting(False, "Start afresh, deleting the run that output_dir holds.")


@dataclass(frozen=True)
class Recipe:
    """A run's settings, with their types and their defaults. It is what `recipe.yaml` stores.

    Attributes:
        values: Every setting that was given, and the command's own defaults.
        new_defaults: The names of those that `new_run_defaults` chose when the run was new.
    """

    task: str
    classes: tuple[type, ...]
    values: Mapping[str, Any]
    new_defaults: tuple[str, ...]
    overwrites: bool

    @property
    def folder(self) -> RunFolder:
        return RunFolder(output_folder(self.values["output_dir"]))

    @property
    def resumes_first_reading(self) -> bool:
        """Whether this goes on with a run from release 0.1, which must get its corpus as it did then."""
        folder = self.folder
        return not self.overwrites and folder.is_run and folder.is_occupied and folder.reading == FIRST_READING

    def settings(self, kind: type[Settings], **fallbacks: Any) -> Settings:
        """One of the task's dataclasses, which checks itself. `fallbacks` stand for what the recipe does not name."""
        return kind(**recipes.pick({**fallbacks, **self.values}, kind))

    def changes(self, part: Callable[[Mapping[str, Any]], dict[str, Any]]) -> list[str]:
        """How its `identity` or its `budget` differs from that of the run in its folder."""
        defaults = {name: value for name, value in recipes.defaults(self.classes).items() if value is not MISSING}
        return differences(part(self.folder.settings()), part(self.values), defaults)


def new_run_defaults(task: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that came after release 0.1, which apply to new runs only.

    A stored run keeps those that it began with, as does its recipe when that is run again. So a default changes here,
    and never in a dataclass or in a task's `defaults`, which are the meaning of what a stored run does not name.
    """
    is_searched = "learning_rate" not in given and given.get("auto_find_lr", True)
    optim = given.get("optim", "muon" if is_searched else None)
    if task != recipes.TRANSLATION or "model_name_or_path" in given:
        return {}
    if optim != "muon":  # From the stock draw, a short run's encoder may never start.
        return {"initialization": "lexical"} if is_searched and optim.startswith("adamw") else {}
    has_rise = _with_common_defaults(dict(given))["lr_scheduler_type"] in ("triangular", "sine")
    has_rise &= "rise_fraction" not in str(given.get("lr_scheduler_kwargs"))
    unused = {"rise_fraction": not has_rise, "max_tokens": "per_device_train_batch_size" in given}
    is_brief = given.get("num_train_epochs", math.inf) <= _BRIEF_EPOCHS and "max_steps" not in given
    unused["dropout"] = not is_brief or "dropout" in given.get("config_overrides", "") or "consistency_weight" in given
    return {name: value for name, value in _MUON_FROM_SCRATCH.items() if not unused.get(name)}


def settle(
    task: str, classes: tuple[type, ...], given: Mapping[str, Any], defaults: Callable[[dict[str, Any]], dict[str, Any]]
) -> Recipe:
    """Type what a user gave, and fill in the defaults. `defaults` gives the task's own."""
    values = recipes.resolve(given, *classes)
    output_folder(values.get("output_dir"))
    if origin := Origin.of(values):
        inherited = origin.inherited(values, task)
        given = given if recipes.RECORD_KEY in given else inherited | dict(given)  # A stored recipe is whole.
        values = recipes.resolve(given, *classes)
        origin.require_same_model(values, recipes.defaults(classes))
    if {"max_minutes", "num_train_epochs"} <= values.keys():  # The arguments cannot tell a given 3 from their default.
        raise UsageError("max_minutes sets the run's length: leave out num_train_epochs.")
    if trial := sweep_trial():
        values = {"report_to": "wandb", **values, "output_dir": str(Path(values["output_dir"], trial))}
    overwrites = values.pop("overwrite_output_dir", False)
    if str(values.get("resume_from_checkpoint")).lower() in ("true", "false"):
        del values["resume_from_checkpoint"]  # A run always resumes.
    for kind in ("save", "eval"):
        if f"{kind}_steps" in values and (strategy := values.get(f"{kind}_strategy", "steps")) != "steps":
            logger.warning("%s_steps is not used, since %s_strategy is %s. Set it to steps.", kind, kind, strategy)

    if values.get("hub_strategy", "end") != "end":
        logger.warning("hub_strategy is not used: a run uploads its model once, when it has finished.")

    def with_defaults(new: dict[str, Any]) -> Recipe:
        filled = _with_common_defaults(defaults(values) | new | values)
        return Recipe(task, classes, filled, tuple(sorted(new.keys() - values.keys())), overwrites)

    today = {} if recipes.RECORD_KEY in given else new_run_defaults(task, values)
    recipe = with_defaults(today)
    if overwrites or not (folder := recipe.folder).is_run:
        return recipe
    pinned = folder.record().get("defaults", ())
    stored = folder.settings().items()
    resumed = with_defaults({name: value for name, value in stored if name in pinned or (name, value) in today.items()})
    return resumed if folder.is_occupied or not (resumed.changes(identity) or resumed.changes(budget)) else recipe


def _with_common_defaults(values: dict[str, Any]) -> dict[str, Any]:
    if values.get("load_best_model_at_end") and (steps := values.get("save_steps") or values.get("eval_steps")):
        values = {"save_steps": steps, "eval_steps": steps} | values  # Each checkpoint then needs its evaluation.
    defaults: dict[str, Any] = {
        "lr_scheduler_type": "constant_with_warmup" if values.get("weight_averaging") == "nt_asgd" else "triangular",
        "auto_find_lr": "learning_rate" not in values,
        "logging_steps": 1 / _LOG_ENTRIES,
        "eval_strategy": "steps" if "eval_steps" in values else "epoch",
        "save_strategy": "steps" if "save_steps" in values else "epoch",
    }
    if values.get("load_best_model_at_end") or values.get("early_stopping_patience"):
        defaults["metric_for_best_model"] = "nll"
    return defaults | values
