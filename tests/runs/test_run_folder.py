import shutil

import pytest
from helpers import quick_settings, text_pairs, write_pairs

from hf_clr.runs.folder import RunFolder
from hf_clr.runs.writer import RunWriter


@pytest.fixture
def settings(tmp_path, corpus):
    shutil.copytree(corpus, tmp_path / "corpus")
    return quick_settings(tmp_path / "corpus", tmp_path / "run", max_steps=4, save_steps=2, generation_max_length=4)


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("[!_]*") if path.is_file()}


@pytest.mark.slow
def test_the_same_command_resumes_and_then_leaves_the_run_alone(settings, cli):
    folder = settings["output_dir"]
    cli("train", **settings)
    unbroken = (folder / "model.safetensors").read_bytes()
    (folder / "all_results.json").unlink()
    (folder / "checkpoint-4" / "optimizer.pt").write_bytes(b"PK")
    status, _, errors = cli("train", **settings)
    assert status == 0 and "checkpoint-4: optimizer.pt is cut short" in errors and "Resuming from" in errors
    assert (folder / "model.safetensors").read_bytes() == unbroken

    before = contents(folder)
    status, output, _ = cli("train", **settings, logging_steps=3)
    assert status == 0 and "Test BLEU" in output and contents(folder) == before


@pytest.mark.slow
def test_a_changed_recipe_or_corpus_is_refused_until_overwritten(settings, cli, refusal):
    folder = settings["output_dir"]
    cli("train", **settings)
    (folder / "notes.txt").write_text("mine")
    before = contents(folder)
    message = refusal("train", **settings | {"max_steps": 2, "seed": 1})
    assert all(part in message for part in ("max_steps was 4 and is now 2", "seed was 42", "--overwrite_output_dir"))
    write_pairs(settings["dataset_name"], "train", text_pairs(200, seed=5))
    assert "corpus's content has changed" in refusal("train", **settings) and contents(folder) == before

    assert cli("train", "--overwrite_output_dir", **settings | {"max_steps": 2})[0] == 0
    assert [path.name for path in folder.glob("checkpoint-*")] == ["checkpoint-2"] and (folder / "notes.txt").exists()


def test_two_runs_cannot_share_a_folder(settings, refusal):
    with RunWriter(RunFolder(settings["output_dir"])).locked():
        assert "Another run is writing" in refusal("train", **settings)


def test_divergence_ends_with_advice_and_a_failure_status(settings, cli):
    status, _, errors = cli("train", **settings | {"optim": "sgd", "max_grad_norm": 0, "learning_rate": 1e30})
    assert status == 1 and "stopped being finite at update" in errors.splitlines()[-1]
    assert RunFolder(settings["output_dir"]).has_diverged


def test_a_users_own_files_and_the_runs_inputs_are_never_replaced(settings, refusal):
    folder = settings["output_dir"]
    folder.mkdir()
    (folder / "vocab.json").write_text("mine")
    assert "would replace (vocab.json)" in refusal("train", **settings)
    for flag in ({"resume_from_checkpoint": folder / "checkpoint-2"}, {"model_name_or_path": folder}):
        unset = {"architecture": None, "vocab_size": None}
        assert "is in output_dir" in refusal("train", "--overwrite_output_dir", **settings | unset | flag)
    assert (folder / "vocab.json").read_text() == "mine"


@pytest.mark.slow
def test_a_run_inside_its_corpus_keeps_its_best_model_by_steps_and_is_found_again(settings, cli):
    settings |= {"output_dir": settings["dataset_name"] / "out", "load_best_model_at_end": True}
    assert cli("train", **settings, resume_from_checkpoint=True)[0] == 0
    assert [entry["step"] for entry in RunFolder(settings["output_dir"]).history() if "eval_nll" in entry] == [2, 4]
    (settings["output_dir"] / "range_test.json").write_text("{}")
    assert "finished. It is left as it is" in cli("train", **settings)[2]
