"""What each released format stored still opens, whole."""

import json
import shutil

import pytest
import torch
import yaml
from helpers import ROOT, marian, quick_settings, rows, trainer
from safetensors.torch import load_file

import hf_clr
from hf_clr.runs.folder import RunFolder

RUNS = ["format-1-682eec7", "format-2", "format-2-aca4abb"]
CLOSE = {"atol": 2e-3, "rtol": 0}


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Works in a copy of a stored folder, since its runs name their corpus by a relative path."""
    return lambda name: monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored" / name, tmp_path, dirs_exist_ok=True))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "_lock"}


def last_weights(run):
    """A key's bias has no effect, so Adam moves it by rounding errors, which differ between machines."""
    stored = load_file(run / "checkpoint-12/model.safetensors")
    return {name: weight for name, weight in stored.items() if "k_proj.bias" not in name}


def lines(path):
    return path.read_text().splitlines()


@pytest.mark.slow
def test_the_earliest_run_opens_translates_and_resumes(enter, tmp_path):
    enter("format-1")
    run = RunFolder(tmp_path / "run")
    stored, translations = run.results(), lines(run.path / "test_translations.txt")
    assert run.is_finished and run.history()[-1]["step"] == stored["updates"]
    assert hf_clr.RangeTestResult.load(run.path).max_lr == stored["learning_rate"]
    assert hf_clr.translate(run.path, lines(tmp_path / "corpus" / "test.de")) == translations

    (run.path / "all_results.json").unlink()
    assert hf_clr.train("run/recipe.yaml")["eval_nll"] == pytest.approx(stored["eval_nll"], rel=1e-3)


@pytest.mark.slow
def test_the_earliest_language_model_scores_and_resumes(enter, tmp_path):
    enter("format-1/language-model")
    stored = pytest.approx(RunFolder(tmp_path / "run").results()["test_cache_perplexity"], rel=1e-4)
    assert hf_clr.evaluate("run", dataset_name="text.txt")["cache_perplexity"] == stored
    (tmp_path / "run" / "all_results.json").unlink()
    assert hf_clr.train_lm("run/recipe.yaml")["test_cache_perplexity"] == stored


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_is_read_without_a_write(enter, tmp_path, name):
    enter(name)
    run, before = tmp_path / "finished", contents(tmp_path)
    stored = json.loads((run / "all_results.json").read_text())
    assert stored.items() <= hf_clr.train("finished/recipe.yaml").items()
    assert hf_clr.translate(run, lines(run / "test_sources.txt")) == lines(run / "test_translations.txt")
    assert hf_clr.evaluate("finished", dataset_name="pairs.tsv")["bleu"] == stored["test_bleu"]
    assert hf_clr.RangeTestResult.load(run).max_lr == stored["learning_rate"]
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", RUNS)
def test_an_unfinished_run_ends_where_it_would_have(enter, tmp_path, name):
    enter(name)
    hf_clr.train("unfinished/recipe.yaml")
    torch.testing.assert_close(last_weights(tmp_path / "unfinished"), last_weights(tmp_path / "finished"), **CLOSE)
    assert lines(tmp_path / "unfinished/test_sources.txt") == lines(tmp_path / "finished/test_sources.txt")
    assert yaml.safe_load((tmp_path / "unfinished/recipe.yaml").read_text())["hf_clr"]["format_version"] == 3


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_recipe_means_what_it_meant(enter, tmp_path, name):
    enter(name)
    stored, results = RunFolder(tmp_path / "finished"), hf_clr.train("finished/recipe.yaml", output_dir="again")
    assert (stored.settings() | {"output_dir": "again"}).items() <= RunFolder(tmp_path / "again").settings().items()
    assert results["eval_nll"] == pytest.approx(stored.results()["eval_nll"], rel=0.02)


def test_a_scripts_checkpoint_goes_on_with_its_own_automatic_recipe(enter, tmp_path):
    enter("format-2-aca4abb")
    given = {"max_steps": 12, "learning_rate": 3e-3, "max_tokens": 256, "save_strategy": "steps", "save_steps": 6}
    trainer("resumed", marian(0.1), rows(40), auto_recipe=True, **given).train("script/checkpoint-6")
    torch.testing.assert_close(last_weights(tmp_path / "resumed"), last_weights(tmp_path / "script"), **CLOSE)


@pytest.mark.slow
def test_a_run_that_averaged_its_cycles_ends_goes_on_from_its_raw_weights(enter, tmp_path):
    enter("format-1-682eec7")
    assert len(hf_clr.translate("cycle-ends/checkpoint-9", ["ein hund"])) == 1
    recipe = yaml.safe_load((tmp_path / "cycle-ends/recipe.yaml").read_text())
    plain = {name: recipe[name] for name in recipe if name not in ("hf_clr", "weight_averaging")}
    assert hf_clr.train("cycle-ends/recipe.yaml")["updates"] == 12
    hf_clr.train(**plain | {"output_dir": "plain"})
    torch.testing.assert_close(last_weights(tmp_path / "cycle-ends"), last_weights(tmp_path / "plain"), **CLOSE)


@pytest.mark.slow
def test_a_run_whose_prefix_took_a_neighbour_too_resumes_on_its_own_files(tmp_path, corpus, caplog):
    data = shutil.copytree(corpus, tmp_path / "corpus")
    for side in ("de", "en"):
        shutil.copy(data / f"test.{side}", data / f"train-old.{side}")
    settings = quick_settings(data, tmp_path / "run", max_steps=4, save_steps=2, generation_max_length=4)
    hf_clr.train(**settings, train_file=["train[._-]*"])
    recipe = yaml.safe_load((path := tmp_path / "run/recipe.yaml").read_text())
    recipe |= {"train_file": ["train"], "hf_clr": recipe["hf_clr"] | {"format_version": 1}}
    path.write_text(yaml.safe_dump(recipe, sort_keys=False))
    (tmp_path / "run/all_results.json").unlink()
    shutil.rmtree(tmp_path / "run/checkpoint-4")
    with caplog.at_level("INFO", "hf_clr"):
        assert hf_clr.train(path)["updates"] == 4
    assert "has an older format" in caplog.text and "Resuming from" in caplog.text


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "recipe.yaml").write_text(json.dumps({"hf_clr": {"format_version": 99}}))
    with pytest.raises(hf_clr.UsageError, match="newer hf-clr"):
        RunFolder(tmp_path).settings()
