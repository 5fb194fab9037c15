"""What the driver needs of a task.

Each step takes what the steps before it returned. Only the network is ever changed, since it is too large to copy.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..auto.plan import RecipePlan
from ..trainer.arguments import CLRTrainingArguments
from .card import Card
from .recipe import Recipe
from .run_trainer import RunTrainer
from .selection import Assessment


class Pretrained(NamedTuple):
    network: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase


@dataclass(frozen=True)
class Scored:
    """The test set's scores and, for translation, each source with its translation and its reference.

    `samples` are some of the scores on resamples of the set, which are the same ones for any model.
    """

    scores: dict[str, Any]
    rows: Sequence[tuple[str, str, str]] = ()
    samples: Mapping[str, Any] = field(default_factory=dict)


class HasFingerprint(Protocol):
    @property
    def fingerprint(self) -> str: ...


class HasNetwork(Protocol):
    @property
    def network(self) -> PreTrainedModel: ...

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase: ...


Data = TypeVar("Data", bound=HasFingerprint)
Model = TypeVar("Model", bound=HasNetwork)


class Task(Protocol[Data, Model]):
    """A task holds only its typed settings. Building one checks them, and reads no corpus."""

    name: ClassVar[str]
    classes: ClassVar[tuple[type, ...]]  # The dataclasses whose fields a recipe may set.

    @property
    def args(self) -> CLRTrainingArguments: ...

    @property
    def data_settings(self) -> object:
        """The settings that decide the data. Runs whose data settings are equal read the same data."""

    def __init__(self, recipe: Recipe) -> None: ...

    @staticmethod
    def defaults(given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the task's own defaults, which may depend on what was given. A run stores them, so they may change."""

    def load_pretrained(self) -> Pretrained | None: ...

    def load_data(self) -> Data: ...

    def has_validation(self, data: Data) -> bool: ...

    def choose(self, data: Data, pretrained: Pretrained | None, searches: bool) -> RecipePlan:
        """Return the plan of `auto_recipe`. If the run `searches` for its rate in any case, the plan has none."""

    def build_model(
        self, data: Data, pretrained: Pretrained | None, tokenizer: PreTrainedTokenizerBase | None
    ) -> Model:
        """Return the model with its rows. A pretrained network is used as it is, and may gain tokens and adapters.

        `tokenizer` is that of trained weights to be loaded later. Without one, a vocabulary is learned or grown.
        """

    def build_trainer(self, data: Data, model: Model, args: CLRTrainingArguments) -> RunTrainer: ...

    def save_context(self, data: Data, model: Model, folder: Path) -> None:
        """Write whatever a checkpoint or a continuation needs from the run's folder."""

    def train(self, data: Data, model: Model, trainer: RunTrainer, checkpoint: Path | None) -> dict[str, Any]:
        """Train the network, and return the results so far."""

    def assess(self, data: Data, model: Model, is_compared: bool) -> Assessment:
        """Judge the model on validation data. If it `is_compared` with another, score it too."""

    def finish(self, data: Data, model: Model, trainer: RunTrainer, results: dict[str, Any]) -> dict[str, Any]:
        """Leave the network, which has the chosen weights, as it is to be saved. Returns any further results."""

    def test(self, data: Data, model: Model) -> Scored: ...

    def card(self, data: Data, model: Model, trainer: RunTrainer, results: dict[str, Any]) -> Card: ...
