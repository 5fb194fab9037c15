"""Pairs are counted once, after all cleaning, on composed text."""

import json
from unicodedata import normalize

import pytest
from helpers import TINY, open_corpus, read_corpus, text_pairs, write_pairs
from hypothesis import given
from hypothesis import strategies as st

import hf_clr
from hf_clr.corpora.cleaning import with_ranges
from hf_clr.data.trained_on import TrainedOn, sentence_hashes

PAIRS = text_pairs(100)
ACCENTED = [(f"Grüße {source}", f"Café {target}") for source, target in PAIRS]
SHORT_MODEL = TINY | {"config_overrides": f"{TINY['config_overrides']},max_position_embeddings=96", "max_steps": 1}


def decomposed(pairs):
    return [(normalize("NFD", source), normalize("NFD", target)) for source, target in pairs]


def test_repeats_and_near_copies_do_not_enlarge_the_held_out_sets(tmp_path):
    write_pairs(tmp_path, "train", PAIRS * 5 + [(source.upper(), target) for source, target in PAIRS])
    corpus = open_corpus(tmp_path)
    assert (corpus.rows["validation"], corpus.rows["test"]) == (5, 5)
    assert corpus.read == sum(corpus.rows.values()) + sum(corpus.dropped.values()) == 600


def test_sets_that_would_take_every_source_are_refused_with_the_true_count(tmp_path):
    write_pairs(tmp_path, "train", PAIRS[:10] * 9)
    with pytest.raises(hf_clr.UsageError, match="only 10 clean pairs"):
        open_corpus(tmp_path, validation_size=5, test_size=5)


def test_a_corpus_is_the_same_however_its_accents_are_stored(tmp_path):
    write_pairs(tmp_path, "train", [*decomposed(ACCENTED[:20]), *ACCENTED[:25]])
    write_pairs(tmp_path, "test", decomposed(ACCENTED[20:25]))
    assert read_corpus(tmp_path) == {"train": ACCENTED[:20], "test": ACCENTED[20:25]}
    assert read_corpus(tmp_path, compose_unicode=False)["test"] == decomposed(ACCENTED[20:25])


def test_a_trained_on_sentence_is_known_in_either_spelling():
    for stored, asked in (("NFC", "NFD"), ("NFD", "NFC")):
        learned = TrainedOn(sentence_hashes([normalize(stored, "Tiếng Việt, 한국어")]))
        assert learned.holds([normalize(asked, "tiếng việt 한국어"), "Tieng Viet 한국어"]).tolist() == [True, False]


def test_verses_that_one_side_joins_are_dropped_and_those_that_both_join_are_kept(tmp_path):
    one_side = [("Eins.", "One. Two."), ("Zwei.", "<range>")]
    both_sides = [("Drei. Vier.", "Three. Four."), ("<range>", "<range>")]
    write_pairs(tmp_path, "train", [*one_side, *both_sides, PAIRS[0]])
    assert read_corpus(tmp_path)["train"] == [both_sides[0], PAIRS[0]]
    assert open_corpus(tmp_path).dropped == {"in a range of verses": 3}


@given(st.lists(st.tuples(st.booleans(), st.booleans()), max_size=12))
def test_a_pair_that_is_kept_has_the_same_verses_on_both_sides(joins):
    sides = ([["0"]], [["0"]])
    for verse, is_joined in enumerate(joins, 1):
        for lines, joins_it in zip(sides, is_joined, strict=True):
            if joins_it:
                next(line for line in reversed(lines) if line).append(str(verse))
            lines.append([] if joins_it else [str(verse)])
    pairs = [tuple(" ".join(line) or "<range>" for line in row) for row in zip(*sides, strict=True)]
    judged = [*with_ranges(pairs)]
    assert len(judged) == len(pairs)
    assert [pair for pair, is_unfit in judged if not is_unfit] == [
        (source, target) for source, target in pairs if source == target != "<range>"
    ]


def paragraphs(count):
    return [(" ".join([source] * 20), " ".join([target] * 20)) for source, target in PAIRS[-count:]]


@pytest.mark.parametrize("is_planned", [True, False])
def test_a_corpus_that_is_mostly_too_long_for_the_model_is_refused_before_any_plan(tmp_path, caplog, is_planned):
    write_pairs(tmp_path, "train", [*PAIRS[:4], *paragraphs(12)])
    settings = SHORT_MODEL | {"max_words": 1000, "auto_recipe": is_planned, "output_dir": tmp_path / "run"}
    with caplog.at_level("INFO", "hf_clr"), pytest.raises(hf_clr.UsageError, match=r"12 of 16 .*too many tokens"):
        hf_clr.train(dataset_name=tmp_path, **settings)
    assert "dropped none" not in caplog.text and "passes" not in caplog.text


@pytest.mark.slow
def test_the_log_and_the_card_count_what_is_too_long_and_the_model_gets_composed_text(tmp_path, caplog):
    write_pairs(tmp_path, "train", decomposed([*ACCENTED[:30], *paragraphs(1)]))
    run = tmp_path / "run"
    with caplog.at_level("INFO", "hf_clr"):
        sizes = {"max_words": 1000, "validation_size": 0, "test_size": 0}
        hf_clr.train(dataset_name=tmp_path, **SHORT_MODEL | sizes, learning_rate=1e-3, output_dir=run)
    summary = "Pairs: 30 train. Cleaning read 31 training pairs and dropped 1 (too many tokens for the model: 1)."
    assert caplog.text.count("Pairs: ") == 1 and summary in caplog.text and summary in (run / "README.md").read_text()
    pieces = "".join(json.loads((run / "vocab.json").read_text()))
    assert "ü" in pieces and "\u0308" not in pieces
    assert hf_clr.Translator.load(run).prepare("Gru\u0308ße") == "Grüße"
