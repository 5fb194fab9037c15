"""From what a user gave to every value that a run uses.

A value comes from the first of these that has it: a flag or a keyword, the recipe's file, the run that is already in
the folder, the plan of `auto_recipe`, the task's defaults, and the setting's own default.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..config.declaring import Role, setting
from ..config.values import Setting, Settings, build, declarations, is_unset, resolve
from ..errors import UsageError
from ..storage.manifest import RECORD_KEY
from ..storage.ownership import output_folder
from ..trainer.averaging import DEFAULT_PATIENCE
from .folder import RunFolder
from .origin import Origin
from .tracking import sweep_trial

logger = logging.getLogger(__name__)

Values = Mapping[str, Any]

_LOG_ENTRIES = 100
# Unset, a run chooses its best model itself, which transformers' default of false would turn off.
_LEFT_UNSET = ("load_best_model_at_end",)


@dataclass
class RunSettings:
    """The kind of run, and how it starts."""

    task: str | None = setting(
        None,
        "The kind of run: translation or language_model. The commands range-test and sweep accept recipes of both "
        "kinds, and this setting tells them which kind they have been given.",
        role=Role.FREE,
    )
    overwrite_output_dir: bool = setting(
        False,
        "Start a new run in place of the one in output_dir. The old run is deleted once the new one has a checkpoint.",
        role=Role.CALL,
    )
    dry_run: bool = setting(
        False, "Print the chosen settings and the expected training time, and stop without training.", role=Role.CALL
    )


@dataclass(frozen=True)
class Recipe:
    """A run's settings, with their types.

    Attributes:
        values: Every setting that was given, and every default that bears on the results.
        given: The names of those that were the user's choice.
        unchosen: What `auto_recipe` lays its choices over, in a new run. None where it has nothing to choose.
        given_before: The names of those that were the user's choice in the runs that this one continues.
    """

    task: str
    declared: Mapping[str, Setting]
    values: Values
    given: frozenset[str]
    unchosen: Values | None = None
    given_before: frozenset[str] = frozenset()

    @property
    def awaits_plan(self) -> bool:
        """Whether `auto_recipe` is to complete it, once the corpus is known."""
        return self.unchosen is not None

    @property
    def folder(self) -> RunFolder:
        return RunFolder(output_folder(self.values["output_dir"]))

    @property
    def overwrites(self) -> bool:
        return self.values.get("overwrite_output_dir", False)

    @property
    def stored(self) -> dict[str, Any]:
        """What `recipe.yaml` holds."""
        return {name: self.values[name] for name in sorted(self.values) if self.declared[name].rules.role != Role.CALL}

    @property
    def has_given_budget(self) -> bool:
        return any(self.declared[name].rules.role == Role.BUDGET for name in self.given)

    def settings(self, kind: type[Settings], **fallbacks: Any) -> Settings:
        """Build one of the task's dataclasses, which checks itself. `fallbacks` stand for what is unset."""
        return build(kind, {**fallbacks, **self.values})

    def with_defaults(self, defaults: Values) -> "Recipe":
        """Return the recipe with these defaults in the place of its own and its folder's. What was given stays."""
        named = {name: self.values[name] for name in self.given}
        typed = {name: self.declared[name].typed(value) for name, value in defaults.items()}
        typed |= {f"{kind}_strategy": "steps" for kind in ("save", "eval") if f"{kind}_steps" in typed}
        return replace(self, values=_layered(named, _layered(typed, self.unchosen or {}, self.declared), self.declared))

    def changes(self, *roles: Role) -> list[str]:
        """Say how the settings of these roles differ from those of the run that is in the folder."""
        stored = self.folder.settings()
        changes = []
        for name, declared in sorted(self.declared.items()):
            before, now = (side.get(name, declared.default) for side in (stored, self.values))
            if declared.rules.role in roles and before != now:
                changes.append(f"{name} was {before} and is now {now}")
        return changes


def make_recipe(
    task: str, classes: tuple[type, ...], defaults: Callable[[Values], Values], given: Values, file: Values
) -> Recipe:
    """Lay what was `given` over a recipe's `file`, and both over the defaults.

    The defaults are the task's, or for a continuation its origin's values. A recipe that a run stored has them all.
    """
    declared = declarations(*classes)
    record = file.get(RECORD_KEY)
    # To transformers, -1 stands for unset.
    given, file = (
        {**each, "max_steps": None} if str(each.get("max_steps")) == "-1" else each for each in (given, file)
    )
    named = _named_values(classes, given, file)
    chosen = named.keys() if record is None else named.keys() & {*record.get("given", ()), *given}
    if origin := Origin.of(named):
        beneath = origin.inherited(named, task, declared)
    else:
        beneath = {**_common_defaults(named), **defaults(named)}
    values = _completed(_layered(named, beneath if record is None else {}, declared), declared)
    # Fine-tuning has no regulariser that depends on the budget.
    continues_fine_tuning = origin and "model_name_or_path" in values
    awaits_plan = values["auto_recipe"] and record is None and not continues_fine_tuning
    given_before = origin.given if origin else frozenset()
    fresh = Recipe(task, declared, values, frozenset(chosen), values if awaits_plan else None, given_before)
    if fresh.overwrites or not fresh.folder.is_run:
        return fresh
    resumed = _with_stored_defaults(fresh, named)
    # Before its first checkpoint a run has nothing to lose, and other settings simply replace it.
    is_same = not resumed.changes(Role.IDENTITY, Role.FIXED, Role.BUDGET)
    return resumed if is_same or fresh.folder.is_occupied else fresh


def _named_values(classes: tuple[type, ...], given: Values, file: Values) -> dict[str, Any]:
    """Type the values that the user and the file name. A given budget replaces the file's, of whatever kind."""
    declared = declarations(*classes)
    record = file.get(RECORD_KEY)
    if record is None:
        replaced = {name for name in _replaced_by(given, declared) if declared[name].rules.role == Role.BUDGET}
    elif isinstance(record, dict):  # It may hold the default of an argument that transformers has since dropped.
        replaced = {RECORD_KEY, *_replaced_by(given, declared), *(file.keys() - {*declared, *record.get("given", ())})}
    else:
        raise UsageError(f"The recipe's {RECORD_KEY} is damaged: it should hold a run's record.")
    values = resolve({**{name: file[name] for name in file if name not in replaced}, **given}, *classes)
    folder = output_folder(values.get("output_dir"))
    if {"max_minutes", "num_train_epochs"} <= values.keys():  # The arguments cannot tell a given 3 from their default.
        raise UsageError("max_minutes sets the run's length: leave out num_train_epochs.")
    if trial := sweep_trial():
        values = {"report_to": "wandb", **values, "output_dir": str(folder / trial)}
    if str(values.get("resume_from_checkpoint")).lower() in ("true", "false"):
        del values["resume_from_checkpoint"]  # A run always resumes.
    for kind in ("save", "eval"):
        if f"{kind}_steps" in values and (strategy := values.get(f"{kind}_strategy", "steps")) != "steps":
            logger.warning("%s_steps is not used, since %s_strategy is %s. Set it to steps.", kind, kind, strategy)
    if values.get("hub_strategy", "end") != "end":
        logger.warning("hub_strategy is not used: a run uploads its model once, when it has finished.")
    return values


def _common_defaults(values: Values) -> dict[str, Any]:
    """Return the defaults that every task has, where they differ from those of transformers."""
    defaults: dict[str, Any] = {"lr_scheduler_type": "triangular", "logging_steps": 1 / _LOG_ENTRIES}
    defaults["auto_find_lr"] = "learning_rate" not in values
    defaults["on_collapse"] = "rewind" if values.get("auto_find_lr", defaults["auto_find_lr"]) else "warn"
    if values.get("weight_averaging") == "nt_asgd":
        defaults |= {"lr_scheduler_type": "constant_with_warmup", "averaging_patience": DEFAULT_PATIENCE}
    if values.get("load_best_model_at_end") and (steps := values.get("save_steps") or values.get("eval_steps")):
        defaults |= {"save_steps": steps, "eval_steps": steps}  # Each checkpoint then needs its evaluation.
    if values.get("load_best_model_at_end") or values.get("early_stopping_patience"):
        defaults["metric_for_best_model"] = "nll"
    for kind in ("save", "eval"):
        defaults[f"{kind}_strategy"] = "steps" if f"{kind}_steps" in {*values, *defaults} else "epoch"
    return defaults


def _replaced_by(values: Values, declared: Mapping[str, Setting]) -> set[str]:
    named = (declared[name] for name, value in values.items() if name in declared and not is_unset(value))
    return {other for each in named for other in each.rules.replaces if other in declared}


def _layered(top: Values, beneath: Values, declared: Mapping[str, Setting]) -> dict[str, Any]:
    replaced = _replaced_by(top, declared)
    return {**{name: value for name, value in beneath.items() if name not in replaced}, **top}


def _completed(values: Values, declared: Mapping[str, Setting]) -> dict[str, Any]:
    """Add the declared defaults that bear on the results, so that no later release has to remember them."""
    unused = {*_replaced_by(values, declared), *_LEFT_UNSET}
    defaults = {
        name: each.default
        for name, each in declared.items()
        if each.rules.role.affects_results and isinstance(each.default, int | float | str) and name not in unused
    }
    defaults.pop("max_steps", None)  # Its default of -1 stands for unset.
    return {**defaults, **values}


def _with_stored_defaults(fresh: Recipe, named: Values) -> Recipe:
    """The run in the folder keeps each default that it began with, whatever today's is."""
    stored = fresh.folder.settings()
    given_then = fresh.folder.record()["given"]
    values = dict(fresh.values)
    spoken_for = {*named, *given_then, *_replaced_by(named, fresh.declared)}
    for name, declared in fresh.declared.items():
        if declared.rules.role.affects_results and name not in spoken_for:
            values.pop(name, None)
            if name in stored:
                values[name] = stored[name]
    if "save_total_limit" not in named:  # Today's default would delete checkpoints that the run has been keeping.
        values.pop("save_total_limit", None)
        values |= {name: stored[name] for name in stored.keys() & {"save_total_limit"}}
    return replace(fresh, values=_completed(values, fresh.declared))
