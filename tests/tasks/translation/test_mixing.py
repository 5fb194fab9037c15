"""Runs on a mix: weights, further validation sets, directions, synthetic pairs, and a vocabulary or shape of choice."""

import json
import math
import re
import shlex
import shutil
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, on_two_processes, quick_settings, run, text_pairs, write_pairs
from safetensors.torch import load_file
from transformers import T5Tokenizer

import hf_clr
from hf_clr import UsageError
from hf_clr.config.flags import as_flags
from hf_clr.models.model_files import load_profile
from hf_clr.runs.driver import Run
from hf_clr.runs.folder import RunFolder
from hf_clr.tasks.translation.evaluate import load_evaluation_set
from hf_clr.tasks.translation.lineage import trained_on
from hf_clr.tasks.translation.task import TranslationTask
from hf_clr.trainer.guard.monitor import source_gain

SMALL = {"config_overrides": "d_model=32,encoder_layers=2,decoder_layers=1,encoder_ffn_dim=64,decoder_ffn_dim=48"}
SHORT = {"generation_max_length": 6, "num_beams": 1, "max_predict_samples": 2}
TWO_WAY = {"source_lang": None, "target_lang": None, "language_pairs": ["de:en", "en:de"]}


@pytest.fixture(scope="module")
def shouted(tmp_path_factory):
    """Another domain."""
    folder, pairs = tmp_path_factory.mktemp("shouted"), [(s.upper(), t.upper()) for s, t in text_pairs(70, seed=5)]
    write_pairs(folder, "loud", pairs[:60])
    write_pairs(folder, "valid", pairs[60:])
    return folder


@pytest.fixture
def mixed(tmp_path, corpus, shouted):
    mix = {"train_file": [corpus / "train", shouted / "loud"], "train_weights": [1, 3]}
    return quick_settings(corpus, tmp_path / "run", **mix, **SMALL, **SHORT, extra_validation=f"loud={shouted}/valid")


@pytest.fixture(scope="module")
def two_way(tmp_path_factory, corpus):
    folder = tmp_path_factory.mktemp("two-way")
    training = {"optim": "muon", "initialization": "scaled", "learning_rate": 2e-2, "max_steps": 120, "eval_steps": 120}
    hf_clr.train(**quick_settings(corpus, folder, **TWO_WAY, **SMALL, **training))
    return folder


def trainer_of(settings):
    built = Run(TranslationTask, settings)
    return built.build(*built.load())[1]


def same_weights(first, second):
    first, second = (load_file(folder / "model.safetensors") for folder in (first, second))
    return all(torch.equal(first[name], second[name]) for name in first)


def cut_back(folder, copy, step):
    """The run as a kill just after that checkpoint would have left it."""
    shutil.copytree(folder, copy)
    (copy / "all_results.json").unlink()
    for checkpoint in RunFolder(copy).checkpoints():
        if int(checkpoint.name.removeprefix("checkpoint-")) > step:
            shutil.rmtree(checkpoint)
    return copy


@pytest.mark.parametrize("batching", [{}, {"max_tokens": None, "per_device_train_batch_size": 16}])
def test_the_batches_hold_each_corpus_by_its_weight(mixed, batching):
    trainer = trainer_of(mixed | batching)
    batches = [batch["input_ids"] for batch in trainer.get_train_dataloader()]
    texts = [text for ids in batches for text in trainer.processing_class.batch_decode(ids, skip_special_tokens=True)]
    assert Counter(map(str.isupper, texts)) == {False: 75, True: 225} and len(trainer.train_dataset) == 300
    assert not batching or sorted(map(len, batches)) == [12] + [16] * 18


def test_a_pair_that_is_too_long_is_taken_from_its_own_corpus(mixed):
    trainer = trainer_of(
        mixed | {"config_overrides": "d_model=32,max_position_embeddings=24", "max_dropped_share": 0.5}
    )
    texts = trainer.processing_class.batch_decode(trainer.train_dataset[:]["input_ids"], skip_special_tokens=True)
    first, second = (supply.quota.rows for supply in trainer.supplies)
    assert [*map(str.isupper, texts)] == [False] * first + [True] * second and len(texts) < 300


@pytest.mark.slow
def test_a_mix_reports_its_parts_and_resumes_exactly(mixed, tmp_path, cli):
    settings = mixed | {"max_steps": None, "num_train_epochs": 2, "step_size_epochs": 0.5, "save_steps": 7}
    status, output, errors = cli("train", *as_flags({k: v for k, v in settings.items() if v is not None}))
    folder = RunFolder(tmp_path / "run")
    results, card = folder.results(), (folder.path / "README.md").read_text()
    assert status == 0 and "loud: 60 pairs, a share of 75.0%, 3.75 passes an epoch" in errors
    assert "train: 240 pairs, a share of 25.0%, 0.625 passes" in output and "Validation NLL, loud: " in output
    assert "| loud | 60 pairs, a share of 75.0%, 7.5 passes |" in card and str(tmp_path.parent) not in card
    evaluations = [entry for entry in folder.history() if "eval_nll" in entry]
    assert [entry["epoch"] for entry in evaluations] == [1, 2]
    assert results["eval_loud_nll"] == evaluations[-1]["eval_loud_nll"] != results["eval_nll"]
    step = results["updates"] * 3 // 4 // 7 * 7
    assert step > results["updates"] / 2
    resumed = cut_back(folder.path, tmp_path / "resumed", step)
    hf_clr.train(**settings | {"output_dir": resumed})
    assert same_weights(folder.path, resumed)
    with pytest.raises(UsageError, match="train_weights was"):
        hf_clr.train(**settings | {"train_weights": [1, 1]})


@pytest.mark.slow
def test_a_mix_resumes_exactly_on_two_processes(mixed, tmp_path):
    settings = mixed | TWO_WAY | {"max_steps": None, "num_train_epochs": 2, "save_steps": 7, "max_tokens": 512}

    def train(folder):
        given = {name: value for name, value in (settings | {"output_dir": folder}).items() if value is not None}
        run(on_two_processes("-m", "hf_clr", "train", *as_flags(given)))
        return RunFolder(folder).results()

    whole = train(tmp_path / "run")
    step = (whole["updates"] - 2) // 7 * 7
    again = train(cut_back(tmp_path / "run", tmp_path / "resumed", step))
    assert step > whole["updates"] / 2 and same_weights(tmp_path / "run", tmp_path / "resumed")
    assert whole["num_processes"] == 2 and whole["eval_loud_nll"] == again["eval_loud_nll"]


@pytest.mark.slow
def test_a_further_set_changes_neither_the_search_nor_the_training(mixed, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_clr.range_test.search.MOST_COST", 100)
    settings = mixed | {"learning_rate": None, "max_steps": 6, "eval_steps": 2, "max_tokens": 64}
    watched = hf_clr.train(**settings)
    plain = hf_clr.train(**settings | {"extra_validation": None, "output_dir": tmp_path / "plain"})
    assert same_weights(tmp_path / "run", tmp_path / "plain") and watched["eval_nll"] == plain["eval_nll"]


@pytest.mark.slow
def test_a_further_set_shows_forgetting_and_may_choose_the_best_model(tmp_path, corpus, shouted, finished_run):
    # With no new character, whose row would take a little of the starting model's probability.
    write_pairs(tmp_path, "backwards", [(source, target[::-1]) for source, target in text_pairs(60, seed=9)])
    settings = {"model_name_or_path": finished_run, "architecture": None, "vocab_size": None, **SHORT}
    settings |= {"train_file": tmp_path / "backwards", "extra_validation": f"old={corpus}/valid", "max_steps": 8}
    settings |= {"eval_steps": 2, "load_best_model_at_end": True, "metric_for_best_model": "old_nll"}
    results = hf_clr.train(**quick_settings(shouted, tmp_path, **settings))
    losses = [entry["eval_old_nll"] for entry in RunFolder(tmp_path).history() if "eval_old_nll" in entry]
    assert results["before_eval_old_nll"] == pytest.approx(RunFolder(finished_run).results()["eval_nll"], abs=1e-4)
    assert results["before_eval_old_nll"] == results["eval_old_nll"] < min(losses) < losses[-1]
    assert json.loads((tmp_path / "trainer_state.json").read_text())["best_metric"] == min(losses)


@pytest.mark.slow
def test_bleu_is_measured_on_each_set_and_in_each_direction(mixed, tmp_path):
    hf_clr.train(**mixed | TWO_WAY | {"metric_for_best_model": "loud_chrf", "load_best_model_at_end": True})
    entry = next(entry for entry in RunFolder(tmp_path / "run").history() if "eval_nll" in entry)
    for name in ("eval", "eval_loud"):
        assert entry[f"{name}_chrf"] == pytest.approx((entry[f"{name}_de-en_chrf"] + entry[f"{name}_en-de_chrf"]) / 2)


@pytest.mark.slow
def test_one_model_translates_both_ways(two_way, corpus, refusal):
    results = RunFolder(two_way).results()
    assert results["eval_de-en_nll"] != results["eval_en-de_nll"] and "test_bleu" not in results
    assert sorted(results[f"eval_{name}nll"] for name in ("de-en_", "", "en-de_"))[1] == results["eval_nll"]
    for source, target in (("de", "en"), ("en", "de")):
        scores = hf_clr.evaluate(two_way, dataset_name=corpus, target_lang=target)
        assert scores["chrf"] == results[f"test_{source}-{target}_chrf"]
        lines = {language: (corpus / f"train.{language}").read_text().splitlines() for language in (source, target)}
        words = {*" ".join(hf_clr.translate(two_way, lines[source][:5], target_lang=target)).split()}
        known = {language: len(words & {*" ".join(lines[language]).split()}) for language in lines}
        assert known[target] > known[source]
    assert "Choose one with --target_lang" in refusal("evaluate", two_way, dataset_name=corpus)
    with pytest.raises(UsageError, match=r"de:en en:de\. Choose one with --target_lang"):
        hf_clr.translate(two_way, ["Hallo"])
    with pytest.raises(UsageError, match="you asked for any:fr"):
        hf_clr.translate(two_way, ["Hallo"], target_lang="fr")


@pytest.mark.slow
def test_the_export_translates_both_ways_alike(two_way, tmp_path):
    export, sides = hf_clr.export(two_way, tmp_path / "export"), [*zip(*text_pairs(4), strict=True)]
    expected = {
        to: hf_clr.translate(two_way, lines, target_lang=to) for to, lines in zip(("en", "de"), sides, strict=True)
    }
    assert hf_clr.translate(export, sides[1], target_lang="de") == expected["de"]
    hf_clr.export(two_way, export, target_lang="de")
    assert hf_clr.translate(export, sides[1]) == expected["de"]
    assert hf_clr.translate(export, sides[0], target_lang="en") == expected["en"]


@pytest.mark.slow
def test_a_direction_is_scored_on_the_pairs_that_its_run_held_out(tmp_path, shouted):
    table = tmp_path / "pairs.tsv"
    table.write_text("".join(f"{source}\t{target}\n" for source, target in text_pairs(100)))
    settings = TWO_WAY | SMALL | SHORT | {"synthetic_file": shouted / "loud", "max_predict_samples": None}
    settings |= {"source_column": 1, "target_column": 2}
    results = hf_clr.train(**quick_settings(table, tmp_path / "run", **settings, test_size=9))
    references = (tmp_path / "run" / "test_references.txt").read_text().splitlines()
    profile = load_profile(tmp_path / "run").updated({"target_lang": "de"})
    assert load_evaluation_set(profile, {"dataset_name": str(table)}, "test", trained_on(tmp_path / "run")) == (
        references[:9],
        references[9:],
    )
    assert "loud (synthetic, en-de): 60 pairs" in results["mix"]


@pytest.mark.slow
def test_a_model_with_tags_is_fine_tuned_in_one_direction_or_several(two_way, finished_run, corpus, tmp_path):
    tuning = {"architecture": None, "vocab_size": None, "max_steps": 1, **SHORT}
    own = RunFolder(two_way).results()
    both = hf_clr.train(**quick_settings(corpus, tmp_path / "a", model_name_or_path=two_way, **tuning, **TWO_WAY))
    one = hf_clr.train(**quick_settings(corpus, tmp_path / "b", model_name_or_path=two_way, **tuning))
    assert one["before_eval_nll"] == pytest.approx(own["eval_de-en_nll"], abs=1e-4)
    assert both["before_eval_en-de_nll"] == pytest.approx(own["eval_en-de_nll"], abs=1e-4)
    assert hf_clr.translate(tmp_path / "b", ["Der Hund schläft."])[0]
    with pytest.raises(UsageError, match="needs a tag"):
        hf_clr.train(**quick_settings(corpus, tmp_path / "c", model_name_or_path=finished_run, **tuning, **TWO_WAY))


def test_the_guard_sees_a_model_that_reads_only_its_tag(corpus, tmp_path):
    trainer = trainer_of(quick_settings(corpus, tmp_path, **TWO_WAY, **SMALL))
    batch = trainer.data_collator([trainer.train_dataset[row] for row in (0, -1, 1, -2, 2)])
    english = trainer.processing_class.convert_tokens_to_ids(">>en<<")
    wanted = dict(zip(map(str, batch["labels"]), batch["input_ids"][:, 0] == english, strict=True))
    trainer.row_nll = lambda rows: torch.tensor(
        [
            9.0 * (wanted[str(labels)] != (ids[0] == english))
            for ids, labels in zip(rows["input_ids"], rows["labels"], strict=True)
        ]
    )
    assert source_gain(trainer, batch) == 0
    trainer.processing_class = SimpleNamespace()
    assert source_gain(trainer, batch) > 0.1


@pytest.mark.slow
def test_a_vocabulary_is_used_again_with_another_shape(tmp_path, corpus, finished_run):
    settings = quick_settings(
        corpus, tmp_path, tokenizer_name=finished_run, vocab_size=None, max_train_samples=20, **SHORT
    )
    built = Run(
        TranslationTask,
        settings | {"config_overrides": "encoder_layers=4, decoder_layers=1,dropout=0.3,decoder_attention_heads=2"},
    )
    trainer = built.build(*built.load())[1]
    trainer.evaluate()
    built.train()
    config = json.loads((tmp_path / "config.json").read_text())
    assert [config[name] for name in ("encoder_layers", "decoder_layers", "d_model", "dropout")] == [4, 1, 128, 0.3]
    assert (tmp_path / "vocab.json").read_text() == (finished_run / "vocab.json").read_text() and trainer.uses_fast_path
    with pytest.raises(UsageError, match="as many attention heads"):
        hf_clr.export(tmp_path, tmp_path / "export")


@pytest.mark.slow
def test_another_kind_of_tokenizer_brings_its_own_special_tokens(tmp_path, corpus):
    words = sorted({word for pair in text_pairs(264) for text in pair for word in text.split()})
    pieces = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((f"\u2581{word}", -1.0) for word in words)]
    T5Tokenizer(vocab=pieces, extra_ids=0).save_pretrained(tmp_path / "t5")
    settings = {"tokenizer_name": tmp_path / "t5", "vocab_size": None, "max_steps": 20, **SMALL, **SHORT}
    results = hf_clr.train(**quick_settings(corpus, tmp_path / "run", **settings))
    config = json.loads((tmp_path / "run" / "config.json").read_text())
    assert [config[name] for name in ("pad_token_id", "eos_token_id", "vocab_size")] == [0, 1, len(pieces)]
    assert results["eval_nll"] < math.log(len(pieces))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--train_file a b --train_weights 1", "one weight for each train_file (2)"),
        ("--train_file a b --train_weights 1 -1", "above 0"),
        ("--train_file a b --train_weights 1 nan", "above 0"),
        ("--train_file a b --train_weights 3:1", "train_weights"),
        ("--train_weights 1 --per_device_train_batch_size 8 --max_tokens None --dataloader_drop_last", "a mix"),
        ("--extra_validation news.tsv", "NAME=PATH"),
        ("--extra_validation a/b=news.tsv", "NAME=PATH"),
        ("--extra_validation a=x --extra_validation A=y", "its own name"),
        ("--extra_validation news=x --metric_for_best_model news", "Did you mean 'news_nll'"),
        ("--language_pairs de-en", "SOURCE:TARGET"),
        ("--language_pairs de:de", "SOURCE:TARGET"),
        ("--language_pairs de:en de:en", "twice"),
        ("--language_pairs de:en en:de", "not both"),
        ("--sampling_temperature 5", "two or more"),
        ("--max_train_samples 5 --train_sample_size 5", "not both"),
        ("--tokenizer_name x", "vocab_size cannot apply"),
        ("--tokenizer_name ./x --vocab_size None", "no model folder"),
        ("--config_overrides encoder_layer=2", "Did you mean 'encoder_layers'"),
        ("--config_overrides encoder_layers=1.5", "whole number"),
        ("--config_overrides encoder_layers", "each name once"),
        ("--config_overrides d_model=30", "multiple of"),
        ("--config_overrides dropout=0.2 --dropout 0.1", "both"),
    ],
)
def test_bad_values_are_refused_before_the_corpus_is_read(tmp_path, refusal, flags, cause):
    given = as_flags(quick_settings(tmp_path / "no-such-corpus", tmp_path / "run"))
    assert cause in refusal("train", *given, *flags.split()) and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_worked_examples_run(tmp_path, corpus, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(corpus, "corpus")
    (tmp_path / "extra.en").write_text("".join(f"{target}\n" for _, target in text_pairs(30, seed=9)))
    page = (ROOT / "docs/guides/mixing.md").read_text().replace("\\\n", "")
    commands = re.findall(r"^(?:hf-clr|cp) .*", page[page.index("## Back-translation") :], re.MULTILINE)
    short = (
        "--architecture tiny --max_tokens 256 --max_steps 30 --learning_rate 3e-3 --num_beams 1 --max_predict_samples 2"
    )
    for command in commands:
        program, *words = shlex.split(command + f" {short}" * command.startswith("hf-clr train"))
        assert shutil.copy(*words) if program == "cp" else cli(*words)[0] == 0, command
    assert "extra (synthetic)" in RunFolder(tmp_path / "out" / "de-en").results()["mix"]
    student = json.loads((tmp_path / "out" / "student" / "config.json").read_text())
    assert len(commands) >= 5 and student["decoder_layers"] == 1
