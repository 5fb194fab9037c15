"""Where a run's model comes from. `from_scratch.py` and `fine_tuning.py` are the two answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainerCallback

from ...auto.plan import RecipePlan
from ...corpora.mix import Mix
from ...models.rounding import Rows
from ...runs.protocol import Pretrained


@dataclass(frozen=True)
class StartingModel:
    """A model that is ready to train.

    Attributes:
        network: The plain model, which is what the run saves.
        trainable: What the trainer is given: the network, inside its adapters if it has any.
        tokenizer: Its tokenizer.
        has_own_vocabulary: Whether this run or its origin learned the vocabulary.
        new_tokens: The ids of the tokens that a pretrained model has just gained.
        callbacks: Any that its trainer needs.
        half_type: The type that its frozen matrices are held in, if that is not float32.
        sample: A few of its training rows, once there are any.
    """

    network: PreTrainedModel
    trainable: nn.Module
    tokenizer: PreTrainedTokenizerBase
    has_own_vocabulary: bool = False
    new_tokens: Sequence[int] = ()
    callbacks: Sequence[TrainerCallback] = ()
    half_type: torch.dtype | None = None
    sample: Rows = ()


class Start(Protocol):
    """The steps of a translation run that differ between training from scratch and fine-tuning."""

    def load(self) -> Pretrained | None:
        """Refuse what cannot work, before the corpus is read, and return any pretrained model."""

    def choose(self, data: Mix, pretrained: Pretrained | None, given: Mapping[str, Any]) -> RecipePlan:
        """Return the plan of `auto_recipe`, for the settings that were not `given`."""

    def build(self, data: Mix, pretrained: Pretrained | None, stored: PreTrainedTokenizerBase | None) -> StartingModel:
        """Return the model. `stored` is the tokenizer of any trained weights that will be loaded into it."""

    def finish(self, model: StartingModel, run: Path) -> None:
        """Leave the trained network as it is to be saved."""
