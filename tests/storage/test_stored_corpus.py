"""A run of 0.2.0 goes on, though its corpus is now read, cleaned and held out in another way.

The corpus is in NFD. It has repeats, ranges of verses, line breaks in a memory, and a catalogue that is now refused.
"""

import json
import shutil
from pathlib import Path
from unicodedata import normalize

import pytest
from helpers import ROOT
from transformers import AutoTokenizer

import hf_clr
from hf_clr.data.trained_on import TrainedOn
from hf_clr.runs.folder import RunFolder
from hf_clr.tasks.translation.mix_trainer import MixTrainer

STORED = ROOT / "tests/stored/format-2-decomposed"
FILES = {"train_file": ["verses.tsv", "memory.tmx", "shop.po"], "source_lang": "de", "target_lang": "en"}
HELD_OUT = json.loads((STORED / "unfinished/held_out_pairs.json").read_text())["de:en"]


def letters(text):
    return "".join(filter(str.isalpha, normalize("NFC", text)))


HELD_OUT_SOURCES = {letters(source) for pairs in HELD_OUT.values() for source, _ in pairs}


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path, dirs_exist_ok=True))


@pytest.mark.slow
@pytest.mark.parametrize("is_by_recipe", [True, False])
def test_it_resumes_with_its_own_spelling_and_trains_on_no_held_out_pair(monkeypatch, caplog, is_by_recipe):
    rows = []

    def train(self, *args, stock=MixTrainer.train, **kwargs):
        rows.extend(self.train_dataset["input_ids"])
        return stock(self, *args, **kwargs)

    monkeypatch.setattr(MixTrainer, "train", train)
    run = RunFolder(Path("unfinished"))
    given = {name: run.settings()[name] for name in run.record()["given"]}
    with caplog.at_level("INFO", "hf_clr"):
        results = hf_clr.train("unfinished/recipe.yaml") if is_by_recipe else hf_clr.train(**given)
    assert results["updates"] == 12 and "Resuming from" in caplog.text
    assert "translated from nl" in caplog.text and "range of verses" in caplog.text
    assert json.loads(Path("unfinished/held_out_pairs.json").read_text())["de:en"] == HELD_OUT

    tokenizer = AutoTokenizer.from_pretrained("unfinished")
    assert not any(tokenizer.unk_token_id in ids for ids in rows)
    trained = {*map(letters, tokenizer.batch_decode(rows, skip_special_tokens=True))}
    assert len(trained) > 50 and not trained & HELD_OUT_SOURCES
    with pytest.raises(hf_clr.UsageError, match="translated from nl"):  # Though the corpus is in the cache by now.
        hf_clr.prepare(**FILES, output_dir="prepared")


def test_its_record_knows_the_sentences_in_either_spelling():
    learned = TrainedOn.load("unfinished")
    sources = [line.split("\t")[0] for line in Path("verses.tsv").read_text().splitlines()[1:]]
    expected = [letters(source) not in HELD_OUT_SOURCES for source in sources]
    for form in ("NFC", "NFD"):
        assert learned.holds(normalize(form, source) for source in sources).tolist() == expected


def test_its_model_is_still_given_text_as_it_is_spelt():
    translator = hf_clr.Translator.load("unfinished/checkpoint-6")
    assert translator.prepare("Ba\u0308cker") == "Ba\u0308cker"
