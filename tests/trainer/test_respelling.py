"""Respelling a synthetic source, with a vocabulary of single characters and dictionaries whose grammar is known."""

import re
from collections import Counter
from random import Random
from string import ascii_letters
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_clr.trainer.transforms.phrase_table import PhraseTable
from hf_clr.trainer.transforms.phrases import AlignedPair, Span, Words
from hf_clr.trainer.transforms.respelling import Respeller, is_worth_respelling

PIECES = ["</s>", "<unk>", *"▁,7猫犬鳥魚ᎠᎡᎢᎣᎤᎥकिताबें", *ascii_letters]
VOCABULARY = {piece: index for index, piece in enumerate(PIECES)}
WORDS = Words(
    SimpleNamespace(
        eos_token_id=0,
        get_vocab=lambda: VOCABULARY,
        tokenize=lambda text: [*f" {text}".replace(" ", "▁")],
        convert_tokens_to_ids=lambda pieces: [VOCABULARY.get(piece, 1) for piece in pieces],
    )
)
# The only ending that leaves the meaning as it is, is a last n.
GERMAN = {
    "small": ["kleine", "kleinen"],
    "green": ["gruene", "gruenen"],
    "stone": ["Stein"],
    "stones": ["Steins"],
    "plant": ["Pflanze"],
    "wall": ["Mauer"],
}
LOWER_CASED = {target: [source.lower() for source in sources] for target, sources in GERMAN.items()}
CHEROKEE = {"small": ["ᎠᎡᎢᎣ", "ᎠᎡᎢᎣᎤ"], "green": ["ᎡᎡᎢᎥ", "ᎡᎡᎢᎥᎤ"]}


def phrase(text):
    return WORDS.split(VOCABULARY.get(piece, 1) for piece in f" {text}".replace(" ", "▁"))


def read(words):
    return "".join(PIECES[token] for word in words for token in word).replace("▁", " ").strip()


def respellings(dictionary, source, target=""):
    respeller = Respeller(dictionary, WORDS)
    generator = Random(0)
    return Counter(read(respeller.respell([*phrase(source)], phrase(target), generator)) for _ in range(500))


def guesses(dictionary, target):
    respeller = Respeller(dictionary, WORDS)
    generator = Random(0)
    return Counter(read([respeller.guess_source(*phrase(target), generator)]) for _ in range(500))


def test_a_word_gets_only_the_endings_that_keep_a_meaning_in_the_dictionary():
    assert respellings(GERMAN, "Mauer").keys() == {"Mauer", "Mauern", "mauer", "mauern"}
    assert respellings(CHEROKEE, "ᎥᎥᎥᎥ").keys() == {"ᎥᎥᎥᎥ", "ᎥᎥᎥᎥᎤ"}


def test_neighbours_are_joined_in_their_order_but_not_across_a_mark_or_a_short_word():
    written = respellings(GERMAN, "Stein Mauer, Pflanze an Mauer")
    pattern = r"[Ss]tein?n?(mauer| [Mm]auer)n?, [Pp]flanzen? an [Mm]auern?"
    assert all(re.fullmatch(pattern, text) for text in written)
    joined = sum(count for text, count in written.items() if len(text.split()) == 4)
    assert joined / written.total() == pytest.approx(0.4, abs=0.07)


def test_names_numbers_and_unspaced_scripts_are_copied_as_they_are():
    assert respellings(GERMAN, "Boston Giants 7777 猫犬鳥魚", "the Boston Giants").keys() == {
        "Boston Giants 7777 猫犬鳥魚"
    }
    assert guesses(GERMAN, "Stonehenge").keys() == {"Stonehenge"}
    assert guesses(GERMAN, "7777").keys() == {"7777"}


def test_a_word_with_no_source_mostly_takes_a_form_of_its_relatives():
    written = guesses(GERMAN, "plants")
    assert written["Pflanzen"] / written.total() == pytest.approx(0.7, abs=0.07)


def test_a_word_with_no_relative_is_copied_or_nearly_so():
    written = guesses(GERMAN, "tempel")
    assert written["tempel"] / written.total() == pytest.approx(0.4, abs=0.1)
    near_copies = "|".join(f"{'empel'[:at]}[a-z]?{'empel'[at]}?{'empel'[at + 1 :]}" for at in range(5))
    assert all(re.fullmatch(f"[Tt]({near_copies})n?", text) for text in written)


def test_a_lower_cased_corpus_gets_no_capitals():
    written = respellings(LOWER_CASED, "kleine stein mauer") + guesses(LOWER_CASED, "tempel")
    assert len(written) > 20 and all(map(str.islower, written))


@pytest.mark.parametrize(
    ("extra", "is_respelt"),
    [
        ({"Steinmauer": "rampart", "Paris": "Paris"}, True),
        ({"Steinmauer": "rampart", "paris": "paris"}, False),
        ({"Paris": "Paris"}, False),
    ],
)
def test_a_phrase_table_respells_only_a_corpus_that_has_compounds_and_capitals(extra, is_respelt):
    whole = [Span(slice(0, 1), slice(0, 1))]
    entries = {"Stein": "stone", "Mauer": "wall"} | extra
    table = PhraseTable([AlignedPair(phrase(one), phrase(other), whole, []) for one, other in entries.items()], WORDS)
    generator = Random(0)
    written = {read(table.source_for(phrase("stone wall tempel"), generator)) for _ in range(200)}
    assert "Stein Mauer tempel" in written
    assert ("Steinmauer tempel" in written) == (len(written) > 1) == is_respelt


def test_german_captions_are_respelt_and_english_ones_are_not(real_data):
    german, english = (
        {word for line in (real_data / name).read_text().splitlines()[:2000] for word in re.findall(r"\w+", line)}
        for name in ("multi30k/train.de", "multi30k/train.en")
    )
    assert is_worth_respelling(german, english) and not is_worth_respelling(english, german)


def test_the_marks_of_an_indic_word_are_among_its_letters():
    assert WORDS.letters(*phrase("किताबें")) == "किताबें"


@given(
    st.sampled_from([GERMAN, CHEROKEE, {}, {"small": []}, {"small": ["éteß", "éteßé"], "tall": ["öteß", "öteßé"]}]),
    st.text([" ", *PIECES[3:]], max_size=40),
    st.integers(0, 99),
)
def test_whatever_the_dictionary_no_unknown_token_is_written_and_no_mark_or_number_is_lost(dictionary, text, seed):
    respeller = Respeller(dictionary, WORDS)
    generator = Random(seed)
    source = [respeller.guess_source(word, generator) for word in phrase(text)]
    written = read(respeller.respell(source, (), generator))
    assert "<unk>" not in written
    assert re.findall("[,7猫犬鳥魚]", written) == re.findall("[,7猫犬鳥魚]", text)
