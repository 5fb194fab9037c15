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
from sentencepiece.sentencepiece_model_pb2 import ModelProto, NormalizerSpec  # type: ignore[attr-defined]
from transformers import MarianTokenizer

from ....data.cache import cached_folder
from ....models.loading import load_tokenizer
from ....storage.files import write_json
from ..languages import base_language, language_name
from .language_codes import TAGS_IN_SOURCES, is_plain_marian
from .pretrained import make_room, token_tables

logger = logging.getLogger(__name__)

# A rarer one would not be learned, and `translate` carries an unknown one through better than an unlearned one.
_FEWEST_USES = 5
_CHARACTERS_NAMED = 120
_NOISE = 0.1
# SentencePiece turns these into spaces, though Persian and the Indic scripts spell with them.
_JOINERS = "\u200c\u200d"
_MARIAN_SETTINGS = ("source_lang", "target_lang", "model_max_length", "clean_up_tokenization_spaces", TAGS_IN_SOURCES)


def with_codes(tokenizer: Any, codes: list[str]) -> Any:
    for code in codes:
        logger.info(
            "The model has no code for %s, so %s is added.", language_name(base_language(code.strip("><"))), code
        )
    if not codes:
        return tokenizer
    if isinstance(tokenizer, MarianTokenizer):
        return _extended_marian(tokenizer, [], codes)
    extended = copy.deepcopy(tokenizer)
    extended.add_special_tokens({"extra_special_tokens": codes}, replace_extra_special_tokens=False)
    return extended


def with_characters(tokenizer: Any, texts: Iterable[str]) -> Any:
    """A tokenizer with a piece for each. Where that cannot be had, the same one, and they are named."""
    counts = Counter[str]()
    for text in texts:
        counts.update(text)
    common = "".join(sorted(character for character, count in counts.items() if count >= _FEWEST_USES))
    read = {each for character in common for each in _normalized(tokenizer, character) if not each.isspace()}
    wiped = [each for each in common if each in _JOINERS and not _normalized(tokenizer, each).strip()]
    if not (missing := sorted({*wiped, *(each for each in read if _is_unknown(tokenizer, each))})):
        return tokenizer
    named = " ".join(each if each.isprintable() else ascii(each) for each in missing[:_CHARACTERS_NAMED])
    extended = tokenizer
    if tokenizer.is_fast:
        extended = _extended_fast(tokenizer, missing)
    elif is_plain_marian(tokenizer):
        extended = _extended_marian(tokenizer, missing, [])
    if any(_is_unknown(extended, each) for each in missing):
        logger.warning("This kind of vocabulary cannot be extended, so these characters are <unk>: %s", named)
        return tokenizer
    logger.info("Added %d characters to the vocabulary: %s", len(missing), named)
    return extended


def _normalized(tokenizer: Any, character: str) -> str:
    if isinstance(tokenizer, MarianTokenizer):
        return tokenizer.spm_target.normalize(character).replace("\u2581", " ")
    normalizer = tokenizer.backend_tokenizer.normalizer if tokenizer.is_fast else None
    return normalizer.normalize_str(character) if normalizer else character


def _is_unknown(tokenizer: Any, character: str) -> bool:
    ids = tokenizer(character, add_special_tokens=False)["input_ids"]
    return tokenizer.unk_token_id in ids or (character in _JOINERS and character not in tokenizer.decode(ids))


def _extended_fast(tokenizer: Any, characters: list[str]) -> Any:
    """`add_tokens` would put a space after each, so they become pieces. It must load as plain transformers loads it."""
    content, earlier = json.loads(tokenizer.backend_tokenizer.to_str()), tokenizer.get_vocab()
    model, pieces = content["model"], [*dict.fromkeys([*sorted(earlier, key=earlier.get), *characters])]
    normalizer = content["normalizer"] or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if step.get("precompiled_charsmap") and {*characters} & {*_JOINERS}:
            rules = _without_rules(base64.b64decode(step["precompiled_charsmap"]), characters)
            step["precompiled_charsmap"] = base64.b64encode(rules).decode()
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
    return extended if is_sound else tokenizer


def _extended_marian(tokenizer: Any, characters: list[str], tags: list[str]) -> Any:
    """The new tokens go before `<pad>`, which CTranslate2 needs to be the last."""
    earlier, sides = tokenizer.get_vocab(), [Path(file).read_bytes() for file in tokenizer.spm_files]
    tokens = dict.fromkeys([*sorted(earlier, key=earlier.get)[:-1], *tags, *characters, tokenizer.pad_token])
    names = ("source.spm", "target.spm", "vocab.json")

    def build(folder: Path) -> None:
        for name, model in zip(names, map(ModelProto.FromString, sides), strict=False):
            scores, spec = {piece.piece: piece.score for piece in model.pieces}, model.normalizer_spec
            lowest = min(scores.values())
            for character in (each for each in characters if each not in scores):
                model.pieces.add(piece=character, score=lowest)
            if spec.precompiled_charsmap and {*characters} & {*_JOINERS}:
                spec.precompiled_charsmap = _without_rules(spec.precompiled_charsmap, characters)
            (folder / name).write_bytes(model.SerializeToString())
        write_json(folder / names[2], {token: index for index, token in enumerate(tokens)})

    folder = cached_folder("vocabulary", [sides, [*tokens], characters], build)  # The tokenizer reads its files again.
    kept = {name: tokenizer.init_kwargs[name] for name in _MARIAN_SETTINGS if name in tokenizer.init_kwargs}
    return MarianTokenizer(*(str(folder / name) for name in names), **kept)


def _without_rules(charsmap: bytes, characters: list[str]) -> bytes:
    """SentencePiece's table of replacements, without those of these characters."""
    spec = NormalizerSpec(precompiled_charsmap=charsmap)
    rules = SentencePieceNormalizer(normalizer_spec=spec.SerializeToString()).decompile()
    kept = SentencePieceNormalizer(norm_map=[(old, new) for old, new in rules if old not in characters])
    return NormalizerSpec.FromString(kept.serialized_normalizer_spec()).precompiled_charsmap


@torch.no_grad()
def add_embeddings(network: Any, tokenizer: Any, new_tokens: list[int], copies: Mapping[int, int]) -> None:
    """The rows of `new_tokens` start near the mean of the others, or as the row that `copies` names for them.

    T5 has spare rows there, which were never trained.
    """
    make_room(network, tokenizer)
    for table in (module.weight for module in token_tables(network).values()):
        known = table[: min(new_tokens)]
        table[new_tokens] = known.mean(0) + _NOISE * known.std(0) * torch.randn_like(table[new_tokens])
        table[[*copies]] = table[[*copies.values()]]
