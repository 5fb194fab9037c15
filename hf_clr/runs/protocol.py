"""What the driver needs of a task. Each step takes what the steps before it returned, and changes none of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from ..trainer.auto_rule import Choices
from .card import Card
from .recipe import Recipe
from .run_trainer import RunTrainer
from .selection import Assessment


class Pretrained(NamedTuple):
    network: Any
    tokenizer: Any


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
    def network(self) -> Any: ...

    @property
    def tokenizer(self) -> Any: ...


Data = TypeVar("Data", bound=HasFingerprint)
Model = TypeVar("Model", bound=HasNetwork)


class Task(Protocol[Data, Model]):
    """A task holds only its typed settings. Building one checks them, and reads no corpus."""

    name: ClassVar[str]
    classes: ClassVar[tuple[type, ...]]  # The dataclasses whose fields a recipe may set.
    args: Any
    data_settings: Any

    def __init__(self, recipe: Recipe) -> None: ...

    @staticmethod
    def defaults(given: Mapping[str, Any]) -> dict[str, Any]:
        """Those that are the task's own, or depend on what was given. A run stores them, so they are free to change."""

    def fingerprint(self, files: Mapping[str, Any]) -> str:
        """That of the data, had these been the file flags."""

    def load_pretrained(self) -> Pretrained | None: ...

    def load_data(self) -> Data: ...

    def has_validation(self, data: Data) -> bool: ...

    def choose(self, data: Data, pretrained: Pretrained | None) -> Choices:
        """What `auto_recipe` chooses, beyond the schedule and the rate."""

    def build_model(self, data: Data, pretrained: Pretrained | None, tokenizer: Any | None) -> Model:
        """A run that resumes brings its `tokenizer`. A new one learns it, or extends the pretrained model's."""

    def build_trainer(self, data: Data, model: Model, args: Any) -> RunTrainer: ...

    def save_context(self, data: Data, model: Model, folder: Path) -> None:
        """Write whatever a checkpoint or a continuation needs from the run's folder."""

    def train(self, data: Data, model: Model, trainer: RunTrainer, checkpoint: Path | None) -> dict[str, Any]:
        """Returns the results so far."""

    def assess(self, data: Data, model: Model, is_compared: bool) -> Assessment:
        """Judge the model on validation data. If it `is_compared` with another, score it too."""

    def finish(self, data: Data, model: Model, trainer: RunTrainer, results: dict[str, Any]) -> dict[str, Any]:
        """Leave the network, which has the chosen weights, as it is to be saved. Returns any further results."""

    def test(self, data: Data, model: Model) -> Scored: ...

    def card(self, data: Data, model: Model, trainer: RunTrainer, results: dict[str, Any]) -> Card: ...
