import json

import pytest
from helpers import quick_settings, text_pairs
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import hf_clr
from hf_clr.translation.evaluation_sets import load_evaluation_set
from hf_clr.translation.profile import TextProfile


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


def test_a_run_its_checkpoint_and_its_export_are_scored_on_the_pairs_that_it_held_out(tmp_path):
    pairs, run, served = tmp_path / "pairs.tsv", tmp_path / "run", tmp_path / "served"
    pairs.write_text("".join(f"{source}\t{target}\n" for source, target in text_pairs(100)))
    draw = {"source_column": 1, "target_column": 2, "split_seed": 1, "validation_size": 3, "test_size": 5}
    trained = hf_clr.train(**quick_settings(pairs, run, generation_max_length=4, **draw))
    hf_clr.export(run, served)
    (served / "Dockerfile").write_text("mine")
    hf_clr.export(run, served, quantization="int8")
    assert (served / "Dockerfile").exists() and not list(served.glob("_*"))
    for model in (run, run / "checkpoint-3", served):
        _, references = load_evaluation_set(model, TextProfile.load(model), {"dataset_name": str(pairs)}, "test")
        assert references == (run / "test_references.txt").read_text().splitlines() and len(references) == 5
    assert hf_clr.evaluate(run, dataset_name=pairs)["chrf"] == trained["test_chrf"]
