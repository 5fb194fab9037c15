"""A run that release 0.1 began goes on with the pairs and tokens that it had."""

import shutil

import pytest
from helpers import ROOT, text_pairs, write_pairs

from hf_clr.runs.settings import Recipe
from hf_clr.translation.encoding import Encoder, encode_split
from hf_clr.translation.parallel.corpus import load_corpus
from hf_clr.translation.parallel.first_release import FirstReleaseSettings
from hf_clr.translation.vocabulary import learn_vocabulary


def test_its_pairs_and_tokens_keep_their_faults(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"de": "Ja </s> nein", "en": NaN}\n{"de": "wahr", "en": true}')
    (tmp_path / "b.csv").write_text("de,en\nHund,dog\nde,en\n")
    write_pairs(tmp_path, "dev", text_pairs(3))
    files = {"train_file": ["a.jsonl", "b.csv"], "validation_file": ["dev.de", "dev.en"], "test_size": 0}
    corpus = load_corpus(FirstReleaseSettings(str(tmp_path), source_lang="de", target_lang="en", **files))
    sources, targets = corpus.raw("train")
    assert targets == ["nan", "True", "dog", "en"] and corpus.rows["validation"] == 6
    tokenizer = learn_vocabulary(corpus.table("train"), 4, 40, "de", "en")
    assert encode_split(corpus, "train", Encoder(tokenizer), 99)[:]["input_ids"] == tokenizer(sources)["input_ids"]


@pytest.mark.parametrize("overwrites", [False, True])
def test_only_such_a_run_is_read_so(tmp_path, finished_run, overwrites):
    stored = shutil.copytree(ROOT / "tests/stored/format-1/run", tmp_path / "run")
    folders = (stored, finished_run, tmp_path / "new")
    recipes = [Recipe("translation", (), {"output_dir": folder}, (), overwrites) for folder in folders]
    assert [recipe.resumes_first_reading for recipe in recipes] == [not overwrites, False, False]
