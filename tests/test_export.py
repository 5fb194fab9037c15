import json

import pytest
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import hf_clr


def test_an_export_translates_and_scores_as_its_run_does(finished_run, corpus, cli, tmp_path):
    sources = (corpus / "train.de").read_text().splitlines()[:100]
    expected = hf_clr.translate(finished_run, sources, num_beams=1)
    for quantization, least in (("float32", 99), ("int8", 70)):
        assert cli("export", finished_run, output_dir=tmp_path / quantization, quantization=quantization)[0] == 0
        exported = hf_clr.translate(tmp_path / quantization, sources, num_beams=1)
        assert sum(a == b for a, b in zip(exported, expected, strict=True)) >= least
    scores = json.loads(cli("evaluate", tmp_path / "float32", "--json", dataset_name=corpus)[1])
    assert scores["chrf"] == pytest.approx(hf_clr.evaluate(finished_run, dataset_name=corpus)["chrf"], abs=3)


def test_an_export_never_replaces_other_files(finished_run, refusal):
    assert "not an export" in refusal("export", finished_run, output_dir=finished_run)


def test_a_drifted_pad_embedding_is_refused(finished_run, tmp_path, refusal):
    model = AutoModelForSeq2SeqLM.from_pretrained(finished_run)
    model.get_input_embeddings().weight.data[-1] = 0.1
    for part in (model, AutoTokenizer.from_pretrained(finished_run)):
        part.save_pretrained(tmp_path / "model")
    assert "<pad>" in refusal("export", tmp_path / "model", output_dir=tmp_path / "out")
