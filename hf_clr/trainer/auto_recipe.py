"""`auto_recipe` in a script: measure the trainer, ask for a plan, and make its choices the trainer's arguments.

The command asks for its plan before it has a trainer. It passes the choices as arguments, so its trainer has
`auto_recipe` off. From there on the two are one product: `model_start.py` and `transforms/` act on the
arguments, whoever set them.
"""

from dataclasses import replace
from typing import Any

import torch

from ..auto.facts import Needs
from ..auto.plan import RecipePlan
from ..auto.table import make_plan
from ..models.kinds import generates_text, is_decoder_only
from ..models.packing import IGNORED_LABEL
from ..runtime.devices import missing_precisions
from ..runtime.sharding import is_sharded, is_sharded_otherwise, is_whole_or_sharded_by_us
from ..storage.manifest import AUTO_RECIPE_FILE
from .announcing import announce
from .arguments import CLRArgumentsMixin, OptimizerName
from .decoding_tuner import is_tunable
from .host import Host
from .loss import has_custom_loss
from .measuring import measure_facts, met
from .pair_rows import has_pairs, is_stored, sample_rows, without_padding


class AutoRecipe:
    """The plan of one trainer. Each checkpoint holds it, so that a resumed run goes on with the same."""

    state_file = AUTO_RECIPE_FILE

    def __init__(self) -> None:
        self.plan: RecipePlan | None = None
        # The values that the plan has taken the place of.
        self._displaced: dict[str, Any] = {}

    def chose(self, name: str) -> bool:
        return self.plan is not None and name in self.plan.choices

    def choose(self, trainer: Host, monolingual_lines: int) -> None:
        """Make the plan. A model that is no translator gets only a schedule and a rate, which its arguments chose."""
        self.plan = RecipePlan()
        if not _trains_a_translator(trainer):
            return
        sample = sample_rows(trainer.train_dataset)
        if not without_padding(sample, getattr(trainer.model.config, "pad_token_id", None)):
            return
        facts = measure_facts(
            trainer.model,
            trainer.processing_class,
            trainer.args,
            given=trainer.args.given_settings(),
            pairs=len(trainer.train_dataset),
            sample=sample,
            abilities=_abilities_of(trainer),
        )
        self.plan = make_plan(replace(facts, monolingual_lines=monolingual_lines))
        if self.plan.choices:
            announce(trainer, self.plan.describe())

    def applied_to(self, args: CLRArgumentsMixin) -> CLRArgumentsMixin:
        """Return a copy of the arguments with the plan's values. A checkpoint's plan undoes an earlier one."""
        values: dict[str, Any] = self.plan.values if self.plan else {}
        if "optim" in values:
            values["optim"] = OptimizerName(values["optim"])
        if "learning_rate" in values:
            values |= {"auto_find_lr": False, "on_collapse": args.on_collapse or "rewind"}
        for name in missing_precisions(args.device):  # A checkpoint may come from another device.
            values.pop(name, None)
        if values.get("tf32"):  # As the stock arguments do.
            torch.set_float32_matmul_precision("high")
        own = args.with_values(**self._displaced)
        self._displaced = {name: getattr(own, name) for name in values}
        return own.with_values(**values)

    def state_dict(self) -> dict[str, Any] | None:
        return None if self.plan is None else self.plan.to_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.plan = RecipePlan.from_dict(state)


def _trains_a_translator(trainer: Host) -> bool:
    """A decoder-only model's rows are pairs if they begin with a prompt that does not count."""
    if not has_pairs(trainer.train_dataset):
        return False
    if not is_decoder_only(trainer.model):
        return generates_text(trainer.model)
    return not has_custom_loss(trainer) and trainer.train_dataset[0]["labels"][0] == IGNORED_LABEL


def _abilities_of(trainer: Host) -> Needs:
    args = trainer.args
    has_own_optimizer = trainer.optimizer is not None or bool(trainer.optimizer_cls_and_kwargs)
    conditions = {
        Needs.TOKEN_BATCHES: not (args.token_batch_clashes() or is_sharded_otherwise(trainer)),
        Needs.BUILDS_OPTIMIZER: not has_own_optimizer and is_whole_or_sharded_by_us(trainer),
        Needs.AUTOCAST: trainer.accelerator.mixed_precision == "no" and not is_sharded(trainer),
        Needs.STOCK_LOSS: not has_custom_loss(trainer),
        Needs.STORED_ROWS: is_stored(trainer.train_dataset),
        Needs.VALIDATION_ROWS: is_tunable(trainer) and not getattr(args, "generation_config", None),
    }
    return met(conditions)
