"""`auto_recipe` on the command line."""

import json
import re

import numpy as np
import pytest
import yaml
from helpers import ROOT, SHAPE, quick_settings, text_pairs, write_corpus
from transformers import AutoTokenizer, MarianConfig, MarianMTModel, Seq2SeqTrainer

import hf_clr
from hf_clr.decoding.generation import with_settings
from hf_clr.runs.folder import RunFolder
from hf_clr.tasks.translation import choosing

pytestmark = pytest.mark.slow
BRIEF = {"config_overrides": SHAPE, "num_beams": 1, "generation_max_length": 4, "optim": "muon", "learning_rate": 5e-3}


@pytest.fixture
def bare(corpus, tmp_path):
    return {"dataset_name": corpus, "source_lang": "de", "target_lang": "en", "output_dir": tmp_path / "run"}


def planned(recipe=None, **settings):
    return hf_clr.train(recipe, **settings, dry_run=True)["settings"]


def test_a_dry_run_prints_the_choices_and_the_time_and_writes_nothing(bare, cli, tmp_path):
    status, output, errors = cli("train", "--dry_run", **bare)
    assert status == 0 and not output and not [*tmp_path.iterdir()]
    assert all(part in errors for part in ("architecture tiny", "vocab_size", "max_steps", "Training will take"))


def test_a_flag_wins_and_a_given_rate_turns_the_choosing_off(bare):
    settings = planned(**bare, dropout=0.1, weight_decay=0, per_device_train_batch_size=4, num_train_epochs=50)
    assert (settings["dropout"], settings["weight_decay"], settings["optim"]) == (0.1, 0, "muon")
    assert not {"max_tokens", "max_steps"} & settings.keys()
    plain = planned(**bare, learning_rate=1e-3, config_overrides=SHAPE)
    assert (plain["max_tokens"], plain["initialization"], plain["num_train_epochs"]) == (4096, "stock", 3)
    assert planned(**bare, learning_rate=1e-3, auto_recipe=True)["optim"] == "muon"


def test_a_papers_recipe_with_a_searched_peak_is_still_the_papers(bare):
    small = {"architecture": "tiny", "config_overrides": SHAPE, "vocab_size": 150, "max_dropped_share": 1}
    settings = planned(ROOT / "recipes/paper.yaml", **bare, **small)
    assert (settings["weight_decay"], settings["subword_dropout"], settings["initialization"]) == (0, 0, "stock")


def test_what_suits_only_a_brief_run_reaches_neither_its_continuation_nor_a_sweep(bare, tmp_path, monkeypatch):
    def brief_run_settings(folder, **settings):
        hf_clr.train(**settings | {"output_dir": tmp_path / folder}, max_steps=2)
        return {"hold_fraction", "optim_args"} & yaml.safe_load((tmp_path / folder / "recipe.yaml").read_text()).keys()

    assert len(brief_run_settings("chosen", **bare, **BRIEF)) == 2
    assert len(brief_run_settings("given", **bare, **BRIEF, hold_fraction=0.2)) == 2
    assert not brief_run_settings("further", continue_from=tmp_path / "chosen")
    assert brief_run_settings("kept", continue_from=tmp_path / "given") == {"hold_fraction"}
    monkeypatch.setenv("HF_CLR_SWEEP_ID", "one")
    assert not brief_run_settings("trial", **bare, **BRIEF)


REGULARISERS = ("dropout", "subword_dropout", "joined_share", "swapped_share", "consistency_weight", "weight_decay")


def test_a_long_continuation_of_a_brief_run_is_regularised_as_a_new_run_of_its_length(bare, tmp_path):
    hf_clr.train(**bare, **BRIEF, max_steps=2)
    first = RunFolder(bare["output_dir"]).settings()
    week = {"output_dir": tmp_path / "long", "max_minutes": 10_000}
    further = planned(continue_from=bare["output_dir"], **week)
    new = planned(**bare | week, **BRIEF, max_tokens=first["max_tokens"])
    for name in (*REGULARISERS, "max_epochs", "eval_steps", "save_steps"):
        assert further[name] == new[name] > (first.get(name) or 0)
    for name in ("max_tokens", "learning_rate", "vocab_size", "initialization", "next_word_attention"):
        assert further[name] == first[name]
    assert not further["two_way_share"]
    assert not planned(continue_from=bare["output_dir"], **week, auto_recipe=False)["subword_dropout"]


@pytest.mark.parametrize("first_epochs", [1, 5000])
def test_a_continuation_of_many_epochs_saves_and_evaluates_about_ten_times(bare, tmp_path, monkeypatch, first_epochs):
    with monkeypatch.context() as patch:
        patch.setattr("hf_clr.auto.workload.Workload.epochs", first_epochs)
        hf_clr.train(**bare, **BRIEF, max_steps=2)
    further = planned(continue_from=bare["output_dir"], output_dir=tmp_path / "further", max_steps=1000)
    for kind in ("save", "eval"):
        assert (further[f"{kind}_strategy"], further[f"{kind}_steps"]) == ("steps", 100)


def test_a_continuation_lowers_no_regulariser_and_keeps_what_was_ever_given(bare, tmp_path, monkeypatch):
    def train(name, **settings):
        hf_clr.train(**settings | {"output_dir": tmp_path / name}, max_steps=2)
        stored = RunFolder(tmp_path / name).settings()
        return {name: stored[name] for name in REGULARISERS}

    train("first", **bare, **BRIEF, subword_dropout=0)
    train("second", continue_from=tmp_path / "first")
    with monkeypatch.context() as patch:
        patch.setattr("hf_clr.auto.workload.Workload.epochs", 200)
        long = train("long", continue_from=tmp_path / "second")
    assert [name for name, value in long.items() if not value] == ["subword_dropout"]
    assert train("brief", continue_from=tmp_path / "long") == long


def test_a_continuation_resumes_with_what_was_chosen_for_it(bare, tmp_path, monkeypatch):
    hf_clr.train(**bare, **BRIEF, max_steps=2)
    further = tmp_path / "further"
    settings = {"continue_from": bare["output_dir"], "output_dir": further, "max_steps": 4}
    with monkeypatch.context() as patch:
        patch.setattr("hf_clr.auto.workload.Workload.epochs", 200)
        whole = hf_clr.train(**settings, save_steps=2)
    assert RunFolder(further).settings()["consistency_weight"]
    (further / "all_results.json").unlink()
    (further / "checkpoint-4").rename(tmp_path / "lost")
    assert hf_clr.train(**settings, save_steps=2)["eval_nll"] == whole["eval_nll"]


def test_a_run_stores_its_choices_and_never_asks_the_rule_again(bare, monkeypatch, tmp_path, refusal):
    monkeypatch.setattr("hf_clr.auto.workload.Workload.epochs", 12)
    expected, folder = planned(**bare, **BRIEF), bare["output_dir"]
    first = hf_clr.train(**bare, **BRIEF)
    assert RunFolder(folder).settings() == expected and first["updates"] == expected["max_steps"]
    assert len(RunFolder(folder).checkpoints()) <= 11 and "max_steps" not in RunFolder(folder).record()["given"]

    monkeypatch.setattr(choosing, "make_plan", None)
    (folder / "all_results.json").unlink()
    RunFolder(folder).checkpoints()[-1].rename(tmp_path / "lost")
    assert hf_clr.train(**bare, **BRIEF)["eval_nll"] == first["eval_nll"]
    assert hf_clr.train(folder / "recipe.yaml", output_dir=tmp_path / "again")["eval_nll"] == first["eval_nll"]
    assert "another budget" in refusal("train", **bare, **BRIEF, num_train_epochs=3)


def test_a_script_chooses_what_the_command_does(bare, corpus, tmp_path):
    hf_clr.train(**bare, **BRIEF, max_steps=1)
    command, tokenizer = (
        planned(**bare | {"output_dir": tmp_path / "new"}),
        AutoTokenizer.from_pretrained(tmp_path / "run"),
    )
    sources, targets = ((corpus / f"train.{side}").read_text().splitlines() for side in ("de", "en"))
    rows = [tokenizer(source, text_target=target) for source, target in zip(sources, targets, strict=True)]
    model = MarianMTModel(MarianConfig.from_pretrained(tmp_path / "run", dropout=0.1))
    args = hf_clr.CLRSeq2SeqTrainingArguments(str(tmp_path / "script"), auto_recipe=True, use_cpu=True)
    trainer = hf_clr.CLRSeq2SeqTrainer(model, args, train_dataset=rows, processing_class=tokenizer)
    names = ("optim", "max_tokens", "max_steps", "weight_decay", "rise_fraction", "consistency_weight")
    assert {name: getattr(trainer.args, name) for name in names} == {name: command[name] for name in names}
    assert model.config.dropout == command["dropout"]
    assert trainer.args.subword_dropout == command["subword_dropout"]


def test_a_sweep_over_the_length_varies_nothing_else(bare, tmp_path):
    grid = {"method": "grid", "parameters": {"num_train_epochs": {"values": [1, 11]}}}
    grid["command"] = ["${env}", "${interpreter}", "-m", "hf_clr", "train", "${args}"]
    (tmp_path / "grid.yaml").write_text(json.dumps(grid))
    statuses = hf_clr.sweep(tmp_path / "grid.yaml", **bare, **BRIEF)
    short, long = (yaml.safe_load((tmp_path / "run" / name / "recipe.yaml").read_text()) for name in statuses)
    assert {name for name in {*short, *long} if short.get(name) != long.get(name)} == {"num_train_epochs", "output_dir"}


@pytest.mark.parametrize("loops", [False, True])
def test_the_decoding_that_is_best_on_validation_data_is_saved(bare, monkeypatch, loops):
    def translate(self, sources, settings=None, **_):
        generation = with_settings(self.generation, **settings or {})
        tail = " ha ha ha ha" * (loops and not generation.no_repeat_ngram_size)
        is_best = generation.length_penalty == 1.5
        return [references[source] + tail if is_best else "so" for source in sources]

    references = dict(text_pairs(264))
    for method in ("try_out", "translate_test_set"):
        monkeypatch.setattr(hf_clr.Translator, method, translate)
    files = {"dataset_name": None, "train_file": bare["dataset_name"] / "train", "validation_size": 100}
    assert hf_clr.train(**bare | files, **BRIEF | {"num_beams": 2}, max_steps=1)["test_bleu"] > 99
    saved = json.loads((bare["output_dir"] / "generation_config.json").read_text())
    assert (saved["length_penalty"], saved.get("no_repeat_ngram_size")) == (1.5, 4 if loops else None)


@pytest.mark.parametrize(("metric", "penalty"), [("bleu", None), ("eval_chrf", 1.5)])
def test_the_users_own_metric_chooses_the_decoding(bare, monkeypatch, capsys, metric, penalty):
    def translate(self, sources, settings=None, **_):
        if (
            with_settings(self.generation, **settings or {}).length_penalty == 1.5
        ):  # Every letter is right, and no word.
            return [references[source].replace(" ", "") for source in sources]
        return [references[source] + " so" for source in sources]

    references = dict(text_pairs(264))
    for method in ("try_out", "translate_test_set"):
        monkeypatch.setattr(hf_clr.Translator, method, translate)
    files = {"dataset_name": None, "train_file": bare["dataset_name"] / "train", "validation_size": 100}
    hf_clr.train(**bare | files, **BRIEF | {"num_beams": 2}, max_steps=1, metric_for_best_model=metric)
    assert json.loads((bare["output_dir"] / "generation_config.json").read_text()).get("length_penalty") == penalty
    assert re.search(r"update 1: validation NLL [\d.]+, BLEU [\d.]+, chrF [\d.]+", capsys.readouterr().err)


def test_minus_one_is_no_budget_and_no_dropout_means_no_consistency_training(bare):
    settings = planned(**bare, max_steps=-1, config_overrides=f"{SHAPE},dropout=0")
    assert settings["max_steps"] > 0 and settings["consistency_weight"] == 0 and "dropout" not in settings


def test_a_run_with_nothing_to_lose_chooses_afresh_for_a_corpus_that_has_grown(bare, tmp_path):
    settings = bare | {"dataset_name": write_corpus(tmp_path / "own"), "config_overrides": SHAPE, "max_steps": 600}
    hf_clr.run_range_test(**settings, num_updates=5)
    assert RunFolder(bare["output_dir"]).settings()["consistency_weight"] == 1
    write_corpus(tmp_path / "own", (("train", 8000), ("valid", 12), ("test", 12)))
    assert planned(**settings)["consistency_weight"] == 0


@pytest.mark.slow
def test_a_run_in_bf16_never_makes_the_table_of_logits_and_reports_the_saved_models_loss(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(Seq2SeqTrainer, "prediction_step", lambda *_, **__: pytest.fail("The stock step ran."))
    results = hf_clr.train(**quick_settings(corpus, tmp_path, bf16=True, generation_max_length=4))
    sources, targets = ((corpus / f"valid.{side}").read_text().splitlines() for side in ("de", "en"))
    lengths = [len(ids) for ids in hf_clr.Translator.load(tmp_path).encoder.targets(targets)]
    assert results["eval_nll"] == pytest.approx(
        np.average(hf_clr.score(tmp_path, sources, targets), weights=lengths), rel=1e-5
    )
