"""Convert a model for CTranslate2, and check that the result is the same function."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..models.families.table import family_of
from ..models.generation_settings import start_token
from ..models.kinds import max_positions
from ..models.probe import draw_rows
from ..models.token_tables import vocab_size
from ..storage.files import read_json, write_json
from .engine import Engine, cache_width

# What the converter raises for a model that it does not know, or whose layers are not as it expects.
CONVERTER_ERRORS = (ValueError, NotImplementedError, AttributeError, KeyError)


def facts_of(model: PreTrainedModel) -> dict[str, Any]:
    """Return what a `CTranslate2Engine` must know of its model, and CTranslate2's own files do not say."""
    return {
        "max_positions": max_positions(model.config),
        "cache_width": cache_width(model.config),
        "logits": vocab_size(model),  # The output layer may have more rows than the tokenizer has tokens.
        "has_encoder": model.config.is_encoder_decoder,
    }


def convert(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, folder: Path, quantization: str) -> None:
    """Write CTranslate2's files for this model, which is of no use afterwards.

    The tokenizer is the one that `Family.prepare_export` returns.
    """
    from ctranslate2.converters import TransformersConverter

    class Converter(TransformersConverter):
        """It reads the config from the folder, and takes the weights and the tokenizer as they are in memory."""

        def load_model(self, *args: Any, **kwargs: Any) -> PreTrainedModel:
            return model

        def load_tokenizer(self, *args: Any, **kwargs: Any) -> PreTrainedTokenizerBase:
            return tokenizer

        def specification(self) -> Any:
            return self._load()

    if model.config.is_encoder_decoder:
        model.config.decoder_start_token_id = start_token(model.generation_config)
    model.config.dtype = model.dtype  # Without it, the converter reads a deprecated name, and transformers warns.
    model.config.to_json_file(folder / "config.json")
    specification = Converter(str(folder)).specification()
    specification.validate()
    specification.optimize(quantization)
    if quantization == "int8":
        _narrow(specification.variables(), family_of(model).largest_int8)
    specification.save(str(folder))
    converted = read_json(folder / "config.json")
    # A tokenizer may lack these. CTranslate2 does not use them, but will not open without.
    fillers = {name: converted["eos_token"] for name in ("bos_token", "unk_token") if converted[name] is None}
    write_json(folder / "config.json", converted | fillers)


def _narrow(variables: dict[str, Any], largest: int) -> None:
    """Scale the weights in int8 down, in place, until none is larger than this. A tied weight is just a name."""
    factor = largest / np.iinfo(np.int8).max
    for name, variable in variables.items():
        if factor < 1 and f"{name}_scale" in variables and not isinstance(variable, str):
            variable.numpy()[...] = np.rint(variable.numpy() * factor)
            variables[f"{name}_scale"].numpy()[...] *= factor


class ConversionProbe:
    """A model's scores of a few rows. They are taken first, since the converter takes the model apart.

    Args:
        model: The model.
        tokenizer: Its tokenizer.
        engine: Runs that model with transformers.
    """

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, engine: Engine) -> None:
        token_count = min(len(tokenizer), vocab_size(model))
        ordinary = set(range(token_count)) - set(tokenizer.all_special_ids)
        # Each target repeats its source, which a trained model finds far likelier than other tokens.
        self._targets = draw_rows(sorted(ordinary))
        ending = [tokenizer.eos_token_id] if model.config.is_encoder_decoder else []
        self._sources = [row + ending for row in self._targets]
        dropped = family_of(model).tokens_dropped_in_export(model)

        def ban_dropped(_: nn.Module, inputs: object, logits: Tensor) -> None:
            logits[..., dropped] = -torch.inf

        with model.get_output_embeddings().register_forward_hook(ban_dropped):
            self._expected = self._scores(engine)

    def change(self, converted: Engine) -> float:
        """Return how far the converted model's scores of the same rows have moved, in nats a token."""
        return float(np.abs(self._scores(converted) - self._expected).mean())

    def _scores(self, engine: Engine) -> np.ndarray:
        return np.array(engine.log_probabilities(self._sources, self._targets))
