import pytest
from hypothesis import given
from hypothesis import strategies as st

import hf_clr

PARTS = ["Hund", "der", "the", "ü", "猫", ".", " ", "  ", "\t", "\xa0", "\u2581", "<", "</s>", "<unk>", ">>de<<"]


@pytest.fixture(scope="module")
def encoder(finished_run):
    encoder = hf_clr.Translator.load(finished_run).encoder
    encoder.is_word_by_word = True
    return encoder


@given(st.lists(st.lists(st.sampled_from(PARTS)).map("".join), min_size=1), st.booleans())
def test_encoding_each_word_once_gives_the_tokenizers_ids(encoder, texts, is_target):
    expected = encoder.tokenizer(**{"text_target" if is_target else "text": texts})["input_ids"]
    assert encoder.column(texts, is_target).to_pylist() == expected
