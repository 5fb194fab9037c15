"""What a mix reads: its sections, its directions, and what it keeps out of training."""

import json

import pytest
from helpers import open_corpus, text_pairs, write_pairs

import hf_clr
from hf_clr import UsageError
from hf_clr.corpora.mix import DataSettings, load_mix
from hf_clr.corpora.settings import CorpusSettings, MixSettings

PAIRS = text_pairs(400)


def open_mix(corpus, **settings):
    mix = MixSettings(**settings)
    named = {name: [*map(str, value)] if type(value) is list else value for name, value in corpus.items()}
    languages = mix.first_languages({}) or {"source_lang": "de", "target_lang": "en"}
    return load_mix(DataSettings(CorpusSettings(**named, **languages), mix))


def pairs_of(corpus, split):
    return list(zip(*corpus.raw(split), strict=True))


def write_table(path, rows, header=("de", "en")):
    path.write_text("".join("\t".join(row) + "\n" for row in [header, *rows] if row))
    return path


def test_weights_change_neither_the_tables_nor_the_held_out_sets(tmp_path):
    write_pairs(tmp_path, "a", PAIRS[:100])
    write_pairs(tmp_path, "b", PAIRS[100:])
    files = {"train_file": [tmp_path / "a", tmp_path / "b"]}
    (joined,), mix = open_mix(files).corpora, open_mix(files, train_weights=[3, 1])
    assert mix.fingerprint == joined.fingerprint
    assert all(mix.corpora[0].raw(split) == joined.raw(split) for split in joined.rows)
    assert [(each.name, each.quota.drawn) for each in mix.supplies()] == [("a", 270), ("b", 90)]
    assert open_mix(files, train_weights=[1, 50]).corpora[0].folder == mix.corpora[0].folder


def test_a_selection_may_be_weighted_beside_its_whole(tmp_path):
    files = [write_table(tmp_path / "all.tsv", PAIRS), write_table(tmp_path / "best.tsv", PAIRS[:50])]
    mix = open_mix({"train_file": files, "validation_size": 0, "test_size": 0}, train_weights=[1, 1])
    assert mix.corpora[0].section_rows == [400, 50]


def test_synthetic_pairs_are_never_held_out_and_bring_no_held_out_sentence_back(tmp_path):
    real = {"train_file": [write_table(tmp_path / "real.tsv", PAIRS[:200])], "max_train_samples": 100}
    (plain,) = open_mix(real).corpora
    held_out = pairs_of(plain, "validation") + pairs_of(plain, "test")
    leaks = [(f"{source} ja", target) for source, target in held_out] + [(s, f"{t} yes") for s, t in held_out]
    fresh = [(f"{source} ja", f"{target} yes") for source, target in PAIRS[200:230]]
    write_pairs(tmp_path, "back", leaks + fresh)
    mix = open_mix(real, synthetic_file=[str(tmp_path / "back")])
    (corpus,) = mix.corpora
    assert pairs_of(corpus, "validation") + pairs_of(corpus, "test") == held_out
    assert pairs_of(corpus, "train") == pairs_of(plain, "train") + fresh
    assert [each.quota for each in mix.supplies()] == [(100, 100), (30, 30)]
    assert mix.fingerprint != plain.fingerprint


def test_a_further_validation_set_is_kept_out_of_training(tmp_path):
    train, news = write_table(tmp_path / "a.tsv", PAIRS), write_table(tmp_path / "news.tsv", PAIRS[:20])
    (corpus,) = open_mix({"train_file": [train]}, extra_validation=[f"news={news}"]).corpora
    assert pairs_of(corpus, "news validation") == PAIRS[:20] and not {*PAIRS[:20]} & {*pairs_of(corpus, "train")}
    assert corpus.raw("test") == open_corpus(train).raw("test")


def test_a_table_with_no_header_is_read_once_for_both_directions(tmp_path):
    table, columns = write_table(tmp_path / "pairs.tsv", PAIRS, ()), {"source_column": "1", "target_column": "2"}
    there, back = open_mix({"train_file": [table], **columns}, language_pairs=["de:en", "en:de"]).directions.values()
    assert {*pairs_of(there, "train")} < {*PAIRS} and there.raw("test") == open_corpus(table, **columns).raw("test")
    assert all(there.raw(split) == back.raw(split)[::-1] for split in ("train", "validation", "test"))


@pytest.mark.parametrize("layout", ["folder", "sides", "table", "tables"])
def test_no_sentence_held_out_in_one_direction_is_trained_on_in_another(tmp_path, layout):
    rows = [(german, english, f"le {german[::-1]}") for german, english in PAIRS]
    corpus = {"dataset_name": str(tmp_path)}
    if layout in ("folder", "sides"):
        write_pairs(tmp_path, "train", rows, ("de", "en", "fr"))
        corpus = corpus if layout == "folder" else {"train_file": [tmp_path / "train.de", tmp_path / "train.fr"]}
    elif layout == "table":
        write_table(tmp_path / "train.tsv", rows, ("de", "en", "fr"))
    else:
        german = write_table(tmp_path / "a.tsv", PAIRS)
        corpus = {"train_file": [german, write_table(tmp_path / "b.tsv", [r[1:] for r in rows[:100]], ("en", "fr"))]}
    mix = open_mix(corpus, language_pairs=["de:en", "en:de", "fr:en"], sampling_temperature=2)
    trained, held_out = (
        {text for each in mix.directions.values() for split in splits for side in each.raw(split) for text in side}
        for splits in (["train"], ["validation", "test"])
    )
    assert len(trained) > 600 and held_out and not trained & held_out
    assert all(source.startswith("le ") for source in mix.directions["fr-en"].raw("train")[0])
    large, _, small = mix.supplies()
    assert large.share / small.share == pytest.approx((large.quota.rows / small.quota.rows) ** 0.5)


def test_files_that_name_no_languages_cannot_serve_three(tmp_path):
    write_pairs(tmp_path, "train", PAIRS, ("src", "tgt"))
    with pytest.raises(UsageError, match="both as de-en and as fr-en"):
        open_mix({"dataset_name": str(tmp_path)}, language_pairs=["de:en", "fr:en"])


def test_a_sample_is_seeded_and_comes_from_the_whole_corpus(tmp_path):
    def sample(rows, size, **settings):
        table = write_table(tmp_path / "a.tsv", rows)
        return pairs_of(open_corpus(table, train_sample_size=size, validation_size=0, test_size=0, **settings), "train")

    drawn = sample(PAIRS, 40)
    assert len(drawn) == 40 and 10 < len({*drawn} & {*PAIRS[200:]}) < 30
    assert drawn == sample(PAIRS[::-1], 40)[::-1] != sample(PAIRS, 40, split_seed=1)
    assert {*drawn} < {*sample(PAIRS, 80)} and sample(PAIRS, 999) == PAIRS


def test_a_corpus_that_a_limit_leaves_nothing_of_is_named(tmp_path):
    files = [write_table(tmp_path / "a.tsv", PAIRS[:200]), write_table(tmp_path / "b.tsv", PAIRS[200:])]
    with pytest.raises(UsageError, match=r"b\.tsv.*the limit"):
        open_mix({"train_file": files, "max_train_samples": 50}, train_weights=[1, 1])
    mix = open_mix({"train_file": files, "train_sample_size": 50}, train_weights=[1, 1])
    first, second = mix.corpora[0].section_rows
    assert [pair in PAIRS[:200] for pair in pairs_of(mix.corpora[0], "train")] == [True] * first + [False] * second


def test_prepare_writes_each_pair_of_a_mix_once(tmp_path, corpus):
    back = write_table(tmp_path / "back.tsv", [("Ja bitte", "Yes please")])
    settings = {"language_pairs": ["de:en", "en:de"], "synthetic_file": back, "train_weights": [1, 1]}
    rows = hf_clr.prepare(dataset_name=corpus, **settings, output_dir=tmp_path / "out")["rows"]
    lines = (tmp_path / "out" / "train.jsonl").read_text().splitlines()
    assert len({*lines}) == len(lines) == rows["train"]
    assert json.loads(lines[-1]) == {"translation": {"de": "Ja bitte", "en": "Yes please"}}
