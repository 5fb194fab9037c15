"""Turn text into token ids, and back."""

import threading
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..families.table import family_of_tokenizer
from .language_codes import known_tags, split_known_tag

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_CONTROL_ROLES = ("eos", "pad", "unk", "bos", "sep", "cls", "mask")
_UINT16_IDS = 2**16
_IDS = pa.list_(pa.int32())
# A stock tokenizer switches itself to the source or the target at each call, so threads take turns.
_TOKENIZING = threading.Lock()


class Encoder:
    """Gives the ids that the tokenizer gives. It takes the family's quicker way to them, if there is one.

    It differs in one thing: a `</s>`, `<pad>` or `<unk>` in a sentence is text, and is spelt out.

    `is_word_by_word` speeds up large batches. It suits a vocabulary that we learned, where no piece spans a space and
    nothing is normalised.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", prefix: str = "", is_word_by_word: bool = False) -> None:
        self.tokenizer = tokenizer
        self.prefix = prefix
        self.is_word_by_word = is_word_by_word
        self.end = tokenizer.eos_token_id
        self.id_type = pa.uint16() if len(tokenizer) <= _UINT16_IDS else pa.int32()
        self._quick_encoder = family_of_tokenizer(tokenizer).quick_encoder(tokenizer)
        self._tags = known_tags(tokenizer)
        tokens = [tokenizer.special_tokens_map.get(f"{role}_token") for role in _CONTROL_ROLES]
        self._controls: dict[int, str] = {tokenizer.convert_tokens_to_ids(token): token for token in tokens if token}

    def sources(self, texts: list[str]) -> list[list[int]]:
        return self._encode(self._prefixed(texts), is_target=False)

    def targets(self, texts: list[str]) -> list[list[int]]:
        return self._encode(texts, is_target=True)

    def row(self, source: list[int], target: list[int]) -> dict[str, list[int]]:
        """Return a pair as the model is trained on it."""
        return {"input_ids": source, "labels": target}

    def columns(self, sources: pa.ListArray, targets: pa.ListArray) -> list[pa.ListArray]:
        """Return the `input_ids` and `labels` columns for a large batch, as `row` does for one pair."""
        return [sources, targets]

    def column(self, texts: list[str], is_target: bool) -> pa.ListArray:
        """Return the ids of a large batch, as an Arrow array."""
        if not self.is_word_by_word:
            return pa.array(self.targets(texts) if is_target else self.sources(texts), _IDS)
        texts = texts if is_target else self._prefixed(texts)
        # Each distinct word is encoded once. A line that may hold a tag or the mark for a space stays whole.
        lines = pa.array(texts, pa.string())
        stays_whole = pc.match_substring_regex(lines, "[<\u2581]")
        words = pc.if_else(stays_whole, pc.split_pattern(lines, " ", max_splits=0), pc.split_pattern(lines, " "))
        distinct = words.flatten().dictionary_encode()
        distinct_ids = self._encode(distinct.dictionary.to_pylist(), is_target)
        without_ends = pa.array([ids[:-1] for ids in distinct_ids], _IDS)
        pieces = without_ends.take(distinct.indices)
        # Each line's words are joined, and its end token moves all later lines on by one place.
        edges = pieces.offsets.to_numpy()[words.offsets.to_numpy()]
        ended = np.insert(pieces.flatten().to_numpy(), edges[1:], self.tokenizer.eos_token_id)
        return pa.ListArray.from_arrays(edges + np.arange(len(edges), dtype=np.int32), ended)

    def _prefixed(self, texts: list[str]) -> list[str]:
        """Put the prefix before each source. A source's own tag stays first, and replaces the prefix's tag."""
        if not self._tags:
            return [self.prefix + text.removeprefix(self.prefix) for text in texts]  # A line may have it already.
        plain_prefix = split_known_tag(self.prefix, self._tags)[1]
        prefixed = []
        for text in texts:
            tag, rest = split_known_tag(text, self._tags)
            prefixed.append(f"{tag} {plain_prefix}{rest}" if tag else self.prefix + text)
        return prefixed

    def _encode(self, texts: list[str], is_target: bool) -> list[list[int]]:
        if not texts:
            return []
        if self._quick_encoder:
            return self._quick_encoder(texts, is_target)
        is_literal = [any(token in text for token in self._controls.values()) for text in texts]
        plain = [text for text, literal in zip(texts, is_literal, strict=True) if not literal]
        rows = iter(self._stock(plain, is_target)["input_ids"] if plain else [])
        return [
            self._encode_as_text(text, is_target) if literal else next(rows)
            for text, literal in zip(texts, is_literal, strict=True)
        ]

    def _stock(self, texts: list[str] | str, is_target: bool, **options: bool) -> Any:
        side = "text_target" if is_target else "text"
        with _TOKENIZING:
            return self.tokenizer(**{side: texts}, verbose=False, **options)

    def _encode_as_text(self, text: str, is_target: bool) -> list[int]:
        """Encode a text in which control tokens, such as `</s>`, are spelt out character by character.

        `split_special_tokens` is not enough: T5's and mBART's own pieces include these tokens.
        """
        framed = self._stock(text, is_target, split_special_tokens=True)["input_ids"]
        offsets = {"return_offsets_mapping": True} if self.tokenizer.is_fast else {}
        bare = self._stock(text, is_target, split_special_tokens=True, add_special_tokens=False, **offsets)
        ids = bare["input_ids"]
        spans = bare.get("offset_mapping") or [(0, 0)] * len(ids)
        spelt: list[int] = []
        for token, (begin, end) in zip(ids, spans, strict=True):
            name = self._controls.get(token)
            # The unknown token may also stand for a character that the vocabulary lacks.
            if name and (token != self.tokenizer.unk_token_id or name in text[begin:end]):
                spelt += self.tokenizer.convert_tokens_to_ids(list(name))
            else:
                spelt.append(token)
        # The tokens that frame the text, such as a language code and the end token, stay.
        start = next(start for start in range(len(framed) + 1) if framed[start : start + len(ids)] == ids)
        return [*framed[:start], *spelt, *framed[start + len(ids) :]]

    def decode(self, rows: list[list[int]]) -> list[str]:
        special = set(self.tokenizer.all_special_ids)  # Dropped here: the tokenizer looks them up again for each token.
        return self.tokenizer.batch_decode([[token for token in row if token not in special] for row in rows])

    def fingerprint(self) -> Any:
        from datasets.fingerprint import Hasher  # Slow to import, and translating does without it.

        content = family_of_tokenizer(self.tokenizer).vocabulary_content(self.tokenizer)
        return Hasher.hash(content), self.sources(["a"]), self.targets(["a"]), self.prefix
