"""M2M100 and NLLB, which share a model class and differ in their tokenizers."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING

from .family import Family, Float16

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

# The limit that fairseq's models were converted with.
FAIRSEQ_MAX_LENGTH = 200


class M2M(Family):
    """The tokenizer puts a language's code before each side."""

    model_types = ("m2m_100",)
    tokenizer_names = ("NllbTokenizer", "M2M100Tokenizer")
    float16 = Float16.SAFE
    unchosen_max_length = FAIRSEQ_MAX_LENGTH

    def takes_new_codes(self, tokenizer: PreTrainedTokenizerBase) -> bool:
        """NLLB's codes are tokens like any other. M2M100 numbers a fixed list of them."""
        return not hasattr(tokenizer, "lang_token_to_id")

    def prepare_export(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> PreTrainedTokenizerBase:
        """M2M100 keeps its codes outside its vocabulary, where the converter does not find them."""
        codes = getattr(tokenizer, "lang_token_to_id", None)
        if not codes:
            return tokenizer
        vocabulary = tokenizer.get_vocab() | codes
        whole = copy(tokenizer)
        whole.get_vocab = vocabulary.copy
        whole.num_madeup_words = model.config.vocab_size - len(vocabulary)
        return whole


class NllbWithExperts(Family):
    """The largest NLLB, which has a model class of its own."""

    model_types = ("nllb-moe",)
    unchosen_max_length = FAIRSEQ_MAX_LENGTH
