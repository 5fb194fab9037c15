import json
import shutil

import pytest
import torch
from helpers import ROOT, quick_settings, text_pairs, write_pairs
from safetensors.torch import load_file

import hf_clr
from hf_clr.runs.driver import Run
from hf_clr.runs.folder import RunFolder
from hf_clr.tasks.translation.task import TranslationTask

pytestmark = pytest.mark.slow

BRIEF = {"generation_max_length": 4, "num_beams": 1, "disable_tqdm": True}


def content(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def only_training(folder, pairs):
    folder.mkdir(exist_ok=True)
    write_pairs(folder, "train", pairs)
    return folder


def moments(checkpoint):
    return torch.load(checkpoint / "optimizer.pt", weights_only=True)["state"]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Under Muon, with held-out sets that were drawn from the training set."""
    root = tmp_path_factory.mktemp("first")
    corpus = only_training(root / "corpus", text_pairs(200))
    hf_clr.train(**quick_settings(corpus, root / "run", optim="muon", max_steps=8, **BRIEF))
    return root / "run"


def test_it_keeps_the_weights_the_moments_and_the_settings_and_leaves_the_first_run_alone(tmp_path, first):
    before = content(first)
    still = {"learning_rate": 1e-30, "max_steps": 2}
    results = hf_clr.train(continue_from=first, output_dir=tmp_path, **still)
    assert content(first) == before
    old, new = (load_file(folder / "model.safetensors") for folder in (first, tmp_path))
    assert all(torch.allclose(old[name], new[name], 0, 1e-20) for name in old)
    assert results["eval_nll"] == RunFolder(first).results()["eval_nll"] and results["optim"] == "muon"
    assert {state["step"].item() for state in moments(tmp_path / "checkpoint-2").values() if "step" in state} == {10}
    assert (tmp_path / "vocab.json").read_bytes() == before[first.joinpath("vocab.json").relative_to(first)]
    assert "Continued from" in (tmp_path / "README.md").read_text()


def test_it_learns_more_and_resumes_exactly_even_when_the_first_run_is_gone(tmp_path, first):
    copy, whole, broken = shutil.copytree(first, tmp_path / "first"), tmp_path / "whole", tmp_path / "broken"
    settings = {"continue_from": copy, "max_steps": 8, "save_steps": 4, "save_strategy": "steps"}
    results, earlier = hf_clr.train(output_dir=whole, **settings), RunFolder(first).results()
    assert results["eval_nll"] < earlier["eval_nll"] and results["learning_rate"] == earlier["learning_rate"]
    shutil.copytree(whole, broken, ignore=shutil.ignore_patterns("checkpoint-8", "all_results.json"))
    shutil.rmtree(copy)
    hf_clr.train(output_dir=broken, **settings)
    assert (broken / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()


@pytest.mark.parametrize("has_kept_sets", [True, False])
def test_a_larger_corpus_has_the_same_held_out_sets_and_trains_on_none_of_them(tmp_path, first, has_kept_sets):
    larger, copy = only_training(tmp_path / "larger", text_pairs(500)), shutil.copytree(first, tmp_path / "first")
    sets = json.loads((copy / "held_out_pairs.json").read_text())["de:en"]
    if not has_kept_sets:
        (copy / "held_out_pairs.json").unlink()
    settings = {"continue_from": copy, "output_dir": tmp_path / "new", "dataset_name": larger, "max_steps": 1}
    (corpus,) = Run(TranslationTask, settings).load()[1].corpora
    assert {split: [*map(list, zip(*corpus.raw(split), strict=True))] for split in sets} == sets
    held_out = {source for pairs in sets.values() for source, _ in pairs}
    assert corpus.rows["train"] == 500 - len(held_out) and not held_out & {*corpus.raw("train")[0]}
    results = hf_clr.train(**settings)
    assert (tmp_path / "new/test_sources.txt").read_bytes() == (first / "test_sources.txt").read_bytes()
    assert hf_clr.evaluate(tmp_path / "new", dataset_name=larger)["chrf"] == results["test_chrf"]


def test_a_run_in_the_first_format_is_continued_at_its_found_rate(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored"))
    results = hf_clr.train(continue_from="run", output_dir="more", max_steps=2)
    assert results["learning_rate"] == hf_clr.RangeTestResult.load("run").max_lr
    assert results["optim"] == "adamw_torch_fused"


def test_adapters_go_on_from_where_they_were(tmp_path, corpus, finished_run):
    changes = {"model_name_or_path": finished_run, "lora_rank": 2, "architecture": None, "vocab_size": None}
    tuned = hf_clr.train(**quick_settings(corpus, tmp_path / "tuned", **changes, **BRIEF))
    again = hf_clr.train(
        continue_from=tmp_path / "tuned", output_dir=tmp_path / "more", max_steps=1, learning_rate=1e-30
    )
    assert again["eval_nll"] == pytest.approx(tuned["eval_nll"], abs=1e-5) != tuned["before_eval_nll"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"max_steps": None}, "needs a further budget"),
        ({"architecture": "small"}, "cannot change architecture, which is tiny"),
        ({"source_lang": "fr"}, "cannot change source_lang"),
        ({"continue_from": "nowhere"}, "nowhere is not one"),
        ({"output_dir": "."}, "outside it"),
        ({"output_dir": "more"}, "outside it"),
    ],
)
def test_a_bad_value_is_refused_before_any_work(tmp_path, first, refusal, changes, cause):
    before, flags = content(first), {"continue_from": first, "output_dir": tmp_path / "new", "max_steps": 2} | changes
    flags["output_dir"] = first / flags["output_dir"]
    assert cause in refusal("train", **flags)
    assert content(first) == before and not (tmp_path / "new").exists()


def test_an_unfinished_run_is_sent_to_its_own_command(tmp_path, first, refusal):
    copy = shutil.copytree(first, tmp_path / "first", ignore=shutil.ignore_patterns("all_results.json"))
    assert "is unfinished" in refusal("train", continue_from=copy, output_dir=tmp_path / "new", max_steps=2)
