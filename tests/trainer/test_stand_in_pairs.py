"""A few training pairs teach a model to carry a number in a word's place."""

import random
import re
import string

import pytest
from helpers import quick_settings, write_pairs
from hypothesis import given, settings
from hypothesis import strategies as st

import hf_clr
from hf_clr.data.stand_ins import NUMBERS
from hf_clr.decoding.text.stand_ins import Alphabet
from hf_clr.runs.folder import RunFolder
from hf_clr.trainer.transforms.stand_ins import with_stand_ins

WORDS = [f"{first}{vowel}{last}" for first in "bdfgk" for vowel in "aeio" for last in "lmnr"]


def corpus(count=300, seed=0, digits="0123456789"):
    """A target has its source's words in the opposite order, each in capitals."""
    generator = random.Random(seed)
    sources = [" ".join(generator.sample(WORDS, 4)) for _ in range(count)] + [f"x{digits}"]
    return sources, [" ".join(reversed(source.upper().split())) for source in sources]


@settings(max_examples=20)
@given(st.integers(0, 99), st.floats(0, 0.5))
def test_the_share_is_altered_and_a_number_takes_the_place_of_a_word_and_of_its_translation(seed, share):
    sources, targets = corpus(seed=seed)
    altered = [*zip(*with_stand_ins(sources, targets, share), strict=True)]
    assert sum(source != before for (source, _), before in zip(altered, sources, strict=True)) == int(share * 301)
    for source, target in altered:
        numbers = [word for word in source.split() if word in NUMBERS]
        assert source.upper().split() == target.split()[::-1] and len({*numbers}) == len(numbers)


def test_no_digit_is_brought_in_that_the_vocabulary_would_lack():
    assert with_stand_ins(*corpus(digits=""), 0.5) == corpus(digits="")
    assert {*re.findall(r"\b\d+", " ".join(with_stand_ins(*corpus(digits="71"), 0.5)[0]))} == {"17"}


def test_a_target_tag_stays():
    sources, targets = corpus()
    sources[:9], targets[:9] = ["> > formal < < bal"] * 9, ["Sie BAL"] * 9
    assert all(source.startswith("> > formal") for source in with_stand_ins(sources, targets, 0.99)[0][:9])


@pytest.mark.parametrize(("knows", "stand_in"), [(str.isascii, "17"), (string.ascii_letters.__contains__, "Tom")])
def test_a_model_that_carries_numbers_is_shown_only_them_if_it_reads_them(knows, stand_in):
    forms = Alphabet(knows, carries_numbers=True).shield("Hi Привет now", {}).forms
    assert [form.text for form in forms] == [f"Hi {stand_in} now", "Hi now"]


@pytest.mark.slow
def test_a_trained_model_puts_a_placeholder_where_its_word_belongs(tmp_path):
    write_pairs(tmp_path, "train", [*zip(*corpus(1500), strict=True)])
    shape = {"config_overrides": "d_model=64,encoder_layers=1,decoder_layers=2", "vocab_size": 400, "optim": "muon"}
    length = {"max_steps": 400, "max_tokens": 512, "learning_rate": 1e-2, "validation_size": 0, "test_size": 0}
    run = hf_clr.train(**quick_settings(tmp_path, tmp_path / "run", **shape, **length))["output_dir"]
    assert RunFolder(tmp_path / "run").settings()["stand_in_share"] > 0
    first, last = hf_clr.translate(run, ["{name} bal dem fir", "bal dem fir {name}"])
    assert first.endswith(" {name}") and last.startswith("{name} ")  # By position, each would stay where it was.
