"""Give a pretrained model the characters of a corpus that its tokenizer would turn into `<unk>`."""

import json
import logging
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ....models.loading import load_tokenizer
from ....storage.files import write_json

logger = logging.getLogger(__name__)

# A rarer one would not be learned, and `translate` carries an unknown one through better than an unlearned one.
_FEWEST_USES = 5
_CHARACTERS_NAMED = 120
_NOISE = 0.1


def with_characters(tokenizer: Any, texts: Iterable[str]) -> Any:
    """A tokenizer with a piece for each. Where that cannot be had, the same one, and they are named."""
    counts = Counter[str]()
    for text in texts:
        counts.update(text)
    normalizer = tokenizer.backend_tokenizer.normalizer if tokenizer.is_fast else None
    common = "".join(sorted(character for character, count in counts.items() if count >= _FEWEST_USES))
    read = {each for character in common for each in (normalizer.normalize_str(character) if normalizer else character)}
    if not (missing := sorted(each for each in read if not each.isspace() and _is_unknown(tokenizer, each))):
        return tokenizer
    named = " ".join(each if each.isprintable() else ascii(each) for each in missing[:_CHARACTERS_NAMED])
    if extended := _extended(tokenizer, missing):
        logger.info("Added %d characters to the vocabulary: %s", len(missing), named)
    else:
        logger.warning("This kind of vocabulary cannot be extended, so these characters are <unk>: %s", named)
    return extended or tokenizer


def _is_unknown(tokenizer: Any, character: str) -> bool:
    return tokenizer.unk_token_id in tokenizer(character, add_special_tokens=False)["input_ids"]


def _extended(tokenizer: Any, characters: list[str]) -> Any | None:
    """`add_tokens` would put a space after each, so they become pieces. It must load as plain transformers loads it."""
    if not tokenizer.is_fast:
        return None
    content, earlier = json.loads(tokenizer.backend_tokenizer.to_str()), tokenizer.get_vocab()
    model, pieces = content["model"], [*sorted(earlier, key=earlier.get), *characters]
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


@torch.no_grad()
def add_embeddings(network: Any, known: int, size: int) -> None:
    """Rows `known` to `size` start near the mean of the others. T5 has spare rows there, which were never trained."""
    if size > network.config.vocab_size:
        network.resize_token_embeddings(size, mean_resizing=False)
    for table in (network.get_input_embeddings().weight, network.get_output_embeddings().weight):
        table[known:size] = table[:known].mean(0) + _NOISE * table[:known].std(0) * torch.randn_like(table[known:size])
