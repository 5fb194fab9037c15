"""Slips with folders, flags and files end well or in a short refusal, with nothing lost."""

import errno
import json
import os
import shutil
from contextlib import suppress

import pytest
import yaml
from helpers import ROOT, open_corpus, quick_settings
from safetensors import SafetensorError
from transformers import MarianMTModel

import hf_clr
from hf_clr.runs.driver import Run
from hf_clr.runs.folder import RunFolder
from hf_clr.runs.recipe import Recipe
from hf_clr.runs.writer import RunWriter
from hf_clr.tasks.translation.task import TranslationTask

SHORT = {"max_steps": 2, "generation_max_length": 4, "num_beams": 1, "max_predict_samples": 2}
LANGUAGES = {"source_lang": "de", "target_lang": "en"}
MINE = ("my.spm", "best-so-far.safetensors", "checkpoint-notes.txt", "checkpoint-best-keep/a", "_partial-mine")


@pytest.fixture(scope="module")
def short_run(tmp_path_factory, corpus):
    folder = tmp_path_factory.mktemp("short")
    hf_clr.train(**quick_settings(corpus, folder, **SHORT))
    return folder


@pytest.fixture
def folder(tmp_path, short_run):
    return shutil.copytree(short_run, tmp_path / "run")


@pytest.fixture
def settings(tmp_path, corpus):
    return quick_settings(corpus, tmp_path / "run", **SHORT)


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"My {name}")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "_lock"}


def forget(folder):
    """As the first runs were stored."""
    for path in [
        *folder.glob("_written-by-*"),
        *folder.glob("test_sources.txt"),
        *folder.glob("held_out_pairs.json"),
        *folder.glob("trained_on.npz"),
    ]:
        path.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("is_released", [False, True])
def test_overwriting_deletes_the_run_and_nothing_else(folder, settings, is_released):
    if is_released:
        forget(folder)
    put(folder, *MINE, "checkpoint-2/notes.txt", "README.md")
    assert hf_clr.train(**settings | {"max_steps": 1}, overwrite_output_dir=True)["updates"] == 1
    assert all((folder / name).read_text() == f"My {name}" for name in (*MINE, "README.md"))
    assert [*contents(folder / "_kept").values()] == [b"My checkpoint-2/notes.txt"]
    assert [path.name for path in RunFolder(folder).checkpoints()] == ["checkpoint-1"]
    assert "Trained with" in (folder / "MODEL_CARD.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["run", "language-model/run"])
def test_a_stored_run_is_overwritten_whole(tmp_path, settings, name):
    folder = shutil.copytree(ROOT / "tests" / "stored" / "format-1" / name, settings["output_dir"])
    hf_clr.train(**settings, overwrite_output_dir=True)
    left = {"_kept", "tokenizer.json", "range_test.json", "checkpoint-8", "checkpoint-60"}
    assert not left & {path.name for path in folder.iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["config.json", "all_results.json", "translation.json", "checkpoint-7/notes.txt"])
def test_a_users_file_beside_a_run_just_begun_is_refused(short_run, settings, refusal, name):
    put(folder := settings["output_dir"], name)
    shutil.copy(short_run / "recipe.yaml", folder)
    before = contents(folder)
    assert name.partition("/")[0] in refusal("train", **settings)
    assert name.partition("/")[0] in refusal("train", "--overwrite_output_dir", **settings)
    assert contents(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        ({"resume_from_checkpoint": "./chekpoint-2"}, "chekpoint"),
        ({"lr_scheduler_kwargs": '{"shrink": NaN}'}, "shrink"),
        ({"lr_scheduler_type": "full_cosine", "warmup_steps": 50}, "warm"),
        ({"learning_rate": None, "base_lr": 50, "max_tokens": 32}, "base_lr"),
        ({"torch_compile_backend": "nothing"}, "torch_compile_backend"),
        ({"test_file": "run/test_references.txt"}, "is an input"),
    ],
)
def test_a_refused_overwrite_leaves_the_old_run_as_it_was(folder, settings, cli, monkeypatch, slip, cause):
    monkeypatch.chdir(folder.parent)
    before = contents(folder)
    status, _, errors = cli("train", "--overwrite_output_dir", **settings | slip)
    assert status == 2 and cause in errors.splitlines()[-1] and contents(folder) == before


@pytest.mark.parametrize(
    "flag",
    [
        *("adam_beta1=2", "weight_decay=-1", "max_grad_norm=nan", "warmup_steps=inf", "max_steps=0", "seed=-1"),
        *("num_beams=100000", "vocab_size=10000000000", "max_dropped_share=nan", "generation_max_length=-1"),
        *("optim=adamw_apex_fused", "optim=adma", "report_to=wanbd", "report_to=clearml", "output_dir="),
        "lr_scheduler_type=cosine_with_min_lr",
    ],
)
def test_a_bad_setting_is_refused_before_the_corpus_is_read(settings, refusal, flag):
    name, _, value = flag.partition("=")
    assert name in refusal("train", **settings | {"dataset_name": "./nowhere", name: value})


@pytest.mark.slow
@pytest.mark.parametrize("text", ["", "[]", "{}", '{"updates": "x", "log_history": [1]}', "half"])
@pytest.mark.parametrize("name", ["recipe.yaml", "all_results.json", "trainer_state.json"])
def test_a_damaged_file_is_named(folder, settings, refusal, tmp_path, name, text):
    whole = (folder / name).read_text()
    (folder / name).write_text(whole[: len(whole) // 2] if text == "half" else text)
    before = contents(folder)
    assert name in refusal("report", folder, output_dir=tmp_path / "report")
    assert name == "trainer_state.json" or name in refusal("train", **settings)
    assert contents(folder) == before and not (tmp_path / "report").exists()


@pytest.mark.slow
@pytest.mark.parametrize("damage", [lambda text: text[:99], lambda text: text.replace('"max_lr": ', '"max_lr": -')])
def test_a_damaged_range_test_is_named_and_not_searched_again(settings, refusal, damage):
    settings |= {"learning_rate": None, "max_tokens": 64}
    hf_clr.run_range_test(**settings, num_updates=4)
    path = settings["output_dir"] / "range_test.json"
    path.write_text(damage(path.read_text()))
    assert "range_test.json" in refusal("train", **settings)


@pytest.mark.slow
@pytest.mark.parametrize("text", ["", "[]", '{"id": 5}'])
def test_a_damaged_wandb_id_is_named(folder, settings, refusal, text):
    (folder / "all_results.json").unlink()
    forget(folder)
    (folder / "wandb_run.json").write_text(text)
    assert "wandb_run.json is damaged" in refusal("train", **settings, report_to="wandb")


@pytest.mark.slow
def test_a_run_with_a_damaged_recipe_can_be_overwritten(folder, settings):
    (folder / "recipe.yaml").write_text("seed: [")
    hf_clr.train(**settings, overwrite_output_dir=True)
    assert RunFolder(folder).is_finished and (folder / "_kept" / "recipe.yaml").read_text() == "seed: ["


@pytest.mark.slow
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), SafetensorError("No space (os error 28)")])
def test_a_full_disk_at_the_end_is_a_short_error(folder, settings, cli, monkeypatch, error):
    def fail(*_, **__):
        raise error

    (folder / "all_results.json").unlink()
    monkeypatch.setattr(MarianMTModel, "save_pretrained", fail)
    status, _, errors = cli("train", **settings)
    assert status == 1 and "No space" in errors.splitlines()[-1] and not [*folder.glob("_partial*")]


@pytest.mark.slow
def test_a_failure_in_testing_costs_no_model_and_resuming_learns_no_vocabulary(settings, short_run, monkeypatch):
    folder = settings["output_dir"]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(TranslationTask, "test", lambda *_: 1 / 0)
        hf_clr.train(**settings)
    assert (folder / "model.safetensors").read_bytes() == (short_run / "model.safetensors").read_bytes()
    monkeypatch.delattr("hf_clr.tasks.translation.from_scratch.learn_vocabulary")
    hf_clr.train(**settings)
    for name in ("source.spm", "vocab.json", "test_translations.txt"):
        assert (folder / name).read_bytes() == (short_run / name).read_bytes()
    sources = (settings["dataset_name"] / "test.de").read_text().splitlines()
    assert (folder / "test_sources.txt").read_text().splitlines() == sources[:2]


@pytest.mark.slow
def test_a_new_default_is_for_new_runs_and_stays_with_them(folder, settings, tmp_path, monkeypatch):
    def decay(given, file={}, **changes):  # noqa: B006
        return Run(TranslationTask, given | changes, file).task.args.weight_decay

    stock = TranslationTask.defaults
    monkeypatch.setattr(TranslationTask, "defaults", staticmethod(lambda given: stock(given) | {"weight_decay": 0.1}))
    stored, new = yaml.safe_load((folder / "recipe.yaml").read_text()), {"output_dir": tmp_path / "new"}
    assert decay(settings) == decay(new, stored) == 0
    assert decay(settings, overwrite_output_dir=True) == decay(settings, **new) == 0.1
    hf_clr.train(**settings | new)
    monkeypatch.setattr(TranslationTask, "defaults", staticmethod(stock))
    assert decay(settings, **new) == 0.1 and not Run(TranslationTask, settings | new).check()


@pytest.mark.slow
def test_another_budget_is_told_from_another_run(folder, settings, refusal):
    assert "this run with another budget: max_steps was 2" in refusal("train", **settings | {"max_steps": 9})


def test_the_demo_and_the_range_test_refuse_a_users_files(tmp_path, settings, refusal):
    put(tmp_path, "corpus/train.de", "run/range_test.png")
    before = contents(tmp_path)
    assert "train.de" in refusal("demo", output_dir=tmp_path)
    assert "range_test.png" in refusal("range-test", **settings) and contents(tmp_path) == before


@pytest.mark.slow
def test_the_demo_knows_its_corpus_and_shows_its_translations(tmp_path, cli):
    flags = SHORT | {"learning_rate": 1e-3, "max_train_samples": 50, "max_eval_samples": 2, "output_dir": tmp_path}
    assert cli("demo", **flags)[0] == 0
    status, output, _ = cli("demo", **flags)
    assert status == 0 and (tmp_path / "corpus" / "test.de").read_text().splitlines()[0] in output


def test_prepare_replaces_only_its_own_files(tmp_path, corpus, refusal):
    settings = {"dataset_name": corpus, **LANGUAGES, "output_dir": tmp_path}
    hf_clr.prepare(**settings)
    assert hf_clr.prepare(**settings, max_train_samples=5)["rows"]["train"] == 5
    assert (tmp_path / "train.jsonl").read_text().count("\n") == 5 and not (tmp_path / "_kept").exists()
    forget(tmp_path)
    (tmp_path / "train.jsonl").write_text(mine := json.dumps({"translation": {"de": "Ja", "en": "Yes"}}))
    assert "train.jsonl" in refusal("prepare", **settings) and (tmp_path / "train.jsonl").read_text() == mine


@pytest.mark.parametrize("named", [{}, {"train_file": ["train"]}])
def test_a_corpus_is_the_same_with_its_prepared_copy_inside(tmp_path, corpus, named):
    folder = shutil.copytree(corpus, tmp_path / "corpus")
    before = open_corpus(folder, **named)
    for _ in range(2):
        hf_clr.prepare(dataset_name=folder, **named, **LANGUAGES, output_dir=folder / "clean")
    assert open_corpus(folder, **named) == before and open_corpus(folder / "clean").rows == before.rows


def test_prepare_refuses_the_corpus_own_folder_and_a_misspelt_key(tmp_path, corpus, refusal):
    for where in ({"dataset_name": corpus}, {"train_file": corpus / "train.de"}):
        assert "holds the corpus" in refusal("prepare", **where, **LANGUAGES, output_dir=corpus)
    (tmp_path / "r.yaml").write_text("learning_rate: 1e-3\nmax_wrods: 5")
    assert "'max_words'" in refusal("prepare", tmp_path / "r.yaml", dataset_name=corpus, output_dir=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("verb", "name"), [("report", "by_epoch.png"), ("landscape", "surface.png")])
def test_a_study_is_written_again_but_not_over_a_users_file(tmp_path, finished_run, cli, refusal, verb, name):
    flags = {"output_dir": tmp_path} | ({"grid_size": 2} if verb == "landscape" else {})
    for _ in range(2):
        assert cli(verb, finished_run, **flags)[0] == 0 and not (tmp_path / "_kept").exists()
    forget(tmp_path)
    put(tmp_path, name)
    assert "would replace" in refusal(verb, finished_run, **flags) and (tmp_path / name).read_text() == f"My {name}"
    assert "output_dir" in refusal(verb, finished_run, output_dir="")


@pytest.mark.slow
def test_an_overwritten_run_comes_back_if_the_new_one_cannot_save_a_checkpoint(folder, settings, cli, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left")

    before = contents(folder)
    monkeypatch.setattr(MarianMTModel, "save_pretrained", fail)
    status, _, errors = cli("train", "--overwrite_output_dir", **settings, seed=1)
    assert status == 1 and "disk full" in errors and contents(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize("renames", range(1, 60, 7))
def test_an_overwrite_that_is_killed_between_any_two_renames_is_undone_by_the_next_command(
    folder, monkeypatch, renames
):
    before, writer, left = contents(folder), RunWriter(RunFolder(folder)), iter(range(renames))

    def counted(move):
        return lambda *paths: (next(left), move(*paths))[1]

    with monkeypatch.context() as patch, suppress(StopIteration, RuntimeError):
        for name in ("rename", "replace"):
            patch.setattr(os, name, counted(getattr(os, name)))
        writer.begin(Recipe("translation", {}, {}, frozenset()), "", keeps_range_test=False)
        writer.settle()
    with writer.locked():
        assert contents(folder) == before


@pytest.mark.parametrize(
    "slip",
    [
        {"torch_compile_mode": "fast"},
        {"use_liger_kernel": True},
        {"log_level": "loud"},
        {"dataloader_persistent_workers": True},
    ],
)
def test_a_stock_setting_that_would_fail_later_is_refused_before_any_work(corpus, tmp_path, refusal, slip):
    (name,) = slip
    assert name.partition("_")[0] in refusal("train", **quick_settings(corpus, tmp_path / "run", **slip))
    assert not (tmp_path / "run").exists()


def test_a_librarys_own_error_is_not_called_the_users_mistake(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.Trainer.training_step", lambda *_: int("a fault"))
    with pytest.raises(ValueError, match="a fault") as raised:
        hf_clr.train(**quick_settings(corpus, tmp_path))
    assert not isinstance(raised.value, hf_clr.UsageError)
