"""A run that learns its own vocabulary, and trains a fresh Marian."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from transformers import MarianMTModel, PreTrainedTokenizerBase

from ...auto.plan import RecipePlan
from ...corpora.mix import Mix
from ...errors import UsageError
from ...models.loading import load_tokenizer
from ...models.marian import DROPOUT, build_marian
from ...models.shapes import read_overrides
from ...models.tokenizing.language_codes import require_tags
from ...models.tokenizing.vocabulary import learn_vocabulary, log_vocabulary, reuse_vocabulary
from ...runs.decoding_settings import decode_as
from ...runs.origin import Origin
from ...runs.protocol import Pretrained
from ...trainer.arguments import CLRArgumentsMixin
from .choosing import choose_from_scratch, choose_model_size
from .directions import Directions
from .settings import NUM_BEAMS, ModelSettings
from .start import StartingModel

_VOCAB_SIZE = 8000


class FromScratch:
    """Implements `start.Start`. A continuation of such a run is one too, with its `origin`."""

    def __init__(
        self, settings: ModelSettings, args: CLRArgumentsMixin, directions: Directions, origin: Origin | None
    ) -> None:
        if args.dropout is not None and "dropout" in read_overrides(settings.config_overrides):
            raise UsageError("dropout is given both by itself and in config_overrides.")
        self._settings = settings
        self._args = args
        self._directions = directions
        self._origin = origin

    @staticmethod
    def defaults(given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the defaults of a run with no `auto_recipe`, whose plan otherwise takes their place."""
        defaults: dict[str, Any] = {"architecture": "small", "tie_embeddings": True, "num_beams": NUM_BEAMS}
        if "tokenizer_name" not in given:
            defaults["vocab_size"] = _VOCAB_SIZE
        if "dropout" not in read_overrides(given.get("config_overrides")):
            defaults["dropout"] = DROPOUT
        return defaults

    def load(self) -> None:
        if self._settings.tokenizer_name:
            require_tags(self._reused_vocabulary(), self._directions.named)

    def choose(self, data: Mix, pretrained: Pretrained | None, given: Mapping[str, Any]) -> RecipePlan:
        """The size is chosen first. The rest is chosen for a model of that size, just as it is for a script's."""
        if self._origin:
            return self._choose_training(data, given, self._settings, load_tokenizer(str(self._origin.folder.path)))
        size = choose_model_size(data, self._args, given, partial(self._vocabulary, data))
        settings = replace(self._settings, **size.values)  # type: ignore[arg-type]
        return size | self._choose_training(data, given, settings, self._vocabulary(data, settings.vocab_size))

    def build(self, data: Mix, pretrained: Pretrained | None, stored: PreTrainedTokenizerBase | None) -> StartingModel:
        tokenizer = stored
        if tokenizer is None:
            tokenizer = self._vocabulary(data, self._settings.vocab_size)
            log_vocabulary(tokenizer, self._settings.vocab_size)
        network = _draw(self._settings, tokenizer)
        tokenizer.model_max_length = network.config.max_position_embeddings
        if self._origin:
            decode_as(self._origin.folder.path, network)
        return StartingModel(network, network, tokenizer, has_own_vocabulary=not self._settings.tokenizer_name)

    def finish(self, model: StartingModel, run: Path) -> None:
        """The network is already plain."""

    def _choose_training(
        self, data: Mix, given: Mapping[str, Any], settings: ModelSettings, tokenizer: PreTrainedTokenizerBase
    ) -> RecipePlan:
        network = _draw(settings, tokenizer)
        return choose_from_scratch(data, self._args, given, network, self._directions.encoders(network, tokenizer))

    def _vocabulary(self, data: Mix, size: int | None) -> PreTrainedTokenizerBase:
        """Learn a vocabulary of this size. With no size, take that of `tokenizer_name`."""
        if size is None:
            return self._reused_vocabulary()
        tables = [corpus.table("train") for corpus in data.corpora]
        pairs = sum(corpus.rows["train"] for corpus in data.corpora)
        targets = [direction.target for direction in self._directions.named]
        return learn_vocabulary(tables, pairs, size, *self._directions.languages(), targets)

    def _reused_vocabulary(self) -> PreTrainedTokenizerBase:
        return reuse_vocabulary(str(self._settings.tokenizer_name), *self._directions.languages())


def _draw(settings: ModelSettings, tokenizer: PreTrainedTokenizerBase) -> MarianMTModel:
    """Return a stock model. Its trainer gives it the dropout and the start that the arguments ask for."""
    return build_marian(
        str(settings.architecture),
        len(tokenizer),
        tie_embeddings=bool(settings.tie_embeddings),
        overrides=read_overrides(settings.config_overrides),
        eos=tokenizer.eos_token_id,
        pad=tokenizer.pad_token_id,
    )
