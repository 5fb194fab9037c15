"""FSDP2 on two real CPU processes, against DDP on the same two."""

import json
import subprocess
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, as_flags, on_two_processes, quick_settings, run, text_pairs, write_corpus, write_pairs
from model_families import PAIRS, load_plainly, write_family
from safetensors.torch import load_file
from sharded_runs import brief

import hf_clr
from hf_clr.models.position_channel import has_open_channel

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    write_corpus(folder / "corpus")
    (folder / "text.en").write_text("".join(f"{target}\n" for _, target in text_pairs(40, seed=1)))
    (folder / "letters").mkdir()
    write_pairs(folder / "letters", "train", [(source, f"{target} ᏣᎳᎩ") for source, target in PAIRS[:60]])
    for name in ("Llama", "opus-mt"):
        write_family(name, folder / name)
    command = on_two_processes(ROOT / "tests/sharded_runs.py", folder, config="fsdp")
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert "SIGKILL" in done.stderr, done.stderr[-8000:]
    ranks = [torch.load(folder / f"rank{rank}.pt") for rank in (0, 1)]
    return SimpleNamespace(folder=folder, ranks=ranks)


def results_of(folder):
    return json.loads((folder / "all_results.json").read_text())


def assert_same_weights(folder, other, atol):
    saved, expected = (load_file(each / "model.safetensors") for each in (folder, other))
    torch.testing.assert_close(saved, expected, atol=atol, rtol=0)


def test_token_batches_the_search_the_guard_and_muon_do_under_fsdp2_what_they_do_under_ddp(launched):
    for seen in launched.ranks:
        sharded = seen["fsdp2"]
        assert sharded["rewound"]["rewinds"] == 1
        assert torch.equal(sharded["searched"]["weights"], sharded["given"]["weights"])
        for name, expected in seen["ddp"].items():
            assert sharded[name]["is_sharded"] and not expected["is_sharded"]
            torch.testing.assert_close(sharded[name]["weights"], expected["weights"], atol=1e-5, rtol=0)
            for figure in ("nll", "peak", "rewinds", "gain"):
                assert sharded[name][figure] == pytest.approx(expected[figure], abs=1e-4)


@pytest.mark.parametrize("name", ["given", "muon"])
def test_each_process_holds_at_most_three_fifths_of_the_weights_and_the_optimizers_state(launched, name):
    for seen in launched.ranks:
        assert seen["fsdp2"][name]["share_held"] <= 0.6
        assert seen["ddp"][name]["share_held"] == pytest.approx(1)


@pytest.mark.parametrize("name", ["automatic", "continued", "lora", "new-tokens", "earlier"])
def test_a_sharded_run_leaves_the_folder_that_ddp_does(launched, name):
    sharded = launched.folder / "fsdp2" / name
    plain = launched.folder / "ddp" / name
    assert any(sharded.glob("checkpoint-*/optimizer.bin")) and not any(plain.glob("checkpoint-*/optimizer.bin"))
    assert {path.name for path in sharded.iterdir()} == {path.name for path in plain.iterdir()}
    assert_same_weights(sharded, plain, atol=1e-5)
    for file in ("config.json", "generation_config.json"):
        assert (sharded / file).read_text() == (plain / file).read_text()
    assert results_of(sharded) | {"train_runtime": 0} == pytest.approx(
        results_of(plain) | {"train_runtime": 0}, abs=1e-4
    )


def test_an_automatic_run_searches_and_has_muon_the_position_channel_and_a_zero_pad(launched):
    folder = launched.folder / "fsdp2" / "automatic"
    model, tokenizer = load_plainly(folder)
    assert (folder / "range_test.json").exists() and results_of(folder)["optim"] == "muon"
    assert has_open_channel(model) and not model.get_input_embeddings().weight[tokenizer.pad_token_id].any()


def test_an_earlier_evaluation_is_chosen_as_the_best_model(launched):
    results = results_of(launched.folder / "fsdp2" / "earlier")
    assert 0 < results["saved_update"] < results["updates"]


@pytest.mark.parametrize("name", ["automatic", "lora"])
def test_a_sharded_runs_checkpoint_is_a_model(launched, name):
    sharded, plain = (next((launched.folder / launch / name).glob("checkpoint-*")) for launch in ("fsdp2", "ddp"))
    weights = [dict(hf_clr.Translator.load(each).engine.model.named_parameters()) for each in (sharded, plain)]
    torch.testing.assert_close(*weights, atol=1e-5, rtol=0)


def test_a_killed_sharded_run_resumes_to_the_same_weights_and_ends_cleanly(tmp_path, launched):
    flags = as_flags(brief(launched.folder, "killed", dropout=0.1))
    script = tmp_path / "threads.py"
    script.write_text(
        "import pathlib, hf_clr.cli\n"
        "hf_clr.cli.main()\n"
        "print('threads:', [name.read_text() for name in pathlib.Path('/proc/self/task').glob('*/comm')])"
    )
    done = run(on_two_processes(script, "train", *flags, config="fsdp"))
    assert done.stdout.count("threads:") == 2 and "gloo" not in done.stdout  # They could abort Python as it exits.
    assert f"Resuming from {launched.folder / 'killed' / 'checkpoint-2'}" in done.stderr
    assert done.stdout.count("Test BLEU") == 1
    assert_same_weights(launched.folder / "killed", launched.folder / "unbroken", atol=0)


def test_processes_that_ran_out_of_memory_start_again_with_the_same_updates(launched):
    first, second = launched.ranks[0]["messages"]
    assert "in 2 parts" in first and "in 4 parts" in second
    assert_same_weights(launched.folder / "cramped", launched.folder / "roomy", atol=1e-5)
    assert not (launched.folder / "cramped" / "_halving.json").exists()


def test_a_sharded_checkpoint_does_not_resume_without_fsdp(tmp_path, launched):
    checkpoint = launched.folder / "unbroken" / "checkpoint-2"
    settings = brief(launched.folder, "unbroken", dropout=0.1, output_dir=tmp_path, resume_from_checkpoint=checkpoint)
    with pytest.raises(hf_clr.UsageError, match="trained under FSDP"):
        hf_clr.train(**settings)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"fsdp_config": {"state_dict_type": "SHARDED_STATE_DICT"}}, "fsdp_state_dict_type: FULL_STATE_DICT"),
        ({"fsdp_config": {"activation_checkpointing": True}}, "fsdp_activation_checkpointing: False"),
        ({"weight_averaging": "nt_asgd"}, "averaging"),
        ({}, "several processes"),
    ],
)
def test_what_a_sharded_run_cannot_do_is_refused_before_any_work(tmp_path, corpus, monkeypatch, changes, words):
    monkeypatch.setenv("FSDP_CPU_RAM_EFFICIENT_LOADING", "false")  # transformers sets it, and this puts it back.
    with pytest.raises(hf_clr.UsageError, match=words):
        hf_clr.train(**quick_settings(corpus, tmp_path / "run", fsdp="full_shard", **changes))
    assert not (tmp_path / "run").exists()
