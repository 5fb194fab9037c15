import shutil

import pytest
import torch
from helpers import ROOT, weights
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, GenerationConfig

import hf_clr
from hf_clr.storage.manifest import list_checkpoints


@pytest.mark.slow
def test_the_mean_of_the_last_checkpoints_translates(finished_run, cli, tmp_path):
    for _ in range(2):  # The second time replaces the first.
        assert cli("average", finished_run, last=3, output_dir=tmp_path)[0] == 0
    each = [weights(AutoModelForSeq2SeqLM.from_pretrained(path)) for path in list_checkpoints(finished_run)[-3:]]
    torch.testing.assert_close(weights(AutoModelForSeq2SeqLM.from_pretrained(tmp_path)), torch.stack(each).mean(0))
    translator = hf_clr.Translator.load(tmp_path)
    assert translator.profile == hf_clr.Translator.load(finished_run).profile and translator(["Der Hund hilft."])[0]


def test_a_language_model_is_averaged_too(tmp_path):
    run = ROOT / "tests/stored/format-1/language-model/run"
    averaged = AutoModelForCausalLM.from_pretrained(hf_clr.average(run, tmp_path, last=1))
    assert torch.equal(weights(averaged), weights(AutoModelForCausalLM.from_pretrained(run / "checkpoint-60")))


@pytest.mark.slow
@pytest.mark.parametrize(("last", "cause"), [(0, "at least 1"), (99, "has 6 checkpoints"), (2, "config.json")])
def test_bad_counts_and_another_models_folder_are_refused(finished_run, refusal, tmp_path, last, cause):
    (tmp_path / "config.json").write_text("mine")
    assert cause in refusal("average", finished_run, last=last, output_dir=tmp_path)
    assert "own model" in refusal("average", finished_run, last=2, output_dir=finished_run)
    assert (tmp_path / "config.json").read_text() == "mine"


def test_an_average_decodes_as_its_run_does_though_the_checkpoints_do_not(tmp_path):
    run = shutil.copytree(ROOT / "tests/stored/format-2/finished", tmp_path / "run")
    GenerationConfig.from_pretrained(run, num_beams=3, length_penalty=1.5).save_pretrained(run)
    own = GenerationConfig.from_pretrained(hf_clr.average(run, tmp_path / "average", last=1))
    assert (own.num_beams, own.length_penalty) == (3, 1.5)
