"""A run's folder holds its best model, and a useless one is called so."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import TINY, marian, text_pairs, trainer, weights, write_corpus
from safetensors.torch import load_file

import hf_clr
from hf_clr.runs.selection import Assessment, Selection
from hf_clr.tasks.translation.assessment import _broken_output


def results_in(folder):
    return json.loads((folder / "all_results.json").read_text())


def same_weights(one, other):
    one, other = (load_file(folder / "model.safetensors") for folder in (one, other))
    return all(torch.equal(one[name], other[name]) for name in one)


@pytest.fixture(scope="module")
def overfitting(tmp_path_factory):
    corpus = write_corpus(tmp_path_factory.mktemp("few"), (("train", 12), ("valid", 20), ("test", 4)))
    settings = {"max_steps": 90, "eval_steps": 10, "learning_rate": 2e-2, "dropout": 0, "generation_max_length": 12}
    return TINY | settings | {"dataset_name": corpus}


@pytest.mark.slow
@pytest.mark.parametrize(
    "saving", [{"save_steps": 10}, {"save_steps": 10, "save_total_limit": 1}, {"save_strategy": "no"}]
)
def test_an_overfitted_run_saves_and_tests_its_best_weights_whichever_checkpoints_it_keeps(
    overfitting, tmp_path, cli, saving
):
    output = cli("train", **overfitting, **saving, output_dir=tmp_path)[1]
    results, log = results_in(tmp_path), json.loads((tmp_path / "trainer_state.json").read_text())["log_history"]
    nll, step = min((entry["eval_nll"], entry["step"]) for entry in log if "eval_nll" in entry)
    assert step < 90 and (results["saved_update"], results["eval_nll"]) == (step, pytest.approx(nll))
    assert f"update {step} is the best" in output and {path.name for path in tmp_path.glob("_best/*")} <= {
        f"checkpoint-{step}"
    }
    corpus = overfitting["dataset_name"]
    losses = hf_clr.score(tmp_path, corpus / "valid.de", corpus / "valid.en")
    assert np.mean(losses) == pytest.approx(nll, rel=0.05)
    assert hf_clr.evaluate(tmp_path, dataset_name=corpus)["chrf"] == results["test_chrf"]


@pytest.mark.slow
def test_the_last_weights_can_be_asked_for(overfitting, tmp_path):
    results = hf_clr.train(**overfitting, save_steps=90, load_best_model_at_end=False, output_dir=tmp_path)
    assert results["eval_nll"] > results["best_eval_nll"] and same_weights(tmp_path, tmp_path / "checkpoint-90")


@pytest.mark.slow
@pytest.mark.parametrize("route", ["fine-tune", "lora", "continuation"])
def test_training_that_harms_leaves_the_starting_model_and_says_so_first(finished_run, corpus, tmp_path, cli, route):
    start = {"continue_from": finished_run} if route == "continuation" else {"model_name_or_path": finished_run}
    flags = {"dataset_name": corpus, "max_steps": 4, "learning_rate": 0.3, "generation_max_length": 8, "num_beams": 1}
    status, output, _ = cli("train", **start, **flags, lora_rank=2 if route == "lora" else None, output_dir=tmp_path)
    results = results_in(tmp_path)
    assert (
        status == 0
        and output.startswith("Training did not beat the starting model")
        and same_weights(tmp_path, finished_run)
    )
    assert results["eval_nll"] == results["before_eval_nll"] and results["test_chrf"] == results["before_test_chrf"]


@pytest.mark.slow
@pytest.mark.parametrize(("lead", "step"), [(1.0, 0), (0.6, 8), (0.0, 8)])
def test_clearly_better_translations_overrule_the_loss(tmp_path, lead, step):
    ours = trainer(tmp_path, max_steps=8, learning_rate=1e-2)
    (selection := Selection(ours, None)).note_start()
    ours.train()
    trained = weights(ours.model)

    def assess(_):
        is_start = torch.equal(weights(ours.model), weights(marian()))
        return Assessment(np.where(np.arange(100) < 100 * lead, 1, -1) * is_start)

    assert selection.choose(8, assess)[0].step == step
    assert torch.equal(weights(ours.model), trained if step else weights(marian()))


@pytest.mark.parametrize(
    ("translation", "fault"),
    [("Ex Ex Ex Ex", "100% repeat"), ("xaxaxaxaxaxa", "100% repeat"), (" . ", "100% are empty"), ("A dog.", None)],
)
def test_loops_and_empty_output_are_told_from_poor_translations(translation, fault):
    found = _broken_output([translation] * 3, [target for _, target in text_pairs(3)])
    assert fault in found if fault else found is None


@pytest.mark.slow
def test_a_useless_model_is_saved_and_fails_only_a_run_whose_rate_and_length_were_ours(tmp_path, cli, finished_run):
    corpus = write_corpus(tmp_path / "corpus", (("train", 8), ("valid", 8), ("test", 2)))
    flags = TINY | {"dataset_name": corpus, "initialization": "stock", "generation_max_length": 12}
    for _ in range(2):  # The second time, the run is finished.
        status, _, errors = cli("train", **flags, output_dir=tmp_path / "ours")
        assert status == 1 and "The model is useless" in errors.splitlines()[-1] and "Try a longer run" in errors
    assert (tmp_path / "ours" / "model.safetensors").exists() and "useless" in (
        tmp_path / "ours" / "README.md"
    ).read_text()
    status, output, _ = cli("train", **flags, max_steps=2, output_dir=tmp_path / "trial")
    assert status == 0 and output.splitlines()[-1] == results_in(tmp_path / "trial")["verdict"]
    assert results_in(tmp_path / "trial")["useless"]


@pytest.mark.slow
def test_a_model_that_translates_is_called_usable(tmp_path):
    corpus = write_corpus(tmp_path / "corpus", (("train", 1500), ("valid", 20), ("test", 2)))
    results = hf_clr.train(
        **TINY, dataset_name=corpus, optim="muon", learning_rate=1e-2, max_steps=300, output_dir=tmp_path / "run"
    )
    assert (results["useless"], results["verdict"]) == (False, "usable")


@pytest.mark.slow
def test_adapters_are_never_put_on_a_base_that_has_changed(finished_run, corpus, tmp_path, refusal):
    base, quick = (
        shutil.copytree(finished_run, tmp_path / "base"),
        {"max_steps": 2, "learning_rate": 1e-3, "generation_max_length": 4},
    )
    tuning = {
        "model_name_or_path": base,
        "dataset_name": corpus,
        "lora_rank": 2,
        "output_dir": tmp_path / "lora",
        **quick,
    }
    tuned = hf_clr.train(**tuning)
    shutil.copy(min(base.glob("checkpoint-*")) / "model.safetensors", base)
    further = hf_clr.train(continue_from=tmp_path / "lora", max_steps=1, output_dir=tmp_path / "further")
    assert further["before_eval_nll"] == pytest.approx(tuned["eval_nll"], abs=1e-5)
    assert "has changed since" in refusal("translate", tmp_path / "lora" / "checkpoint-2", corpus / "test.de")
    (tmp_path / "lora" / "all_results.json").unlink()
    with pytest.raises(hf_clr.UsageError, match="has changed since"):
        hf_clr.train(**tuning)
