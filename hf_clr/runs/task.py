"""What the driver needs of a task. Each step takes what the steps before it returned, and changes none of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from .card import Card
from .selection import Assessment
from .settings import Recipe


class Pretrained(NamedTuple):
    network: Any
    tokenizer: Any


@dataclass(frozen=True)
class Scored:
    """The test set's scores and, for translation, each source with its translation and its reference."""

    scores: dict[str, Any]
    rows: Sequence[tuple[str, str, str]] = ()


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
    def defaults(given: dict[str, Any]) -> dict[str, Any]:
        """The task's defaults, which the run stores. For a new one, see `new_run_defaults`."""

    def load_pretrained(self) -> Pretrained | None: ...

    def load_data(self) -> Data: ...

    def has_validation(self, data: Data) -> bool: ...

    def build_model(self, data: Data, pretrained: Pretrained | None, tokenizer: Any | None) -> Model:
        """From scratch, a run that resumes brings its `tokenizer`, and a new one learns it."""

    def build_trainer(self, data: Data, model: Model, args: Any) -> Any: ...

    def save_context(self, data: Data, model: Model, folder: Path) -> None:
        """Write whatever a checkpoint or a continuation needs from the run's folder."""

    def train(self, data: Data, model: Model, trainer: Any, checkpoint: Path | None) -> dict[str, Any]:
        """Returns the results so far."""

    def assess(self, data: Data, model: Model, is_compared: bool) -> Assessment:
        """Judge the model on validation data. If it `is_compared` with another, score it too."""

    def finish(self, data: Data, model: Model, trainer: Any, results: dict[str, Any]) -> dict[str, Any]:
        """Leave the network, which has the chosen weights, as it is to be saved. Returns any further results."""

    def test(self, data: Data, model: Model) -> Scored: ...

    def card(self, data: Data, model: Model, trainer: Any, results: dict[str, Any]) -> Card: ...
