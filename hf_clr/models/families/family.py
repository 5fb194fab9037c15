"""What the rest of the package may ask about a family of models, with the answers that suit most families."""

from __future__ import annotations

import base64
import copy
import json
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from sentencepiece import SentencePieceNormalizer, set_min_log_level

from ...storage.files import write_json

if TYPE_CHECKING:
    from torch import Tensor, nn
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

# Takes the model, the loss's settings and a batch's tensors, as `fast_marian.forward` does.
FastForward = Callable[..., tuple["Tensor", ...]]
# Takes texts and whether they are targets, and gives each one's token ids.
QuickEncoder = Callable[[list[str], bool], list[list[int]]]

# As NLLB and mBART write them: eng_Latn, en_XX.
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}_[A-Z]\w{1,3}")
# SentencePiece's log level. It would report each table that it builds.
_ERRORS_ONLY = 2


class Float16(Enum):
    """Whether a family's hidden states stay within the range of float16."""

    SAFE = "safe"
    UNKNOWN = "unknown"
    OVERFLOWS = "overflows"


@dataclass(frozen=True)
class Additions:
    """What a vocabulary is to gain.

    Attributes:
        codes: Language codes.
        characters: Each becomes a piece.
        verbatim: Those of the characters that the normaliser must stop rewriting.
    """

    codes: Sequence[str] = ()
    characters: Sequence[str] = ()
    verbatim: Sequence[str] = ()


class Family:
    """Describes any model that has no subclass of its own, by reading the model and its tokenizer.

    A subclass states only what cannot be read. The methods that take a model come from the family of its config.
    Those that take only a tokenizer come from the family of that tokenizer, since a fresh model may borrow any.

    Attributes:
        model_types: The values of `config.model_type` that the family covers.
        tokenizer_names: The names of its tokenizers' classes.
        tag_form: The form of a tag that goes before the source to name the target's language, if it has such tags.
        tags_are_pieces: Whether a tag is an ordinary piece, which a user's own prefix can therefore supply.
        float16: Whether it may be decoded and exported in float16.
        largest_int8: The largest magnitude of a weight in an export for a CPU in int8.
        unchosen_max_length: A limit on length that its converter wrote, and that nobody chose.
    """

    model_types: ClassVar[tuple[str, ...]] = ()
    tokenizer_names: ClassVar[tuple[str, ...]] = ()
    tag_form: ClassVar[str | None] = None
    tags_are_pieces: ClassVar[bool] = False
    float16: ClassVar[Float16] = Float16.UNKNOWN
    largest_int8: ClassVar[int] = 127
    unchosen_max_length: ClassVar[int | None] = None

    # How it is told its languages.

    def language_codes(self, tokenizer: PreTrainedTokenizerBase) -> list[str]:
        """Return the codes or tags that the tokenizer has. A model with none reads a prefix or a prompt."""
        if codes := getattr(tokenizer, "lang_code_to_id", None):
            return list(codes)
        tokens = tokenizer.get_added_vocab() if hasattr(tokenizer, "src_lang") else ()
        return [token for token in tokens if _LANGUAGE_CODE.fullmatch(token)]

    def takes_new_codes(self, tokenizer: PreTrainedTokenizerBase) -> bool:
        """Return whether the tokenizer can gain a code. Most keep a fixed list of them."""
        return False

    # How its vocabulary is read, and how it grows.

    def quick_encoder(self, tokenizer: PreTrainedTokenizerBase) -> QuickEncoder | None:
        """Return a faster way to the tokenizer's own ids, if there is one."""
        return None

    def vocabulary_content(self, tokenizer: PreTrainedTokenizerBase) -> object:
        """Return all that decides the tokenizer's ids, for a cache's key."""
        return tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else tokenizer

    def normalized(self, tokenizer: PreTrainedTokenizerBase, text: str) -> str:
        """Return what the normaliser makes of a target's text."""
        normalizer = tokenizer.backend_tokenizer.normalizer if tokenizer.is_fast else None
        return normalizer.normalize_str(text) if normalizer else text

    def can_grow(self, tokenizer: PreTrainedTokenizerBase) -> bool:
        """Return whether `write_grown_tokenizer` can take this tokenizer."""
        return tokenizer.is_fast

    def write_grown_tokenizer(self, tokenizer: PreTrainedTokenizerBase, additions: Additions, folder: Path) -> None:
        """Save the tokenizer with its additions. They become pieces, since `add_tokens` puts a space after each."""
        tags = additions.codes if self.tags_are_pieces else ()
        if additions.codes and not self.tags_are_pieces:
            tokenizer = copy.deepcopy(tokenizer)
            codes = {"extra_special_tokens": list(additions.codes)}
            tokenizer.add_special_tokens(codes, replace_extra_special_tokens=False)
        tokenizer.save_pretrained(folder)

        content = json.loads(tokenizer.backend_tokenizer.to_str())
        normalizer = content["normalizer"] or {}
        for step in normalizer.get("normalizers", [normalizer]):
            if step.get("precompiled_charsmap") and additions.verbatim:
                rules = without_rules(base64.b64decode(step["precompiled_charsmap"]), additions.verbatim)
                step["precompiled_charsmap"] = base64.b64encode(rules).decode()

        earlier = tokenizer.get_vocab()
        pieces = dict.fromkeys([*sorted(earlier, key=earlier.get), *tags, *additions.characters])
        model = content["model"]
        if model["type"] == "Unigram":
            scores = dict(model["vocab"])
            lowest = min(scores.values())
            scores |= dict.fromkeys(tags, 0.0)  # The best score, so that a tag is never split.
            model["vocab"] = [[piece, scores.get(piece, lowest)] for piece in pieces]
        else:
            model["vocab"] = {piece: index for index, piece in enumerate(pieces)}
        write_json(folder / "tokenizer.json", content)

    def make_room(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        """Give the model a row for each of the tokenizer's tokens."""
        from ..token_tables import resize_tables, vocab_size

        if len(tokenizer) > vocab_size(model):
            resize_tables(model, len(tokenizer))

    def has_one_vocabulary(self, model: PreTrainedModel) -> bool:
        """Return whether an id means the same token in a source and in a target."""
        return True

    # How it trains.

    def fast_forward(self, model: PreTrainedModel) -> FastForward | None:
        """Return a loss path that is tuned for this very model. Without one, the chunked loss is tried."""
        return None

    def while_training(self, model: nn.Module, is_sharded_otherwise: bool) -> AbstractContextManager[object]:
        """Hold still whatever saving or exporting would not carry over."""
        return nullcontext()

    # How it is exported.

    def prepare_export(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> PreTrainedTokenizerBase:
        """Refuse the model, or complete its config for CTranslate2. Return the tokenizer that the converter needs."""
        return tokenizer

    def tokens_dropped_in_export(self, model: PreTrainedModel) -> list[int]:
        """Return the tokens that the converter removes from the output layer."""
        return []


def without_rules(charsmap: bytes, characters: Sequence[str]) -> bytes:
    """Return SentencePiece's table of replacements, without the rules that rewrite any of these characters."""
    from sentencepiece.sentencepiece_model_pb2 import NormalizerSpec  # type: ignore[attr-defined]

    set_min_log_level(_ERRORS_ONLY)
    spec = NormalizerSpec(precompiled_charsmap=charsmap)
    rules = SentencePieceNormalizer(normalizer_spec=spec.SerializeToString()).decompile()
    verbatim = set(characters)
    kept = SentencePieceNormalizer(norm_map=[(old, new) for old, new in rules if verbatim.isdisjoint(old)])
    return NormalizerSpec.FromString(kept.serialized_normalizer_spec()).precompiled_charsmap
