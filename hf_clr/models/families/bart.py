"""BART, mBART and Pegasus, which differ in where their layer norms stand."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from .family import Family
from .m2m import FAIRSEQ_MAX_LENGTH

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


class Bart(Family):
    """CTranslate2's converter reads the norms' places from the config, where only very old configs have them."""

    model_types: ClassVar[tuple[str, ...]] = ("bart",)
    normalize_before = False
    normalize_embedding = True

    def prepare_export(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> PreTrainedTokenizerBase:
        model.config.normalize_before = self.normalize_before
        model.config.normalize_embedding = self.normalize_embedding
        model.config.tokenizer_class = type(tokenizer).__name__  # It tells the converter mBART-50 from mBART-25.
        return tokenizer


class MBart(Bart):
    model_types = ("mbart",)
    normalize_before = True
    unchosen_max_length = FAIRSEQ_MAX_LENGTH


class Pegasus(Bart):
    model_types = ("pegasus",)
    normalize_before = True
    normalize_embedding = False
