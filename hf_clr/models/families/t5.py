"""T5, Flan-T5, mT5, ByT5 and MADLAD."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from .family import Family, Float16

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_TAG = re.compile(r"<2[a-z]{2,3}([_-]\w{2,8})*>")
# Every tagged model has English. Asking for it spares the others a search of their whole vocabulary.
_ENGLISH_TAG = "<2en>"


class T5(Family):
    """Most read their languages from a prefix. MADLAD reads a tag such as `<2de>`, which is one of its pieces."""

    model_types = ("t5", "mt5", "umt5", "longt5")
    tokenizer_names = ("T5Tokenizer",)
    tag_form = "<2{}>"
    tags_are_pieces = True
    float16 = Float16.OVERFLOWS

    def language_codes(self, tokenizer: PreTrainedTokenizerBase) -> list[str]:
        if tokenizer.backend_tokenizer.token_to_id(_ENGLISH_TAG) is None:
            return []
        return sorted(token for token in tokenizer.get_vocab() if _TAG.fullmatch(token))

    def takes_new_codes(self, tokenizer: PreTrainedTokenizerBase) -> bool:
        return True
