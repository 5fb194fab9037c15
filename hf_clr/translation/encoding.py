"""Turn a corpus into token ids, once."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset
from datasets.fingerprint import Hasher
from tqdm.auto import tqdm
from transformers import MarianTokenizer

from ..corpora.cache import cached_folder
from ..corpora.tables import open_table, write_table
from ..errors import UsageError
from ..files import read_json, write_json
from .parallel.corpus import Corpus

logger = logging.getLogger(__name__)

_NOTABLE_UNKNOWN_SHARE = 0.01
_IDS = pa.list_(pa.int32())


class Encoder:
    """Gives the ids that the tokenizer gives. For Marian's, which is slow Python, it asks SentencePiece directly."""

    # True of a vocabulary that we learned: no piece spans a space, and nothing is normalised.
    is_word_by_word = False

    def __init__(self, tokenizer: Any, prefix: str = "") -> None:
        self.tokenizer, self.prefix = tokenizer, prefix
        self._id_maps: dict[bool, np.ndarray] = {}

    def sources(self, texts: list[str]) -> list[list[int]]:
        return self._encode([self.prefix + text for text in texts], is_target=False)

    def targets(self, texts: list[str]) -> list[list[int]]:
        return self._encode(texts, is_target=True)

    def column(self, texts: list[str], is_target: bool) -> pa.ListArray:
        """The ids of a large batch, for Arrow."""
        texts = texts if is_target else [self.prefix + text for text in texts]
        if not self.is_word_by_word:
            return pa.array(self._encode(texts, is_target), _IDS)
        # Each distinct word is encoded once. A line that may hold a special token or the mark for a space stays whole.
        lines = pa.array(texts, pa.string())
        stays_whole = pc.match_substring_regex(lines, "[<\u2581]")
        words = pc.if_else(stays_whole, pc.split_pattern(lines, " ", max_splits=0), pc.split_pattern(lines, " "))
        distinct = words.flatten().dictionary_encode()
        known = pa.array([ids[:-1] for ids in self._encode(distinct.dictionary.to_pylist(), is_target)], _IDS)
        pieces = known.take(distinct.indices)
        edges = pieces.offsets.to_numpy()[words.offsets.to_numpy()]
        ended = np.insert(pieces.flatten().to_numpy(), edges[1:], self.tokenizer.eos_token_id)
        return pa.ListArray.from_arrays(edges + np.arange(len(edges), dtype=np.int32), ended)

    def _encode(self, texts: list[str], is_target: bool) -> list[list[int]]:
        def stock(texts: list[str]) -> list[list[int]]:
            return self.tokenizer(**{"text_target" if is_target else "text": texts}, verbose=False)["input_ids"]

        tokenizer = self.tokenizer
        if not texts:
            return []
        if (
            type(tokenizer) is not MarianTokenizer
            or len(tokenizer) != tokenizer.vocab_size
            or tokenizer.separate_vocabs
        ):
            return stock(texts)
        pieces = tokenizer.spm_target if is_target else tokenizer.spm_source
        if is_target not in self._id_maps:
            self._id_maps[is_target] = np.array(
                tokenizer.convert_tokens_to_ids(pieces.id_to_piece([*range(len(pieces))]))
            )
        id_map, unknown, end = self._id_maps[is_target], pieces.unk_id(), [tokenizer.eos_token_id]
        # Special tokens and language codes have a "<" in them, and the vocabulary may know what the pieces do not.
        return [
            stock([text])[0] if "<" in text or unknown in ids else id_map[ids].tolist() + end
            for text, ids in zip(texts, pieces.encode(texts), strict=True)
        ]

    def decode(self, rows: list[list[int]]) -> list[str]:
        special = set(self.tokenizer.all_special_ids)  # Dropped here: the tokenizer looks them up again for each token.
        return self.tokenizer.batch_decode([[token for token in row if token not in special] for row in rows])

    def fingerprint(self) -> Any:
        tokenizer = self.tokenizer
        if isinstance(tokenizer, MarianTokenizer):
            content = [tokenizer.get_vocab(), *(Path(file).read_bytes() for file in tokenizer.spm_files)]
        else:
            content = [tokenizer.backend_tokenizer.to_str()] if tokenizer.is_fast else [tokenizer]
        return Hasher.hash(content), self.sources(["a"]), self.targets(["a"]), self.prefix


def encode_split(corpus: Corpus, split: str, encoder: Encoder, max_length: int) -> Dataset:
    """Training pairs longer than the model's positions are dropped. Validation pairs are cut, so that all count."""
    tokenizer = encoder.tokenizer
    ids = pa.list_(pa.uint16() if len(tokenizer) <= 2**16 else pa.int32())
    counts = {"too_long": 0, "tokens": 0, "unknown": 0}

    def batches() -> Iterator[list[Any]]:
        with tqdm(desc="Tokenising", total=corpus.rows[split], unit=" pairs", delay=2, leave=False) as bar:
            for sources, targets in corpus.prepared(split):
                sides = encoder.column(sources, is_target=False), encoder.column(targets, is_target=True)
                fits = np.maximum(*(side.value_lengths().to_numpy() for side in sides)) <= max_length
                counts["too_long"] += int((~fits).sum())
                kept = (side.filter(fits) if split == "train" else pc.list_slice(side, 0, max_length) for side in sides)
                columns = [side.cast(ids) for side in kept]
                for tokens in (column.flatten().to_numpy() for column in columns):
                    counts["tokens"] += len(tokens)
                    counts["unknown"] += int((tokens == tokenizer.unk_token_id).sum())
                bar.update(len(sources))
                yield columns

    def build(folder: Path) -> None:
        write_table(folder / "ids.arrow", pa.schema({"input_ids": ids, "labels": ids}), batches())
        write_json(folder / "counts.json", counts)

    folder = cached_folder("tokens", [corpus.table(split), encoder.fingerprint(), max_length], build)
    counts = read_json(folder / "counts.json")
    if split == "train" and counts["too_long"] == corpus.rows[split]:
        raise UsageError(
            f"Every training pair is longer than the model's {max_length} tokens. Split them into sentences."
        )
    if counts["too_long"]:
        fate = "Dropped" if split == "train" else "Cut"
        logger.warning("%s %d %s pairs that are over %d tokens.", fate, counts["too_long"], split, max_length)
    share = counts["unknown"] / counts["tokens"]
    if share > _NOTABLE_UNKNOWN_SHARE:
        logger.warning(
            "%.1f%% of %s tokens are <unk>: the vocabulary lacks this corpus's characters.", 100 * share, split
        )
    else:
        logger.info("Tokens in %s: %s, of which %.2f%% are <unk>.", split, f"{counts['tokens']:,}", 100 * share)
    return open_table(folder / "ids.arrow")
