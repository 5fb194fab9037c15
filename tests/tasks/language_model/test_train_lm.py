"""`hf-clr train-lm`, and the other verbs on its runs."""

import json
import shutil

import pytest
import torch
import yaml
from helpers import ROOT, AppliedRates, as_flags, on_two_processes, run, text_pairs, weights
from transformers import AutoModelForCausalLM, pipeline

import hf_clr
from hf_clr.analysis.grid import read_grid
from hf_clr.config.flags import parse_flags
from hf_clr.config.recipes import read_recipe
from hf_clr.runs.driver import Run
from hf_clr.runs.folder import RunFolder
from hf_clr.tasks.language_model.task import SETTINGS, LanguageModelTask

SMALL = {"embedding_size": 12, "hidden_size": 16, "num_hidden_layers": 2, "per_device_train_batch_size": 4}
SMALL |= {"window_length": 12, "learning_rate": 0.02, "num_train_epochs": 3, "cache_window": 30}
NO_DROPOUT = {f"{place}_dropout": 0 for place in ("embedding", "input", "hidden", "output", "weight")}
AVERAGED = {"optim": "sgd", "learning_rate": 30, "lr_scheduler_type": "constant", "weight_averaging": "nt_asgd"}
AVERAGED |= {"averaging_patience": 0, "load_best_model_at_end": True, "num_train_epochs": 5, "finetune_epochs": 3}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "story.txt"
    path.write_text("".join(f"{target}\n" for _, target in text_pairs(100)))
    return path


@pytest.fixture(scope="module")
def lm_run(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("lm") / "run"
    hf_clr.train_lm(dataset_name=text, output_dir=folder, **SMALL)
    return folder


def results_of(folder):
    return json.loads((folder / "all_results.json").read_text())


def weights_of(folder):
    return weights(AutoModelForCausalLM.from_pretrained(folder))


def unfinish(folder, last_kept):
    """Leave the folder as a kill after this checkpoint would."""
    for path in last_kept.parent.glob("checkpoint-*"):
        if int(path.name.split("-")[1]) > int(last_kept.name.split("-")[1]):
            shutil.rmtree(path)
    for name in ("all_results.json", "model.safetensors"):
        (folder / name).unlink()


@pytest.mark.slow
def test_a_run_learns_and_evaluate_repeats_its_scores(lm_run, text, cli):
    results, scores = results_of(lm_run), hf_clr.evaluate(lm_run, dataset_name=text)
    assert results["test_perplexity"] < 0.7 * json.loads((lm_run / "config.json").read_text())["vocab_size"]
    for name in ("perplexity", "cache_perplexity"):
        assert scores[name] == pytest.approx(results[f"test_{name}"])
    status, output, _ = cli("evaluate", lm_run, dataset_name=text)
    assert status == 0 and f"{results['test_perplexity']:.2f}" in output


@pytest.mark.slow
def test_another_text_is_scored_whole_and_its_unknown_words_are_counted(lm_run, text, tmp_path):
    (tmp_path / "mine.txt").write_text(f"{text.read_text().split()[0]} zebra quagga\n")
    scores = hf_clr.evaluate(lm_run, dataset_name=tmp_path / "mine.txt")
    assert (scores["tokens"], scores["unknown_words"]) == (4, 2)


@pytest.mark.slow
def test_scoring_what_was_trained_on_gives_its_share(lm_run, text, tmp_path, cli):
    (tmp_path / "start.txt").write_text("\n".join(text.read_text().splitlines()[:20]))
    assert "100.0% of the set was trained on" in cli("evaluate", lm_run, dataset_name=tmp_path / "start.txt")[1]
    assert "trained on, and without that" in cli("evaluate", lm_run, test_file=text)[1]
    assert "trained on" not in cli("evaluate", lm_run, dataset_name=text)[1]


@pytest.mark.slow
def test_evaluate_names_what_is_missing(lm_run, text, refusal):
    assert "no model folder" in refusal("evaluate", lm_run / "typo", dataset_name=text, cache_window=5)
    assert "--test_file" in refusal("evaluate", lm_run)


@pytest.mark.slow
def test_a_finite_loss_far_worse_than_guessing_is_a_divergence(tmp_path, text, cli):
    settings = SMALL | {"optim": "sgd", "learning_rate": 1e6, "max_steps": 4}
    status, _, errors = cli("train-lm", **settings, dataset_name=text, output_dir=tmp_path)
    assert status == 1 and "worse than guessing" in errors and RunFolder(tmp_path).status == "diverged"


@pytest.mark.slow
def test_settings_with_no_effect_are_named(tmp_path, text, cli):
    settings = SMALL | {"num_hidden_layers": 1, "per_device_eval_batch_size": 3, "max_steps": 1}
    errors = cli("train-lm", **settings, dataset_name=text, test_file=text, test_size=3, output_dir=tmp_path)[2]
    assert all(f"{name} is not used" in errors for name in ("hidden_size", "per_device_eval_batch_size", "test_size"))


@pytest.mark.slow
def test_the_saved_model_writes_through_a_stock_pipeline(lm_run, text):
    prompt = " ".join(text.read_text().split()[:2])
    write = pipeline("text-generation", str(lm_run), return_full_text=False, do_sample=False)
    written = write(prompt, min_new_tokens=3, max_new_tokens=3)[0]["generated_text"].split()
    assert len(written) == 3 and {*written} <= {*text.read_text().split()}


@pytest.mark.slow
def test_the_trainer_equals_a_plain_loop_with_carried_state_and_a_rescaled_rate(tmp_path, text):
    def assembled():
        settings = SMALL | {"optim": "sgd", "learning_rate": 5, "lr_scheduler_type": "constant", "weight_decay": 1e-3}
        settings |= NO_DROPOUT | {"dataset_name": text, "output_dir": tmp_path, "num_train_epochs": 2}
        driver = Run(LanguageModelTask, settings)
        return driver.build(*driver.load())[1]

    ours, plain, scheduled = assembled(), assembled(), AppliedRates()
    ours.add_callback(scheduled)
    ours.train()
    model, windows = plain.model.train(), plain.train_dataset
    for epoch in range(2):
        windows.set_epoch(epoch)
        cache = None
        for batch in map(windows.__getitem__, range(len(windows))):
            output = model(batch["input_ids"], shift_labels=batch["shift_labels"], cache=cache)
            cache = [[part.detach() for part in layer] for layer in output.cache]
            model.zero_grad()
            output.loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            torch.optim.SGD(model.parameters(), 5 * batch["input_ids"].shape[1] / 12, weight_decay=1e-3).step()
    torch.testing.assert_close(weights(ours.model), weights(model), atol=1e-4, rtol=1e-3)
    assert {*scheduled.rates} == {5}


@pytest.mark.slow
@pytest.mark.parametrize("accumulation", [1, 2])
def test_a_run_resumes_exactly_within_a_later_epoch(tmp_path, text, accumulation):
    settings = SMALL | {"save_steps": 7, "gradient_accumulation_steps": accumulation, "save_total_limit": None}
    whole = hf_clr.train_lm(dataset_name=text, output_dir=tmp_path, **settings)
    expected = weights_of(tmp_path)
    unfinish(tmp_path, tmp_path / f"checkpoint-{whole['updates'] // 14 * 7 + 7}")
    assert hf_clr.train_lm(dataset_name=text, output_dir=tmp_path, **settings)["eval_nll"] == whole["eval_nll"]
    assert weights_of(tmp_path).equal(expected)


@pytest.mark.slow
def test_fine_tuning_follows_nt_asgd_resumes_and_saves_the_model_that_it_scored(tmp_path, text):
    settings = SMALL | AVERAGED | {"dataset_name": text, "output_dir": tmp_path, "save_total_limit": None}
    whole, expected = hf_clr.train_lm(**settings), weights_of(tmp_path)
    assert whole["averaging_began"] and whole["epoch"] > 5 and whole["eval_nll"] <= whole["before_eval_nll"]
    assert hf_clr.evaluate(tmp_path, dataset_name=text, split="validation")["nll"] == pytest.approx(whole["eval_nll"])
    stage = (tmp_path / "finetune-checkpoints").glob("checkpoint-*")
    unfinish(tmp_path, min(stage, key=lambda path: int(path.name.split("-")[1])))
    resumed = hf_clr.train_lm(**settings)
    assert weights_of(tmp_path).equal(expected) and resumed["updates"] == whole["updates"]


@pytest.mark.slow
def test_two_processes_share_the_columns_of_one(tmp_path, text):
    settings = SMALL | NO_DROPOUT | {"dataset_name": text, "optim": "sgd", "learning_rate": 3, "num_train_epochs": 2}
    alone = hf_clr.train_lm(**settings, output_dir=tmp_path / "one")
    flags = as_flags(settings | {"output_dir": tmp_path / "two", "per_device_train_batch_size": 2})
    assert run(on_two_processes("-m", "hf_clr", "train-lm", *flags)).stdout.count("Test perplexity:") == 1
    torch.testing.assert_close(weights_of(tmp_path / "two"), weights_of(tmp_path / "one"), atol=1e-4, rtol=1e-3)
    assert results_of(tmp_path / "two")["num_processes"] == 2
    assert results_of(tmp_path / "two")["eval_nll"] == pytest.approx(alone["eval_nll"], rel=1e-4)
    assert len([*(tmp_path / "two" / f"checkpoint-{alone['updates']}").glob("lstm_state_*")]) == 2


@pytest.mark.slow
def test_with_no_rate_a_search_finds_one_and_leaves_no_trace(tmp_path, text, cli, monkeypatch):
    monkeypatch.setattr("hf_clr.range_test.search.MOST_COST", 100)
    settings = SMALL | {"dataset_name": text, "learning_rate": None}
    hf_clr.train_lm(**settings, output_dir=tmp_path / "found")
    bounds = json.loads((tmp_path / "found" / "range_test.json").read_text())
    given = {"learning_rate": bounds["max_lr"], "base_lr": bounds["base_lr"]}
    hf_clr.train_lm(**settings | given, output_dir=tmp_path / "given")
    assert weights_of(tmp_path / "found").equal(weights_of(tmp_path / "given"))
    assert cli("range-test", **settings, task="language_model", output_dir=tmp_path / "alone")[0] == 0
    assert json.loads((tmp_path / "alone" / "range_test.json").read_text())["max_lr"] == bounds["max_lr"]


@pytest.mark.slow
def test_a_saved_model_trains_on(lm_run, text, tmp_path, refusal):
    settings = {"model_name_or_path": lm_run, "dataset_name": text, "output_dir": tmp_path, "learning_rate": 1e-9}
    assert "embedding_size is 5" in refusal("train-lm", **settings, embedding_size=5)
    results = hf_clr.train_lm(**settings, max_steps=1, weight_dropout=0.1)
    assert results["eval_nll"] == pytest.approx(results_of(lm_run)["eval_nll"])
    assert json.loads((tmp_path / "config.json").read_text())["weight_dropout"] == 0.1


@pytest.mark.slow
def test_report_and_landscape_read_a_language_models_run(lm_run, tmp_path, cli):
    assert cli("report", lm_run.parent, output_dir=tmp_path / "report")[0] == 0
    assert "test_cache_perplexity" in (tmp_path / "report" / "runs.csv").read_text()
    assert cli("landscape", lm_run, output_dir=tmp_path, grid_size=3)[0] == 0
    centre = json.loads((tmp_path / "landscape.json").read_text())["final_loss"]
    assert centre == pytest.approx(results_of(lm_run)["eval_nll"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ptb", "ptb-small", "wikitext-2", "ablations/no-nt-asgd"])
def test_a_recipe_trains_and_scores(tmp_path, text, name):
    short = {"embedding_size": 8, "hidden_size": 8, "per_device_train_batch_size": 4, "max_steps": 2}
    short |= {"dataset_name": text, "dataset_config_name": None}
    results = hf_clr.train_lm(ROOT / "recipes" / f"{name}.yaml", output_dir=tmp_path, **short)
    stages = 2 if name in ("ptb", "wikitext-2") else 1
    saved = hf_clr.evaluate(tmp_path, dataset_name=text)["cache_perplexity"]
    assert results["updates"] == 2 * stages and results["test_cache_perplexity"] == pytest.approx(saved)


def test_each_trial_of_the_ablation_sweep_changes_the_papers_recipe_in_its_own_way(tmp_path):
    seen = set()
    for trial in read_grid(ROOT / "recipes/sweeps/ptb-ablations.yaml", {"dataset_name": "ptb"}):
        recipe, flags = parse_flags(trial.words, "train", SETTINGS)
        flags |= {"dataset_name": "ptb", "output_dir": tmp_path}
        seen.add(yaml.dump(Run(LanguageModelTask, read_recipe(ROOT / recipe) | flags).recipe.values))
    assert len(seen) == 9


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"max_tokens": 100}, "takes no max_tokens"),
        ({"weight_dropout": 1.5}, "weight_dropout must be"),
        ({"finetune_epochs": 2}, "nt_asgd"),
        ({"window_lenght": 5}, "window_length"),
        ({"data_seed": -1}, "data_seed must be a whole number"),
        ({"per_device_train_batch_size": 5000}, "too few"),
    ],
)
def test_bad_settings_are_refused(tmp_path, text, refusal, flags, cause):
    assert cause in refusal("train-lm", **SMALL | flags, dataset_name=text, output_dir=tmp_path)


@pytest.mark.slow
def test_each_verb_refuses_the_other_tasks_input(lm_run, text, tmp_path, refusal):
    assert "train-lm" in refusal("train", ROOT / "recipes/ptb.yaml", dataset_name=text, output_dir=tmp_path)
    assert "hf-clr train" in refusal("train-lm", ROOT / "recipes/multi30k.yaml", output_dir=tmp_path)
    assert "awd_lstm" in refusal("export", lm_run, output_dir=tmp_path)
