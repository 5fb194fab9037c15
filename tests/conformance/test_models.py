"""Every family in `model_families.py` passes every column, or is refused before any training."""

import json
import multiprocessing
import os
import signal
import sys
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState
from helpers import ROOT, on_two_processes, run, write_pairs
from model_families import COLUMNS, FAMILIES, PAIRS, load_plainly, plain_losses, write_family
from peft import PeftModel
from safetensors.torch import load_file

import hf_clr
from hf_clr.runs.keeper import FolderKeeper

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("name", FAMILIES)]

DE_EN = {"source_lang": "de", "target_lang": "en"}
TRAINING, VALIDATION = PAIRS[:40], PAIRS[40:43]
SOURCES, TARGETS = map(list, zip(*VALIDATION, strict=True))
BRIEF = {"max_steps": 4, "learning_rate": 1e-2, "max_tokens": 600, "test_size": 0, "eval_strategy": "no"}
BRIEF |= {"num_beams": 1, "generation_max_length": 4, "load_best_model_at_end": False, "disable_tqdm": True}
BRIEF |= {"use_cpu": os.environ.get("HF_CLR_DEVICE", "cpu") == "cpu"}
NEW_LETTERS = "ᏣᎳᎩ"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """What the cells of a row have in common, made when it is first asked for."""
    folder = tmp_path_factory.mktemp("families")
    write_pairs(folder, "train", TRAINING)
    write_pairs(folder, "valid", VALIDATION)

    @cache
    def base(name):
        return write_family(name, folder / name / "base")

    def settings(name, output_dir, **changes):
        places = {"model_name_or_path": base(name), "train_file": folder / "train", "output_dir": output_dir}
        return places | {"validation_file": folder / "valid"} | DE_EN | BRIEF | changes

    @cache
    def trained(name):
        hf_clr.train(**settings(name, folder / name / "run", save_steps=2))
        return folder / name / "run"

    return SimpleNamespace(base=base, settings=settings, trained=trained, folder=folder)


@contextmanager
def cell(name, column, output):
    """Expects the row's refusal for this column, if it has one, with no model or checkpoint written."""
    assert column in COLUMNS
    if column not in FAMILIES[name].refusals:
        yield
        return
    with pytest.raises(hf_clr.UsageError, match=FAMILIES[name].refusals[column][0]):
        yield
    assert not [*output.glob("model*"), *output.glob("checkpoint-*")]


def plain_nll(name, model, tokenizer):
    losses, tokens = plain_losses(name, model, tokenizer, VALIDATION)
    return np.average(losses, weights=tokens)


def assert_learnt_as_reported(name, folder):
    results = json.loads((folder / "all_results.json").read_text())
    assert results["eval_nll"] == pytest.approx(plain_nll(name, *load_plainly(folder)), rel=1e-3)
    assert results["eval_nll"] < results["before_eval_nll"]
    return results


def test_score(name, shared):
    expected, _ = plain_losses(name, *load_plainly(shared.base(name)), VALIDATION)
    assert hf_clr.score(shared.base(name), SOURCES, TARGETS, device="cpu", **DE_EN) == pytest.approx(expected, rel=1e-4)


def test_new_language(name, shared, tmp_path):
    """The rate is too small to change anything, so all that the model knew must be as it was."""
    target = f"{NEW_LETTERS} {NEW_LETTERS[::-1]}，"
    write_pairs(tmp_path, "train", [(source, target) for source, _ in TRAINING], ("de", "chr"))
    changes = {"train_file": tmp_path / "train", "validation_file": None, "validation_size": 0, "target_lang": "chr"}
    with cell(name, "new_language", folder := tmp_path / "run"):
        hf_clr.train(**shared.settings(name, folder, max_steps=1, learning_rate=1e-12, **changes))
        model, tokenizer = load_plainly(folder)
        assert tokenizer.decode(tokenizer(text_target=target)["input_ids"], skip_special_tokens=True).strip() == target

        (ids,) = hf_clr.Translator.load(folder).encoder.sources(["Hund"])
        told = tokenizer.decode([*ids, *tokenizer(text_target="a")["input_ids"]])
        assert "chr" in told or "Cherokee" in told or name in ("mT5", "ByT5")

        base, base_tokenizer = load_plainly(shared.base(name))
        known = len(base_tokenizer) - 1
        before, after = (
            each(**FAMILIES[name].encode(own, *VALIDATION[0])).logits[..., :known]
            for each, own in ((base, base_tokenizer), (model, tokenizer))
        )
        torch.testing.assert_close(after, before, atol=1e-4, rtol=1e-4)


def test_bf16(name, shared, tmp_path):
    try:
        hf_clr.train(**shared.settings(name, tmp_path, bf16=True))
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    assert_learnt_as_reported(name, tmp_path)


def test_lora(name, shared, tmp_path):
    results = hf_clr.train(**shared.settings(name, tmp_path, lora_rank=2))
    assert_learnt_as_reported(name, tmp_path)
    base, tokenizer = load_plainly(shared.base(name))
    adapted = PeftModel.from_pretrained(base, tmp_path / "checkpoint-4")
    assert plain_nll(name, adapted, tokenizer) == pytest.approx(results["eval_nll"], rel=1e-3)


@pytest.fixture(scope="module")
def runs_on_two_processes(shared):
    """One launch trains every row."""
    changes = {"activation_checkpointing": True, "use_cpu": True}
    jobs = [shared.settings(name, shared.folder / name / "two", **changes) for name in FAMILIES]
    (shared.folder / "jobs.json").write_text(json.dumps(jobs, default=str))
    run(on_two_processes(ROOT / "tests/several_runs.py", shared.folder / "jobs.json"))
    return {name: shared.folder / name / "two" for name in FAMILIES}


def test_two_processes(name, runs_on_two_processes):
    assert assert_learnt_as_reported(name, runs_on_two_processes[name])["num_processes"] == 2


def train_until_killed(settings):
    FolderKeeper.on_save = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
    hf_clr.train(**settings)


@pytest.mark.skipif(sys.platform != "linux" or not BRIEF["use_cpu"], reason="it forks")
def test_resume(name, shared, tmp_path):
    settings = shared.settings(name, tmp_path, save_steps=2)
    process = multiprocessing.get_context("fork").Process(target=train_until_killed, args=[settings])
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL and [path.name for path in tmp_path.glob("check*")] == ["checkpoint-2"]
    hf_clr.train(**settings)
    resumed, unbroken = (load_file(folder / "model.safetensors") for folder in (tmp_path, shared.trained(name)))
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)


def test_plain_loading(name, shared):
    assert_learnt_as_reported(name, shared.trained(name))


def test_export(name, shared, tmp_path):
    expected, _ = plain_losses(name, *load_plainly(shared.trained(name)), VALIDATION)
    with cell(name, "export", tmp_path):
        served = hf_clr.export(shared.trained(name), tmp_path)
        assert hf_clr.score(served, SOURCES, TARGETS, device="cpu") == pytest.approx(expected, rel=1e-3)
