"""`auto_recipe` in a script: measure a trainer's rows and model, and give it what the rule chooses.

A run asks the same rule before it has a model (`Task.choose`), and gives its trainer the answers as plain arguments.
"""

import copy
import math
import sys
from collections.abc import Sized
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from .._upstream import CHECKPOINTING, replaced_arguments
from ..errors import UsageError
from ..models.kinds import generates_text, is_decoder_only
from ..models.lexical_start import initialize
from ..models.output_loss import IGNORED_LABEL
from ..models.stock_start import has_stock_dropout, is_stock_draw, scale_embeddings, set_dropout
from ..range_test.search import search_updates, seconds_per_update
from ..runtime.devices import missing_precisions
from ..runtime.sharding import is_sharded, is_sharded_otherwise
from ..storage.manifest import AUTO_RECIPE_FILE
from .arguments import OptimizerName
from .auto_rule import Choices, as_stored, choose_training, describe, from_stored
from .host import Host
from .loaders import TokenLoaders, avoid_data_parallel
from .loss import has_custom_loss
from .situation import Device, Network, Situation
from .subword_dropout import SubwordDropout

_ROWS_SAMPLED = 50_000
_OF_THE_MODEL = ("initialization", "dropout", "subword_dropout")
# Reading the loss adds about a third to a search.
_SEARCH_COST = 1.3
# The few updates that time a run would add over a fifth to a shorter one.
_SHORTEST_TIMED_RUN = 30


class AutoRecipe:
    """The choices of one trainer. Each checkpoint holds them, so that a resumed run goes on with the same."""

    state_file = AUTO_RECIPE_FILE

    def __init__(self) -> None:
        self.choices: Choices = {}
        self._displaced: dict[str, Any] | None = None
        self._rows: Dataset | None = None

    @property
    def chose_rate(self) -> bool:
        return "learning_rate" in self.choices

    def choose(self, trainer: Host) -> None:
        """Of any model but a translator, only the schedule and the rate are chosen, and the arguments did that."""
        self._displaced, self._rows = {}, _sample(trainer)
        if self._rows is None:
            return
        given, model = trainer.args.given_settings(), trainer.model
        if getattr(trainer.args, "may_skip_search", False):
            given.pop("auto_find_lr", None)
        if trainer.optimizer is not None or trainer.optimizer_cls_and_kwargs or is_sharded(trainer):
            given["optim"] = "own"
        if trainer.args.token_batch_clashes() or is_sharded_otherwise(trainer):
            given["per_device_train_batch_size"] = trainer.args.per_device_train_batch_size
        if trainer.accelerator.mixed_precision != "no" or is_sharded(trainer) or model.dtype != torch.float32:
            given["mixed_precision"] = "own"
        pairs = len(trainer.train_dataset)
        tokens = pairs * mean_length(self._rows["input_ids"], self._rows["labels"])
        choices = choose_training(Situation(pairs, tokens, Network.of(model), Device.of(trainer.args), given))
        ruled_out = {*given, *_not_ours_to_set(trainer)}
        self.choices = {name: choice for name, choice in choices.items() if name not in ruled_out}
        if self.choices:
            announce(trainer, describe(self.choices))

    def apply(self, trainer: Host, loaders: TokenLoaders) -> None:
        """The trainer gets a copy of its arguments, which are the user's. A checkpoint's choices undo earlier ones."""
        values = {name: choice.value for name, choice in self.choices.items() if name not in _OF_THE_MODEL}
        if "optim" in values:
            values["optim"] = OptimizerName(values["optim"])
        if "learning_rate" in values:
            values |= {"auto_find_lr": False, "on_collapse": trainer.args.on_collapse or "rewind"}
        for name in missing_precisions(trainer.args.device):
            values.pop(name, None)
        if values.get("tf32"):  # As the stock arguments do.
            torch.set_float32_matmul_precision("high")
        trainer.args = copy.copy(trainer.args)
        vars(trainer.args).update(self._displaced or {})
        self._displaced = {name: getattr(trainer.args, name) for name in values}
        vars(trainer.args).update(values)
        if "max_tokens" in values:
            avoid_data_parallel(trainer.args)
        rate = self.choices.get("subword_dropout")
        loaders.subword_dropout = rate and _subword_dropout(trainer, rate.value)
        self.start(trainer.model)

    def start(self, model: Any) -> None:
        """Trained weights are never drawn again."""
        if "dropout" in self.choices:
            set_dropout(model, self.choices["dropout"].value)
        if "initialization" in self.choices:
            scale_embeddings(model)
            if is_stock_draw(model):
                initialize(model, self._rows, self.choices["initialization"].value)

    def state_dict(self) -> dict[str, Any] | None:
        return None if self._displaced is None else as_stored(self.choices)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.choices = from_stored(state)


def announce(trainer: Host, text: str) -> None:
    """A script shows no library's log by default."""
    if trainer.args.process_index == 0:
        print(text, file=sys.stderr)


def announce_minutes(trainer: Host) -> None:
    if trainer.args.max_minutes or trainer.planned_updates() >= _SHORTEST_TIMED_RUN:
        announce(trainer, describe_minutes(expected_minutes(trainer), trainer.args))


def mean_length(sources: Any, targets: Any) -> float:
    """Of each pair's longer side."""
    return float(np.mean([max(len(source), len(target)) for source, target in zip(sources, targets, strict=True)]))


def expected_minutes(trainer: Any) -> float:
    """Those of `train()`, with any search. It times a few updates, and leaves no trace."""
    if (limit := trainer.args.max_minutes) and not trainer.args.max_epochs:
        return limit
    with replaced_arguments(trainer, **{"num_train_epochs": trainer.args.max_epochs} if limit else {}):
        updates = trainer.planned_updates()
    search = search_updates(trainer, updates) if trainer.args.auto_find_lr else 0
    return min((updates + _SEARCH_COST * search) * seconds_per_update(trainer) / 60, limit or math.inf)


def describe_minutes(minutes: float, args: Any) -> str:
    amount = f"{minutes / 60:,.1f} hours" if minutes >= 90 else f"{minutes:.0f} minutes"
    search = ", with any search for the learning rate" if args.auto_find_lr else ""
    brief = "at most a minute" if (args.max_minutes or math.inf) <= 1 else "under 2 minutes"
    return f"Training will take {f'about {amount}' if minutes >= 1.5 else brief}{search}. Scoring comes on top."


def _sample(trainer: Host) -> Dataset | None:
    """An even sample of the training pairs, with no padding. None if they are not tokenised pairs of a known number."""
    rows, model = trainer.train_dataset, trainer.model
    if not (isinstance(rows, Sized) and len(rows) and _columns(trainer) >= {"input_ids", "labels"}):
        return None
    if not _is_translator(trainer):
        return None
    fillers: list[Any] = [IGNORED_LABEL, getattr(model.config, "pad_token_id", None)]
    sides: dict[str, list[np.ndarray]] = {"input_ids": [], "labels": []}
    for row in map(trainer.train_dataset.__getitem__, range(0, len(rows), len(rows) // _ROWS_SAMPLED + 1)):
        pair = [ids[~np.isin(ids, fillers)] for ids in (np.asarray(row[side]) for side in sides)]
        for side, ids in zip(sides, pair if all(map(len, pair)) else (), strict=False):
            sides[side].append(ids)
    return Dataset.from_dict(sides) if sides["labels"] else None


def _is_translator(trainer: Host) -> bool:
    """A decoder-only model's rows are pairs if they begin with a prompt that does not count."""
    if not is_decoder_only(trainer.model):
        return generates_text(trainer.model)
    return not has_custom_loss(trainer) and trainer.train_dataset[0]["labels"][0] == IGNORED_LABEL


def _columns(trainer: Host) -> set[str]:
    with suppress(AttributeError, NotImplementedError, TypeError):
        return {*trainer.train_dataset[0].keys()}
    return set()


def _not_ours_to_set(trainer: Host) -> set[str]:
    names = set() if has_stock_dropout(trainer.model) else {"dropout", "consistency_weight"}
    if has_custom_loss(trainer):
        names |= {"label_smoothing_factor", "consistency_weight", "two_way_share", "joined_share"}
    if not trainer.model.supports_gradient_checkpointing:
        names.add(CHECKPOINTING)
    if not trainer.args.is_cyclical:
        names |= {"rise_fraction", "hold_fraction"}
    # Splitting a piece would shift any further column, and would go on into padding.
    first, pad = trainer.train_dataset[0], getattr(trainer.model.config, "pad_token_id", None)
    is_plain = _columns(trainer) <= {"input_ids", "attention_mask", "labels"} and pad not in first["input_ids"]
    if not (is_plain and _subword_dropout(trainer, 0.1)) or trainer.args.token_batch_clashes():
        names |= {"subword_dropout", "two_way_share", "joined_share"}
    elif _begins_with_marker(trainer.processing_class, first):
        names.add("joined_share")
    return names


def _begins_with_marker(tokenizer: Any, row: Any) -> bool:
    """A start token or a language's tag, which has no place in the middle of a row."""
    pieces = tokenizer.convert_ids_to_tokens([int(row[side][0]) for side in ("input_ids", "labels")])
    return any("<" in piece for piece in pieces)


def _subword_dropout(trainer: Host, rate: float) -> SubwordDropout | None:
    with suppress(UsageError, AttributeError):  # No tokenizer, or one of another kind.
        positions = trainer.model.config.max_position_embeddings
        return SubwordDropout(trainer.processing_class, rate, positions, trainer.args.seed)
    return None
