"""Whole runs in each precision, on the device that HF_CLR_DEVICE names. `make check-gpu` sets it."""

import os

import pytest
import torch
from accelerate.state import AcceleratorState
from helpers import marian, quick_settings, rows, trainer, weights

import hf_clr

pytestmark = pytest.mark.slow

ON_CPU = os.environ.get("HF_CLR_DEVICE", "cpu") == "cpu"
RUN = {"lr_scheduler_type": "triangular", "max_tokens": 80, "max_steps": 12}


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
