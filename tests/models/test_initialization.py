import random

import numpy as np
import pytest
import torch
from datasets import Dataset
from helpers import collate
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_clr.models.initialization import Sentences, word_vectors
from hf_clr.models.lexical_start import initialize
from hf_clr.models.marian import build_marian

WORDS = 60


def ciphered(count):
    """Source word `w` is target word `w + WORDS`."""
    generator = random.Random(0)
    sources = [generator.sample(range(1, WORDS + 1), generator.randint(3, 14)) for _ in range(count)]
    return [{"input_ids": [*ids, 0], "labels": [*(word + WORDS for word in ids), 0]} for ids in sources]


def sides(rows):
    columns = ([row[side] for row in rows] for side in ("input_ids", "labels"))
    return [Sentences(np.concatenate(column), np.array([*map(len, column)])) for column in columns]


def test_a_words_nearest_target_is_its_translation():
    torch.manual_seed(0)
    vectors = word_vectors(*sides(ciphered(2000)), 2 * WORDS + 1, 128)
    nearest = (vectors[1 : WORDS + 1] @ vectors[WORDS + 1 :].T).argmax(1)
    assert (nearest == torch.arange(WORDS)).float().mean() > 0.9


SENTENCE = st.lists(st.integers(0, 8), min_size=1, max_size=9)


@settings(max_examples=30)
@given(st.lists(st.fixed_dictionaries({"input_ids": SENTENCE, "labels": SENTENCE}), min_size=1), st.integers(2, 40))
def test_any_corpus_gives_finite_vectors_and_zeros_for_absent_tokens(rows, width):
    vectors = word_vectors(*sides(rows), 10, width)
    assert vectors.shape == (10, width) and (vectors.norm(dim=1) < 1.001).all() and not vectors[9].any()


@pytest.mark.slow
@pytest.mark.parametrize("tied", [True, False])
def test_a_lexical_start_already_uses_its_source_and_keeps_the_pad_row_at_zero(tied):
    rows, gains = ciphered(2000), {}
    for method in ("scaled", "lexical"):
        torch.manual_seed(0)
        model = build_marian("tiny", 2 * WORDS + 2, tie_embeddings=tied).eval()
        initialize(model, Dataset.from_list(rows), method)
        batch = collate(rows[:64])
        shuffled = batch | {name: batch[name].roll(1, 0) for name in ("input_ids", "attention_mask")}
        gains[method] = (model(**shuffled).loss - model(**batch).loss).item()
        assert not model.model.decoder.embed_tokens.weight[-1].any()
    assert gains["lexical"] > 0.05 > abs(gains["scaled"])
