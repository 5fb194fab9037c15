"""`MarianPieces` gives what `MarianTokenizer` gives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_families import write_family
from transformers import AutoTokenizer

from hf_clr.decoding.export_files import load_export_tokenizer
from hf_clr.models.tokenizing.encoding import Encoder
from hf_clr.models.tokenizing.language_codes import known_codes
from hf_clr.models.tokenizing.marian_pieces import MarianPieces

pytestmark = pytest.mark.slow

PARTS = st.sampled_from([">>eng<<", ">>xx<<", ">>", "<<", "</s>", "<pad>", " ", "\u2581", "Der Hund", "dog", "猫"])


@pytest.fixture(scope="module", params=["ours", "opus-mt"])
def folder(request, finished_run, tmp_path_factory):
    return finished_run if request.param == "ours" else write_family("opus-mt", tmp_path_factory.mktemp("m") / "base")


@pytest.fixture(scope="module")
def encoders(folder):
    pieces = load_export_tokenizer(str(folder))
    stock = AutoTokenizer.from_pretrained(folder)
    assert isinstance(pieces, MarianPieces) and known_codes(pieces) == known_codes(stock) and len(pieces) == len(stock)
    return Encoder(pieces), Encoder(stock)


@given(st.lists(PARTS | st.text(max_size=5), max_size=6).map("".join))
def test_it_encodes_as_the_tokenizer_does(encoders, text):
    ours, stock = encoders
    assert ours.sources([text]) == stock.sources([text]) and ours.targets([text]) == stock.targets([text])


@given(st.data())
def test_it_decodes_as_the_tokenizer_does(encoders, data):
    ours, stock = encoders
    ids = data.draw(st.lists(st.integers(0, len(stock.tokenizer) - 1), max_size=12))
    assert ours.decode([ids]) == stock.decode([ids])


def test_a_tokenizer_with_more_to_it_is_left_to_transformers(folder, tmp_path):
    cleaning = AutoTokenizer.from_pretrained(folder, clean_up_tokenization_spaces=True)
    grown = AutoTokenizer.from_pretrained(folder)
    grown.add_tokens(["Acme"])
    for tokenizer in (cleaning, grown):
        tokenizer.save_pretrained(tmp_path)
        assert type(load_export_tokenizer(str(tmp_path))) is type(tokenizer)
