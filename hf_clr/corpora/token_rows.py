"""Turn a corpus into rows of token ids, once, and keep them in the cache."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from ..data.cache import cached_folder, open_table, write_table
from ..errors import UsageError
from ..models.tokenizing.encoding import Encoder
from ..runtime.progress import progress_bar
from ..storage.files import read_json, write_json
from .corpus import Corpus

logger = logging.getLogger(__name__)

_NOTABLE_UNKNOWN_SHARE = 0.01


def encode_split(corpus: Corpus, split: str, encoder: Encoder, max_length: int) -> Dataset:
    return encode_sections(corpus, split, encoder, max_length)[0]


def encode_sections(corpus: Corpus, split: str, encoder: Encoder, max_length: int) -> tuple[Dataset, list[int]]:
    """Return a split's rows, and how many each section has. A split other than the training set is one section.

    Training pairs longer than the model's positions are dropped. Validation pairs are cut, so that all count.
    """
    tokenizer = encoder.tokenizer
    ids = pa.list_(encoder.id_type)
    counts: dict[str, Any] = {"read": 0, "too_long": 0, "tokens": 0, "unknown": 0}
    sizes = np.array(corpus.section_rows if split == "train" else [corpus.sizes[split]])
    ends = sizes.cumsum()

    def batches() -> Iterator[list[pa.Array]]:
        with progress_bar(desc="Tokenising", total=corpus.sizes[split], unit=" pairs", delay=2, leave=False) as bar:
            for sources, targets in corpus.prepared(split):
                sides = encoder.column(sources, is_target=False), encoder.column(targets, is_target=True)
                source_lengths, target_lengths = (side.value_lengths().to_numpy() for side in sides)
                fits = np.maximum(source_lengths, target_lengths) <= max_length
                counts["too_long"] += int((~fits).sum())
                if split == "train":
                    dropped_rows = counts["read"] + np.flatnonzero(~fits)
                    their_sections = ends.searchsorted(dropped_rows, "right")
                    np.subtract.at(sizes, their_sections, 1)
                    kept = [side.filter(fits) for side in sides]
                else:
                    kept = [pc.list_slice(side, 0, max_length) for side in sides]
                counts["read"] += len(sources)
                columns = [side.cast(ids) for side in kept]
                for column in columns:
                    tokens = column.flatten().to_numpy()
                    counts["tokens"] += len(tokens)
                    counts["unknown"] += int((tokens == tokenizer.unk_token_id).sum())
                bar.update(len(sources))
                yield encoder.columns(*columns)

    def build(folder: Path) -> None:
        write_table(folder / "ids.arrow", pa.schema({"input_ids": ids, "labels": ids}), batches())
        write_json(folder / "counts.json", counts | {"sections": sizes.tolist()})

    key = [corpus.table(split), corpus.is_reversed, encoder.fingerprint(), max_length]
    folder = cached_folder("tokens", key, build)
    counts = read_json(folder / "counts.json")
    if 0 in counts["sections"]:
        emptied = counts["sections"].index(0)
        which = f" of {corpus.sections[emptied].name}" if len(sizes) > 1 else ""
        raise UsageError(
            f"Every training pair{which} is longer than the model's {max_length} tokens. Split them into sentences."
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
    return open_table(folder / "ids.arrow"), counts["sections"]
