"""Turn a corpus into token ids, once."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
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


class Encoder:
    """Gives the ids that the tokenizer gives. For Marian's, which is slow Python, it asks SentencePiece directly."""

    def __init__(self, tokenizer: Any, prefix: str = "") -> None:
        self.tokenizer, self.prefix = tokenizer, prefix
        self._id_maps: dict[bool, np.ndarray] = {}

    def sources(self, texts: list[str]) -> list[list[int]]:
        return self._encode([self.prefix + text for text in texts], is_target=False)

    def targets(self, texts: list[str]) -> list[list[int]]:
        return self._encode(texts, is_target=True)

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
                pairs = list(zip(encoder.sources(sources), encoder.targets(targets), strict=True))
                fitting = [pair for pair in pairs if len(pair[0]) <= max_length and len(pair[1]) <= max_length]
                counts["too_long"] += len(pairs) - len(fitting)
                if split != "train":
                    fitting = [(source[:max_length], target[:max_length]) for source, target in pairs]
                columns = [pa.array([pair[side] for pair in fitting], ids) for side in (0, 1)]
                for tokens in (column.flatten().to_numpy() for column in columns):
                    counts["tokens"] += len(tokens)
                    counts["unknown"] += int((tokens == tokenizer.unk_token_id).sum())
                bar.update(len(pairs))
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
