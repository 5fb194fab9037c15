"""Nothing is dropped or invented in silence, and a sound corpus raises no alarm."""

import json
import logging
import random
import sys
import zipfile

import pytest
from datasets import Dataset
from helpers import open_corpus, read_corpus, run, text_pairs, write_pairs
from hub_stand_in import hub

from hf_clr import UsageError
from hf_clr.corpora.cleaning import AlignmentCheck

PAIRS = text_pairs(12)


def alarms(pairs):
    check = AlignmentCheck()
    assert list(check.watch(pairs)) == pairs
    return " ".join(check.warnings("train"))


def translations(count, script="word "):
    generator = random.Random(0)
    sizes = [generator.randint(3, 30) for _ in range(count)]
    return [("Wort " * size, script * round(size * generator.uniform(0.7, 1.4))) for size in sizes]


@pytest.mark.parametrize("script", ["word ", "字"])
def test_sides_out_of_step_are_noticed(script):
    pairs = translations(1000, script)
    sources, targets = zip(*pairs, strict=True)
    assert not alarms(pairs) and not alarms(sorted(pairs, key=lambda pair: len(pair[0])))
    assert "from about pair 701" in alarms(list(zip(sources, targets[:700] + targets[701:], strict=False)))
    assert "out of step" in alarms(list(zip(sources[2:40], targets, strict=False)))
    assert "out of step" in alarms(list(zip(sources, targets[::-1], strict=True)))
    assert "the same text in 1,000 of 1,000" in alarms(list(zip(sources, sources, strict=True)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["multi30k", "iwslt14-partial", "wmt14/newstest2014.de"])
def test_real_corpora_raise_no_alarm_until_they_are_shifted(real_data, name, caplog):
    where = (None, [str(real_data / name)]) if "/" in name else (real_data / name, None)
    pairs = read_corpus(where[0], train_file=where[1], validation_size=None, test_size=None)["train"]
    assert not caplog.text and not alarms(sorted(pairs, key=lambda pair: len(pair[1])))
    assert not any(alarms(pairs[start : start + 30]) for start in range(0, 2400, 30))
    sources, targets = zip(*pairs, strict=True)
    assert "out of step" in alarms(list(zip(sources[1:], targets, strict=False)))


def test_a_cached_corpus_shows_its_pair_and_warnings_again(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    write_pairs(tmp_path, "train", [(source, source) for source, _ in PAIRS])
    write_pairs(tmp_path, "dev", [("Ja", "Yes"), ("Nein", ""), ("So", "Thus")])
    for _ in range(2):
        caplog.clear()
        corpus = open_corpus(tmp_path, validation_size=2)
        assert "de: {}\n  en: {}".format(*corpus.sample) in caplog.text and corpus.sample[0] in dict(PAIRS)
        for warning in ("same text", "validation_size is not used", "1 of its pairs have an empty side"):
            assert caplog.text.count(warning) == 1


@pytest.mark.parametrize("missing", [float("nan"), float("-inf"), None])
def test_a_missing_value_is_an_empty_side(tmp_path, missing):
    rows = [{"de": source, "en": target} for source, target in [*PAIRS, ("Ja", missing)]]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "a.json").write_text(json.dumps(rows))
    Dataset.from_dict({"de": [*"abcde"], "en": [1.5, 2.5, 3.5, 4.5, missing]}).to_parquet(tmp_path / "a.parquet")
    for path in tmp_path.iterdir():
        assert open_corpus(path).dropped == {"an empty side": 1}


def test_a_boolean_is_no_sentence(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"de": "wahr", "en": true}')
    with pytest.raises(UsageError, match=r"line 1: .*bool"):
        read_corpus(tmp_path)


@pytest.mark.parametrize(
    ("text", "numbered"),
    [
        ("de,en\na,b\n\ufeffDE,en\nc,d\n", False),
        ("de\ten\na\tb\nid\ten\tde\n1\td\tc\n", False),
        ("German;English\na;b\nGerman;English\nc;d\n", True),
    ],
)
def test_a_header_is_never_a_pair(tmp_path, text, numbered, caplog):
    (tmp_path / "a.csv").write_text(text)
    columns = {"source_column": "1", "target_column": "2"} if numbered else {}
    assert read_corpus(tmp_path, **columns)["train"] == [("a", "b"), ("c", "d")] and "a header" in caplog.text


@pytest.mark.parametrize("separator", ";|\t")
def test_with_no_header_commas_in_sentences_do_not_divide_them(tmp_path, separator):
    pairs = [("Ja, bitte", "Yes, please"), ("Nein, danke", "No, thanks")]
    (tmp_path / "a.csv").write_text("\n".join(map(separator.join, pairs)))
    assert read_corpus(tmp_path, source_column="1", target_column="2")["train"] == pairs


def test_a_separator_that_cannot_be_told_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("1,5;1.5\n2,5;2.5\n")
    with pytest.raises(UsageError, match="could be ',' or ';'"):
        read_corpus(tmp_path, source_column="1", target_column="2")


def test_each_file_of_a_pattern_is_read_once_or_named(tmp_path, caplog):
    for name, pairs in (("a.txt", PAIRS[:6]), ("b.txt", PAIRS[6:])):
        (tmp_path / name).write_text("de\ten\n" + "\n".join(map("\t".join, pairs)))
    assert read_corpus(None, train_file=[f"{tmp_path}/*.txt"])["train"] == PAIRS
    write_pairs(tmp_path, "news", PAIRS)
    assert read_corpus(None, train_file=[f"{tmp_path}/news.de", f"{tmp_path}/news.en"])["train"] == PAIRS
    assert not caplog.text
    (tmp_path / "talks.de").write_text("Ja\n")
    assert read_corpus(None, train_file=[f"{tmp_path}/*.de"])["train"] == PAIRS and "talks.de" in caplog.text


def test_a_standard_split_with_a_document_missing_is_refused(tmp_path):
    write_pairs(tmp_path, "train", text_pairs(30))
    for name in ("TED.dev2010", "TED.tst2010", "TED.tst2012"):
        for code in ("de", "en"):
            (tmp_path / f"IWSLT14.{name}.de-en.{code}.xml").write_text(f"<doc><seg>{code}</seg></doc>")
    with pytest.raises(UsageError, match=r"lacks tedx\.dev2012, ted\.tst2011"):
        read_corpus(tmp_path, standard_split="iwslt14")


HUB_SCRIPT = """
import hf_clr
for name, config in [("me/archive", None), ("me/tables", "en-de"), ("me/tables", None)]:
    corpus = {"dataset_name": name, "dataset_config_name": config, "source_lang": "en", "target_lang": "de"}
    print(hf_clr.prepare(**corpus, output_dir="out")["rows"]["train"])
"""


@pytest.mark.slow
def test_a_hub_pair_loads_in_the_other_direction_and_then_offline(tmp_path):
    write_pairs(tmp_path, "train", PAIRS)
    (tmp_path / "hub/me/archive/de/en").mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / "hub/me/archive/de/en/de-en.zip", "w") as archive:
        for name in ("train.de", "train.en"):
            archive.write(tmp_path / name, name)
    for code in ("de", "fr"):
        rows = [{"translation": {code: source, "en": target}} for source, target in PAIRS[:9]]
        Dataset.from_list(rows).to_json(tmp_path / f"hub/me/tables/{code}-en/train.jsonl")
    configs = "".join(f"- config_name: {pair}\n  data_files: {pair}/train.jsonl\n" for pair in ("de-en", "fr-en"))
    (tmp_path / "hub/me/tables/README.md").write_text(f"---\nconfigs:\n{configs}---\n")
    command = [sys.executable, "-c", HUB_SCRIPT]
    with hub(tmp_path / "hub", tmp_path / "cache") as environment:
        assert run(command, cwd=tmp_path, env=environment).stdout.split() == ["12", "9", "9"]
    assert run(command, cwd=tmp_path, env=environment | {"HF_HUB_OFFLINE": "1"}).stdout.split() == ["12", "9", "9"]
