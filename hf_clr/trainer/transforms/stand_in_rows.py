"""Put stand-ins into rows of token ids, by way of their text."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset
from datasets.table import InMemoryTable
from transformers import PreTrainedTokenizerBase

from ...errors import UsageError
from ...models.families.table import family_of_tokenizer
from ...models.packing import IGNORED_LABEL
from ..pair_rows import has_only_pairs, stored_pairs
from .stand_ins import with_stand_ins

# Words are matched with their translations within so many pairs at a time.
_PAIRS_AT_ONCE = 10_000

Row = dict[str, list[int]]


def rows_with_stand_ins(dataset: Sequence[Row], tokenizer: PreTrainedTokenizerBase, share: float) -> Dataset:
    """Return a copy of the rows in which this share has numbers in the place of a few words."""
    pairs = stored_pairs(dataset)
    if pairs is None or not has_only_pairs(dataset) or not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise UsageError(
            "stand_in_share needs the tokenizer as processing_class, and a list or a datasets.Dataset of rows that "
            "have only input_ids, labels and an attention_mask."
        )
    table = pairs.with_format("arrow")[:]
    altered = dict(_altered_rows(table, _Text(tokenizer), share))
    # Each altered row is appended, and then taken in the place of its original.
    order = np.arange(len(table))
    order[list(altered)] = len(table) + np.arange(len(altered))
    table = pa.concat_tables([table, pa.Table.from_pylist(list(altered.values()), table.schema)]).take(order)

    first = dataset[0]
    if "attention_mask" in first:
        ids = table["input_ids"].combine_chunks()
        ones = pa.ListArray.from_arrays(ids.offsets, np.ones(len(ids.values), np.int8))
        table = table.append_column("attention_mask", ones)
    rows = Dataset(InMemoryTable(table.replace_schema_metadata()), fingerprint="stand-ins")
    return rows.with_format("torch") if torch.is_tensor(first["input_ids"]) else rows


def _altered_rows(table: pa.Table, text: "_Text", share: float) -> Iterator[tuple[int, Row]]:
    for start in range(0, len(table), _PAIRS_AT_ONCE):
        part = table.slice(start, _PAIRS_AT_ONCE)
        rows = zip(part["input_ids"].to_pylist(), part["labels"].to_pylist(), strict=True)
        sources, targets, prompts = zip(*(_sides(*row) for row in rows), strict=True)
        old_sources = text.decode(sources)
        old_targets = text.decode(targets)
        new_sources, new_targets = with_stand_ins(old_sources, old_targets, share)
        changed = [row for row, new_source in enumerate(new_sources) if new_source != old_sources[row]]
        if not changed:
            continue
        source_ids = text.rewritten([(sources[row], old_sources[row], new_sources[row]) for row in changed], False)
        target_ids = text.rewritten([(targets[row], old_targets[row], new_targets[row]) for row in changed], True)
        for row, source, target in zip(changed, source_ids, target_ids, strict=True):
            # A longer row might no longer fit the model.
            if source and target and max(len(source), len(target)) <= text.longest_row:
                yield start + row, _row(source, target, prompts[row])


def _sides(input_ids: list[int], labels: list[int]) -> tuple[list[int], list[int], bool]:
    """Return a row's source and target, and whether the source is a decoder-only model's prompt."""
    if labels[0] != IGNORED_LABEL:
        return input_ids, [token for token in labels if token != IGNORED_LABEL], False
    prompt_length = labels.count(IGNORED_LABEL)
    return input_ids[:prompt_length], input_ids[prompt_length:], True


def _row(source: list[int], target: list[int], is_prompt: bool) -> Row:
    if is_prompt:
        return {"input_ids": source + target, "labels": [IGNORED_LABEL] * len(source) + target}
    return {"input_ids": source, "labels": target}


class _Text:
    """Goes from ids to text and back. The special tokens at either end of a side stay as they are."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._tokenizer = tokenizer
        self._special = set(tokenizer.all_special_ids)
        self._quick_encoder = family_of_tokenizer(tokenizer).quick_encoder(tokenizer)
        self._pieces = {index: piece.replace("\u2581", " ") for piece, index in tokenizer.get_vocab().items()}
        self.longest_row = tokenizer.model_max_length

    def decode(self, sides: Sequence[list[int]]) -> list[str]:
        inner = [self._parts(ids)[1] for ids in sides]
        if self._tokenizer.is_fast:
            return self._tokenizer.backend_tokenizer.decode_batch(inner, skip_special_tokens=False)
        # A slow tokenizer's own decoding would take longer than many a run.
        return ["".join([self._pieces.get(token, "") for token in ids]).lstrip(" ") for ids in inner]

    def rewritten(self, changes: list[tuple[list[int], str, str]], is_target: bool) -> Iterator[list[int] | None]:
        """Yield each change's new ids, or None if its old text does not give its old ids.

        A change is a side's ids, its old text and its new text.
        """
        sides, old_texts, new_texts = zip(*changes, strict=True)
        encoded = (self._encode(list(texts), is_target) for texts in (old_texts, new_texts))
        for ids, before, after in zip(sides, *encoded, strict=True):
            opening, inner, closing = self._parts(ids)
            yield [*opening, *after, *closing] if before == inner else None

    def _encode(self, texts: list[str], is_target: bool) -> list[list[int]]:
        if self._quick_encoder:
            return [row[:-1] for row in self._quick_encoder(texts, is_target)]
        return self._tokenizer(**{"text_target" if is_target else "text": texts}, add_special_tokens=False)["input_ids"]

    def _parts(self, ids: list[int]) -> tuple[list[int], list[int], list[int]]:
        start = len([*takewhile(self._special.__contains__, ids)])
        end = len(ids) - len([*takewhile(self._special.__contains__, reversed(ids[start:]))])
        return ids[:start], ids[start:end], ids[end:]
