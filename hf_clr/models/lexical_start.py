"""Start a fresh model from what can be counted in its training pairs."""

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset
from transformers import MarianMTModel

from .initialization import Sentences, scale_initial_weights, start_from_word_vectors, word_vectors
from .look_up import look_up_next_word, stop_echo
from .position_channel import open_channel

# Word vectors come from an even sample of about this many target tokens, which takes a few seconds.
_SAMPLE_TOKENS = 2_000_000


def initialize(
    model: MarianMTModel, rows: Dataset, method: str, position_channel: bool = False, next_word_attention: bool = False
) -> None:
    """Give a stock draw its start. `method` is the setting `initialization`, and the others have their own names."""
    if method == "stock":
        return
    counts = _count_targets(rows, model.config.vocab_size)
    scale_initial_weights(model, counts)
    if method == "lexical":
        sides = _sample(rows, stride=int(counts.sum() // _SAMPLE_TOKENS) + 1)
        start_from_word_vectors(model, word_vectors(*sides, len(counts), model.config.d_model))
    if position_channel:
        open_channel(model)
    if position_channel and method == "lexical":
        stop_echo(model)
    if next_word_attention:
        look_up_next_word(model, counts)


def _count_targets(rows: Dataset, vocab_size: int) -> np.ndarray:
    tables = rows.select_columns("labels").with_format("arrow").iter(batch_size=100_000)
    counts = (np.bincount(pc.list_flatten(table["labels"]).to_numpy(), minlength=vocab_size) for table in tables)
    return sum(counts, np.zeros(vocab_size))


def _sample(rows: Dataset, stride: int) -> tuple[Sentences, Sentences]:
    table = rows.with_format("arrow")[range(0, len(rows), stride)]
    sources, targets = (
        Sentences(pc.list_flatten(side).to_numpy(), pc.list_value_length(side).to_numpy())
        for side in (table["input_ids"], table["labels"])
    )
    return sources, targets
