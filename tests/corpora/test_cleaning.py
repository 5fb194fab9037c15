import json

import pytest
from helpers import open_corpus, read_corpus, text_pairs, write_pairs
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_clr import UsageError


def test_each_dropped_pair_is_counted_by_reason_and_test_sets_stay_whole(tmp_path):
    good = text_pairs(30)
    unfit = [("", "lonely"), ("Wort " * 251, "word " * 251), ("Ja", "yes " * 10)]
    write_pairs(tmp_path, "train", [*good[:20], *unfit, good[0], *good[20:]])
    write_pairs(tmp_path, "test", [good[29], *unfit, good[29]])
    corpus = open_corpus(tmp_path, validation_size=0)
    reasons = ("an empty side", "too long", "length ratio", "duplicate", "in validation or test")
    assert corpus.dropped == dict.fromkeys(reasons, 1) and corpus.rows == {"train": 29, "test": 5}
    assert list(zip(*corpus.raw("train"), strict=True)) == good[:29]


def test_losing_over_30_percent_stops_with_the_likely_cause(tmp_path):
    write_pairs(tmp_path, "train", [*text_pairs(10), *[("Ja", "")] * 10])
    with pytest.raises(UsageError, match=r"dropped 10 of 20.*untranslated"):
        read_corpus(tmp_path)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("zh", "昨天下午我们在市中心的图书馆里读了很多有趣的书。"),
        ("ja", "昨日の午後、私たちは図書館で面白い本をたくさん読みました。"),
    ],
)
def test_scripts_without_spaces_are_kept(tmp_path, language, text):
    pair = ("Yesterday afternoon we read many interesting books in the library in the city centre.", text)
    write_pairs(tmp_path, "train", [pair], ("en", language))
    assert read_corpus(tmp_path, "en", language, max_length_ratio=1.5) == {"train": [pair]}


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(1, 8), st.randoms())
def test_held_out_sets_are_seeded_and_share_no_source(tmp_path_factory, seed, size, generator):
    pairs = [(f"Satz {number % 50}", f"sentence {number}") for number in range(60)]

    def sources():
        write_pairs(folder := tmp_path_factory.mktemp("held"), "train", generator.sample(pairs, len(pairs)))
        splits = read_corpus(folder, validation_size=size, test_size=size, split_seed=seed)
        return [{source for source, _ in splits[name]} for name in ("train", "validation", "test")]

    drawn = sources()
    assert [len(split) for split in drawn] == [50 - 2 * size, size, size] and len(set.union(*drawn)) == 50
    assert sources() == drawn


def test_prepare_writes_what_training_sees_in_order(tmp_path, cli, refusal):
    (corpus := tmp_path / "corpus").mkdir()
    write_pairs(corpus, "train", [("„Hallo“, Welt!", "It's fine."), ("Zweiter\u2028Satz", "Second one")])
    flags = {"dataset_name": corpus, "source_lang": "de", "target_lang": "en"}
    assert cli("prepare", output_dir=tmp_path / "raw", **flags)[0] == 0
    rows = [json.loads(line) for line in (tmp_path / "raw" / "train.jsonl").read_text().splitlines()]
    assert rows[1] == {"translation": {"de": "Zweiter\u2028Satz", "en": "Second one"}}

    flags["dataset_name"] = tmp_path / "raw"
    assert cli("prepare", "--moses_tokenize", "--lowercase", output_dir=tmp_path / "moses", **flags)[0] == 0
    first = json.loads((tmp_path / "moses" / "train.jsonl").read_text().splitlines()[0])
    assert first == {"translation": {"de": '" hallo " , welt !', "en": "it 's fine ."}}
    assert "holds the corpus itself" in refusal("prepare", output_dir=tmp_path / "raw", **flags)
