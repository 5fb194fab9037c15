"""What a GPU would run, checked on whatever device there is."""

import os
from types import SimpleNamespace

import pytest
import torch
from helpers import collate, marian, rows, trainer, weights
from torch.nn import functional

import hf_clr
from hf_clr import CLRSeq2SeqTrainer, CLRSeq2SeqTrainingArguments
from hf_clr.auto.facts import Device, Network
from hf_clr.decoding import open_engine
from hf_clr.decoding.open_engine import decoding_precision
from hf_clr.models import fast_marian, kernels
from hf_clr.models.awd_lstm import WeightDropLstm
from hf_clr.models.families.marian import Marian
from hf_clr.models.families.t5 import T5
from hf_clr.runtime import processes
from hf_clr.trainer.measuring import measure_device


@pytest.fixture
def no_cpu(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_lstm_runs_in_the_precision_that_was_asked_for(no_cpu, monkeypatch, dtype):
    seen = []

    def lstm(inputs, state, weights, *rest):
        seen.append(({part.dtype for part in (inputs, *state, *weights)}, torch.is_autocast_enabled("cpu")))
        return inputs, *state

    monkeypatch.setattr(torch, "lstm", lstm)
    with torch.autocast("cpu", dtype):
        WeightDropLstm(4, 4)(torch.ones(3, 2, 4), None, 0.5)
    assert seen == [({dtype}, False)]  # cuDNN's autocast rule has fp16 written into it.


def test_attention_does_not_use_the_kernel_that_compiles_for_each_shape(no_cpu, monkeypatch):
    stock, uses_cudnn = functional.scaled_dot_product_attention, []

    def attention(*args):
        uses_cudnn.append(torch.backends.cuda.cudnn_sdp_enabled())
        return stock(*args)

    monkeypatch.setattr(functional, "scaled_dot_product_attention", attention)
    fast_marian.forward(marian(), 0, 0, **collate(rows()))
    assert uses_cudnn == [False] * 3 and torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("finds_batch_size", [False, True])
def test_token_batches_use_one_gpu_where_no_launcher_gives_each_its_process(tmp_path, caplog, finds_batch_size):
    own = {"max_tokens": 30, "max_steps": 2, "auto_find_batch_size": finds_batch_size}
    args = CLRSeq2SeqTrainingArguments(str(tmp_path), use_cpu=True, save_strategy="no", **own)
    args._n_gpu = 4
    run = CLRSeq2SeqTrainer(marian(), args, collate, rows())
    run.train()
    assert run.token_budget == 30 and run.uses_fast_path and "accelerate launch --multi_gpu" in caplog.text
    assert (run.args.n_gpu, args.n_gpu) == (1, 4)


@pytest.mark.parametrize(("local_size", "expected"), [("8", ("gloo group", "cpu")), ("4", ("world", "the card"))])
def test_no_group_of_our_own_is_made_between_machines(monkeypatch, local_size, expected):
    answers = {"get_backend": "nccl", "get_world_size": 8, "new_group": "gloo group"}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.distributed, name, lambda answer=answer, **_: answer)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: "the card")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", local_size)
    assert processes._channel.__wrapped__("world") == expected


@pytest.mark.slow
def test_the_compiler_takes_all_the_layers_as_one_graph_whatever_the_batch(tmp_path, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(sum(node.target is functional.layer_norm for node in graph.graph.nodes))
        return graph.forward

    stock = torch.compile
    monkeypatch.setattr(os, "environ", os.environ.copy())  # Older transformers passes its choice on in there.
    monkeypatch.setattr(torch, "compile", lambda model, **settings: stock(model, **settings | {"backend": backend}))
    settings = {"data": rows(400), "max_tokens": 120, "num_train_epochs": 1, "optim": "sgd", "learning_rate": 0.1}
    (plain := trainer(tmp_path, **settings)).train()
    (compiled := trainer(tmp_path, torch_compile=True, **settings)).train()
    whole = [norms for norms in graphs if norms]
    assert compiled.uses_fast_path and compiled.state.global_step > 20
    assert {*whole} == {5} and len(whole) <= 6  # Each size turns dynamic once, and the guard's check has no gradient.
    torch.testing.assert_close(weights(compiled.model), weights(plain.model), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("kind", "has_bf16", "expected"),
    [(Marian(), False, torch.float16), (T5(), True, torch.bfloat16), (T5(), False, torch.float32)],
)
def test_a_gpu_decodes_in_a_half_precision_that_the_model_bears(monkeypatch, kind, has_bf16, expected):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bf16)
    assert decoding_precision(kind, torch.device("cuda")) == expected
    assert decoding_precision(kind, torch.device("cpu")) == torch.float32


@pytest.mark.slow
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_decoding_works_in_half_precision(finished_run, monkeypatch, half):
    pairs = ["Der Hund sieht die Katze."], ["The dog sees the cat."]
    exact = hf_clr.score(finished_run, *pairs)
    monkeypatch.setattr(open_engine, "decoding_precision", lambda *_: half)
    translator = hf_clr.Translator.load(finished_run, n_best=2, generation_max_length=5)
    assert translator.engine.model.dtype == half and len(translator.alternatives(pairs[0])[0]["translations"]) == 2
    assert hf_clr.score(finished_run, *pairs) == pytest.approx(exact, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("quantization", ["float16", "int8_float16"])
def test_an_export_for_a_gpu_also_runs_on_a_cpu(finished_run, tmp_path, quantization):
    pairs = ["Der Hund sieht die Katze."], ["The dog sees the cat."]
    served = hf_clr.export(finished_run, tmp_path / "served", quantization=quantization)
    assert (served / "model.bin").stat().st_size < 0.7 * (finished_run / "model.safetensors").stat().st_size
    assert hf_clr.score(served, *pairs) == pytest.approx(hf_clr.score(finished_run, *pairs), rel=0.05)


def test_quick_products_are_exact_and_leave_no_setting_behind():
    before, matrix = torch.backends.mkldnn.matmul.fp32_precision, torch.randn(200, 200)
    with kernels.quick_products():
        torch.testing.assert_close(matrix @ matrix, (matrix.double() @ matrix.double()).float(), atol=1e-4, rtol=0)
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_apples_gpu_counts_the_copies_on_the_host_against_its_memory(monkeypatch):
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 20e9)
    apple = measure_device(SimpleNamespace(device=torch.device("mps"), world_size=1))
    network = Network.of_shape("base", 32_000)
    on_a_card = network.memory(Device(True), 1024, False)
    assert apple.memory == 20e9 and network.memory(apple, 1024, False) > on_a_card + 8 * network.weights
