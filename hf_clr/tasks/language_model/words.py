"""A word-level vocabulary as a stock tokenizer, and text as one stream of its ids."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

from ...data.cache import batched

END = "<eos>"
UNKNOWN = "<unk>"
DEFAULT_VOCAB_SIZE = 50_000


def learn_words(lines: list[str], size: int) -> Any:
    """The commonest words. A line feed reads as `<eos>`."""
    counts = Counter(word for line in lines for word in line.split() if word not in (END, UNKNOWN))
    words = [END, UNKNOWN, *(word for word, _ in counts.most_common(size - 2))]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, UNKNOWN))
    tokenizer.normalizer = normalizers.Replace("\n", f" {END} ")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\x1c-\x1f]+"), "removed")  # What `str.split` splits at.
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token=END,
        bos_token=END,
        pad_token=END,
        unk_token=UNKNOWN,
        split_special_tokens=True,
        model_input_names=["input_ids", "attention_mask"],
    )


@dataclass(frozen=True)
class Stream:
    """`ids` starts with an `<eos>` that is only context, so that every token of the text is predicted.

    `unknown_words` counts the words that the vocabulary lacks, and not an `<unk>` that the text itself has.
    """

    ids: Tensor
    unknown_words: int

    @property
    def tokens(self) -> int:
        return len(self.ids) - 1


def encode(lines: list[str], tokenizer: PreTrainedTokenizerBase) -> Stream:
    vocabulary = tokenizer.get_vocab()
    parts = [np.array([vocabulary[END]])]
    for batch in batched(lines):
        parts.append(np.array([vocabulary.get(word, -1) for line in batch for word in (*line.split(), END)]))
    ids = torch.from_numpy(np.concatenate(parts)).long()
    return Stream(ids.masked_fill(ids < 0, vocabulary[UNKNOWN]), int((ids < 0).sum()))
