"""Give a pretrained model the language codes and the characters that a corpus has and its tokenizer lacks."""

import base64
import copy
import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from sentencepiece import SentencePieceNormalizer
from sentencepiece.sentencepiece_model_pb2 import NormalizerSpec  # type: ignore[attr-defined]

from ....models.loading import load_tokenizer
from ....storage.files import write_json
from ..languages import language_name
from .pretrained import vocab_size

logger = logging.getLogger(__name__)

# A rarer one would not be learned, and `translate` carries an unknown one through better than an unlearned one.
_FEWEST_USES = 5
_CHARACTERS_NAMED = 120
_NOISE = 0.1
# SentencePiece turns these into spaces, though Persian and the Indic scripts spell with them.
_JOINERS = "\u200c\u200d"


def with_codes(tokenizer: Any, codes: list[str]) -> Any:
    extended = copy.deepcopy(tokenizer) if codes else tokenizer
    for code in codes:
        logger.info("The model has no code for %s, so %s is added.", language_name(code), code)
        extended.add_special_tokens({"extra_special_tokens": [code]}, replace_extra_special_tokens=False)
    return extended


def with_characters(tokenizer: Any, texts: Iterable[str]) -> Any:
    """A tokenizer with a piece for each. Where that cannot be had, the same one, and they are named."""
    counts = Counter[str]()
    for text in texts:
        counts.update(text)
    normalizer = tokenizer.backend_tokenizer.normalizer if tokenizer.is_fast else None
    common = "".join(sorted(character for character, count in counts.items() if count >= _FEWEST_USES))
    normalize = normalizer.normalize_str if normalizer else str
    read = {each for character in common for each in normalize(character) if not each.isspace()}
    wiped = [each for each in common if each in _JOINERS and not normalize(each).strip()]
    if not (missing := sorted({*wiped, *(each for each in read if _is_unknown(tokenizer, each))})):
        return tokenizer
    named = " ".join(each if each.isprintable() else ascii(each) for each in missing[:_CHARACTERS_NAMED])
    if extended := _extended(tokenizer, missing):
        logger.info("Added %d characters to the vocabulary: %s", len(missing), named)
    else:
        logger.warning("This kind of vocabulary cannot be extended, so these characters are <unk>: %s", named)
    return extended or tokenizer


def _is_unknown(tokenizer: Any, character: str) -> bool:
    ids = tokenizer(character, add_special_tokens=False)["input_ids"]
    return tokenizer.unk_token_id in ids or (character in _JOINERS and character not in tokenizer.decode(ids))


def _extended(tokenizer: Any, characters: list[str]) -> Any | None:
    """`add_tokens` would put a space after each, so they become pieces. It must load as plain transformers loads it."""
    if not tokenizer.is_fast:
        return None
    content, earlier = json.loads(tokenizer.backend_tokenizer.to_str()), tokenizer.get_vocab()
    model, pieces = content["model"], [*dict.fromkeys([*sorted(earlier, key=earlier.get), *characters])]
    normalizer = content["normalizer"] or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if step.get("precompiled_charsmap") and {*characters} & {*_JOINERS}:
            step["precompiled_charsmap"] = _without_rules(step["precompiled_charsmap"], characters)
    if model["type"] == "Unigram":
        scores = dict(model["vocab"])
        lowest = min(scores.values())
        model["vocab"] = [[piece, scores.get(piece, lowest)] for piece in pieces]
    else:
        model["vocab"] = {piece: index for index, piece in enumerate(pieces)}
    with TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        write_json(Path(folder, "tokenizer.json"), content)
        extended = load_tokenizer(folder)
    is_sound = earlier.items() <= extended.get_vocab().items() and len(extended) == len(pieces)
    return extended if is_sound and not any(_is_unknown(extended, each) for each in characters) else None


def _without_rules(charsmap: str, characters: list[str]) -> str:
    """SentencePiece's table of replacements, in base 64, without those of these characters."""
    spec = NormalizerSpec(precompiled_charsmap=base64.b64decode(charsmap))
    rules = SentencePieceNormalizer(normalizer_spec=spec.SerializeToString()).decompile()
    kept = SentencePieceNormalizer(norm_map=[(old, new) for old, new in rules if old not in characters])
    return base64.b64encode(NormalizerSpec.FromString(kept.serialized_normalizer_spec()).precompiled_charsmap).decode()


@torch.no_grad()
def add_embeddings(network: Any, known: int, size: int, copies: Mapping[int, int]) -> None:
    """Rows `known` to `size` start near the mean of the others, or as the row that `copies` names for them.

    T5 has spare rows there, which were never trained.
    """
    if size > vocab_size(network):
        network.resize_token_embeddings(size, mean_resizing=False)
    for table in (network.get_input_embeddings().weight, network.get_output_embeddings().weight):
        table[known:size] = table[:known].mean(0) + _NOISE * table[:known].std(0) * torch.randn_like(table[known:size])
        table[[*copies]] = table[[*copies.values()]]
