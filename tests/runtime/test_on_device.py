"""Whole runs in each precision, on the device that HF_CLR_DEVICE names. `make check-gpu` sets it."""

import json
import os

import pytest
import torch
from accelerate.state import AcceleratorState
from helpers import as_flags, marian, on_two_processes, quick_settings, rows, run, trainer, weights
from model_families import load_plainly, write_family

import hf_clr

pytestmark = pytest.mark.slow

ON_CPU = os.environ.get("HF_CLR_DEVICE", "cpu") == "cpu"
RUN = {"lr_scheduler_type": "triangular", "max_tokens": 80, "max_steps": 12}
only_when_asked = pytest.mark.skipif("HF_CLR_DEVICE" not in os.environ, reason="test_sharding.py does this on a CPU")


@pytest.fixture(params=["bf16"] if ON_CPU else ["float32", "bf16", "fp16"])
def precision(request):
    yield {"use_cpu": ON_CPU} | ({} if request.param == "float32" else {request.param: True})
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize("optim", ["adamw_torch_fused", "muon"])
def test_the_fast_path_trains_as_the_plain_one_does(tmp_path, precision, optim):
    settings = RUN | precision | {"optim": optim, "learning_rate": 1e-2, "max_steps": 30, "data": rows(60)}
    runs = [trainer(tmp_path, fast_path=is_fast, **settings) for is_fast in (True, False)]
    before = runs[0].evaluate()["eval_nll"]
    for each in runs:
        each.train()
    fast, plain = (each.evaluate()["eval_nll"] for each in runs)
    assert runs[0].model.device.type == ("cpu" if ON_CPU else "cuda") and runs[0].uses_fast_path
    assert fast == pytest.approx(plain, rel=0.02) and fast < 0.9 * before


def test_a_search_leaves_no_trace_and_a_resume_goes_on_as_before(tmp_path, precision):
    settings = RUN | precision | {"optim": "muon", "learning_rate": 1e-2}
    (alone := trainer(tmp_path, marian(0.1), save_strategy="steps", save_steps=5, **settings)).train()
    hf_clr.find_learning_rate(searched := trainer(tmp_path, marian(0.1), **settings), num_updates=10)
    searched.train()
    (resumed := trainer(tmp_path, marian(0.1), **settings)).train(tmp_path / "checkpoint-5")
    for other in (searched, resumed):  # A GPU's sums come in no fixed order.
        torch.testing.assert_close(weights(other.model), weights(alone.model), atol=0 if ON_CPU else 5e-3, rtol=0)


def test_a_whole_run_is_scored_as_its_saved_model_translates(tmp_path, corpus, precision):
    changes = {"optim": "muon", "max_steps": 6, "consistency_weight": 1.0, "generation_max_length": 8}
    results = hf_clr.train(**quick_settings(corpus, tmp_path, **changes, **precision))
    assert results["eval_nll"] < 4.5 and not results["collapsed"]
    assert hf_clr.evaluate(tmp_path, dataset_name=corpus)["chrf"] == pytest.approx(results["test_chrf"], abs=0.5)


def test_the_language_model_learns(tmp_path, corpus, precision):
    sizes = {"embedding_size": 16, "hidden_size": 24, "num_hidden_layers": 2, "per_device_train_batch_size": 4}
    settings = {"window_length": 12, "max_steps": 60, "learning_rate": 3e-2, "optim": "adamw_torch", **sizes}
    results = hf_clr.train_lm(dataset_name=corpus / "train.en", output_dir=tmp_path, **settings, **precision)
    assert results["eval_perplexity"] < 0.7 * hf_clr.AwdLstmConfig.from_pretrained(tmp_path).vocab_size


def train_sharded(settings):
    """Return the results of `hf-clr train` under FSDP2, on all the cards or on two CPU processes."""
    processes = 2 if ON_CPU else torch.cuda.device_count()
    words = [f"--num_processes={processes}", "-m", "hf_clr", "train", *as_flags(settings)]
    run(on_two_processes(*words, config="fsdp"))
    assert any(settings["output_dir"].glob("checkpoint-*/optimizer.bin"))
    return json.loads((settings["output_dir"] / "all_results.json").read_text())


@only_when_asked
def test_sharded_training_from_scratch_is_scored_as_its_saved_model_translates(tmp_path, corpus):
    changes = {"learning_rate": None, "max_steps": 12, "bf16": True, "generation_max_length": 8}
    results = train_sharded(quick_settings(corpus, tmp_path, **changes))
    assert results["optim"] == "muon" and results["eval_nll"] < 4 and not results["collapsed"]
    assert hf_clr.evaluate(tmp_path, dataset_name=corpus)["chrf"] == pytest.approx(results["test_chrf"], abs=0.5)


@only_when_asked
@pytest.mark.parametrize("family", ["Llama", "NLLB"])
def test_sharded_lora_learns_on_a_bf16_base(tmp_path, corpus, family):
    base = write_family(family, tmp_path / "base")
    load_plainly(base)[0].bfloat16().save_pretrained(base)
    settings = {"model_name_or_path": base, "dataset_name": corpus, "source_lang": "de", "target_lang": "en"}
    settings |= {"lora_rank": 4, "learning_rate": 1e-2, "max_steps": 10, "max_tokens": 600, "bf16": True}
    settings |= {"activation_checkpointing": True, "generation_max_length": 8, "output_dir": tmp_path / "run"}
    results = train_sharded(settings)
    assert results["saved_update"] == 10 and results["eval_nll"] < results["before_eval_nll"]
    scores = hf_clr.evaluate(tmp_path / "run", dataset_name=corpus)
    assert scores["chrf"] == pytest.approx(results["test_chrf"], abs=1)
