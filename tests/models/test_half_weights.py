"""A model whose frozen matrices are in half precision computes, learns and is saved as one in float32 would be."""

import json
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from helpers import write_pairs
from hypothesis import given
from hypothesis import strategies as st
from model_families import FAMILIES, PAIRS, load_plainly, plain_losses, write_family
from peft import PeftModel
from safetensors.torch import load_file
from torch import nn

import hf_clr
from hf_clr.models import half_weights, pretrained
from hf_clr.models.adapters import add_lora, merge_in_precision
from hf_clr.models.half_weights import compute_in_float32
from hf_clr.models.pretrained import load_for_decoding, load_model, load_to_compute_in_float32
from hf_clr.models.rounding import rounded_without_bias
from hf_clr.tasks.translation import fitting

DE_EN = {"source_lang": "de", "target_lang": "en"}
VALIDATION = PAIRS[40:46]
HALF = [torch.bfloat16, torch.float16]
CPU = torch.device("cpu")


def write_base(name, folder, dtype=torch.bfloat16):
    model, _ = load_plainly(write_family(name, folder))
    model.to(dtype).save_pretrained(folder)
    return str(folder)


def tuning(folder, name, dtype=torch.bfloat16, ending="", **changes):
    write_pairs(folder, "train", [(source, target + ending) for source, target in PAIRS[:40]])
    write_pairs(folder, "valid", VALIDATION)
    files = {"train_file": folder / "train", "validation_file": folder / "valid", "output_dir": folder / "run"}
    brief = {"max_steps": 4, "learning_rate": 2e-2, "max_tokens": 400, "test_size": 0, "eval_strategy": "no"}
    brief |= {"lora_rank": 2, "num_beams": 1, "generation_max_length": 4, "load_best_model_at_end": False}
    return {"model_name_or_path": write_base(name, folder / "base", dtype)} | files | DE_EN | brief | changes


def nll(name, folder, adapters=None):
    """By transformers and PEFT alone, in float32."""
    model, tokenizer = load_plainly(folder)
    model = PeftModel.from_pretrained(model.float(), adapters) if adapters else model.float()
    losses, tokens = plain_losses(name, model, tokenizer, VALIDATION)
    return np.average(losses, weights=tokens)


def saved_types(folder):
    types = {weight.dtype for weight in load_file(folder / "model.safetensors").values()}
    assert {getattr(torch, json.loads((folder / "config.json").read_text())["dtype"])} <= types
    return types


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 60), st.booleans(), st.sampled_from(HALF))
def test_a_product_in_blocks_is_the_float32_one_and_keeps_no_cast_copy(outputs, width, block, has_bias, dtype):
    torch.manual_seed(0)
    layer = nn.Linear(width, outputs, has_bias, dtype=dtype).requires_grad_(False)
    inputs = torch.randn(2, 3, width, requires_grad=True)
    expected = nn.functional.linear(inputs, layer.weight.float(), layer.bias.float() if has_bias else None)
    compute_in_float32(layer)
    kept = []
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(half_weights, "_CPU_BLOCK_VALUES", block)
        with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each):
            result = layer(inputs)
        gradients = [torch.autograd.grad(each.square().sum(), inputs) for each in (result, expected)]
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*gradients)
    assert [each.data_ptr() for each in kept] == [layer.weight.data_ptr()]


@pytest.mark.parametrize("dtype", HALF)
def test_under_autocast_a_product_is_autocasts_own(dtype):
    layer = nn.Linear(8, 5, dtype=dtype).requires_grad_(False)
    inputs = torch.randn(3, 8)
    with torch.autocast("cpu", torch.bfloat16):
        expected = layer(inputs)
        compute_in_float32(layer)
        torch.testing.assert_close(layer(inputs), expected, atol=0.02, rtol=0.02)


@given(st.floats(1e-3, 1e3), st.floats(-1, 1), st.sampled_from([1, -1]), st.sampled_from(HALF))
def test_rounding_keeps_a_change_on_average_however_small_and_makes_none_of_its_own(size, share, sign, dtype):
    generator = torch.Generator().manual_seed(0)
    held = torch.full((20_000,), sign * size, dtype=dtype)
    gap = size * torch.finfo(dtype).eps
    exact = held.float() + share * gap / 4
    errors = rounded_without_bias(exact, dtype, generator).float() - exact
    assert errors.abs().max() <= 1.01 * gap and errors.mean().abs() < 0.02 * gap
    assert torch.equal(rounded_without_bias(held.float(), dtype, generator), held)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["opus-mt", "NLLB", "mBART", "Flan-T5", "Qwen 3", "Mixtral", "Gemma 2", "Gemma 3"])
def test_each_family_learns_on_a_bf16_base_and_its_folder_has_all_that_it_learnt(tmp_path, monkeypatch, name):
    seen = {}

    def train(self, *args, stock=hf_clr.CLRTrainer.train, **named):
        for module in self.model.modules():
            if type(module) is nn.Linear:
                seen.setdefault(module.weight.requires_grad, set()).add(module.weight.dtype)
        return stock(self, *args, **named)

    monkeypatch.setattr(hf_clr.CLRTrainer, "train", train)
    results = hf_clr.train(**tuning(tmp_path, name))
    assert seen == {False: {torch.bfloat16}, True: {torch.float32}}
    before = nll(name, tmp_path / "base")
    adapted = nll(name, tmp_path / "base", tmp_path / "run" / "checkpoint-4")
    assert [results["before_eval_nll"], results["eval_nll"]] == pytest.approx([before, adapted], rel=1e-3)
    assert abs(nll(name, tmp_path / "run") - adapted) < 0.05 * (before - adapted)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "rate", "saved"),
    [
        (torch.bfloat16, 2e-2, torch.bfloat16),
        (torch.float16, 2e-2, torch.float16),
        (torch.bfloat16, 2e-5, torch.float32),
        (torch.float32, 2e-2, torch.float32),
    ],
)
def test_the_folder_has_the_bases_precision_unless_that_would_lose_what_was_learnt(tmp_path, dtype, rate, saved):
    hf_clr.train(**tuning(tmp_path, "Llama", dtype, learning_rate=rate))
    assert saved_types(tmp_path / "run") == {saved}
    adapted = nll("Llama", tmp_path / "base", tmp_path / "run" / "checkpoint-4")
    assert abs(nll("Llama", tmp_path / "run") - adapted) < 0.05 * (nll("Llama", tmp_path / "base") - adapted)


def test_with_no_room_for_float32_a_merge_keeps_changes_that_plain_rounding_drops(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=0))
    model, _ = load_plainly(write_base("Llama", tmp_path / "base"))
    model.model.layers[0].mlp = type(model.model.layers[0].mlp)(
        SimpleNamespace(hidden_size=16, intermediate_size=30_000, mlp_bias=False, hidden_act="silu")
    ).bfloat16()
    compute_in_float32(model)
    adapted = add_lora(model, 2)
    layer = model.model.layers[0].mlp.up_proj
    layer.lora_B["default"].weight.data.normal_(std=1e-4)
    before = layer.weight.float()
    change = layer.get_delta_weight("default").detach()

    def share_kept(weight):
        return float(((weight.float() - before) * change).sum() / change.square().sum())

    assert share_kept((before + change).bfloat16()) < 0.5
    merged = merge_in_precision(adapted, torch.bfloat16, rows=()).model.layers[0].mlp.up_proj.weight
    assert merged.dtype == torch.bfloat16 and share_kept(merged) == pytest.approx(1, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "has_room"), [("NLLB", True), ("Flan-T5", False)])
def test_new_letters_are_learnt_on_a_bf16_base_and_its_checkpoint_loads_in_bf16(tmp_path, monkeypatch, name, has_room):
    monkeypatch.setattr("hf_clr.models.adapters.has_room_for_float32", lambda *_: has_room)
    results = hf_clr.train(**tuning(tmp_path, name, ending=" жук"))
    assert nll(name, tmp_path / "run") == pytest.approx(results["eval_nll"], rel=3e-3)
    assert has_room or saved_types(tmp_path / "run") == {torch.bfloat16}

    folder, tokenizer = load_plainly(tmp_path / "run")
    checkpoint = load_model(str(tmp_path / "run" / "checkpoint-4"), dtype=torch.bfloat16)
    assert {weight.dtype for weight in checkpoint.parameters()} == {torch.bfloat16}
    losses = [plain_losses(name, each, tokenizer, [("Hund", "жук")])[0] for each in (checkpoint, folder.float())]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


@pytest.mark.slow
def test_all_the_weights_of_a_bf16_base_train_and_are_saved_in_float32(tmp_path):
    hf_clr.train(**tuning(tmp_path, "Gemma 2", lora_rank=None))
    assert saved_types(tmp_path / "run") == {torch.float32}


@pytest.mark.slow
def test_a_float32_base_that_was_rounded_to_fit_resumes_and_translates_unrounded(tmp_path, monkeypatch):
    settings = tuning(tmp_path, "Llama", torch.float32, save_steps=2)
    with monkeypatch.context() as patches:
        patches.setattr(fitting, "stored_type", lambda _: torch.bfloat16)
        rounded = hf_clr.train(**settings)
    assert saved_types(tmp_path / "run") == {torch.bfloat16}
    assert hf_clr.score(tmp_path / "run" / "checkpoint-4", ["Hund"], ["dog"])[0] > 0
    (tmp_path / "run" / "all_results.json").unlink()
    assert hf_clr.train(**settings)["eval_nll"] == pytest.approx(rounded["eval_nll"], rel=1e-2)


@pytest.mark.parametrize("name", ["Llama", "NLLB"])
def test_only_a_model_that_is_large_for_the_device_decodes_with_half_weights(tmp_path, monkeypatch, name):
    base = write_base(name, tmp_path / "base")
    small = load_for_decoding(base, torch.float32, CPU)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=4 * small.num_parameters()))
    large = load_for_decoding(base, torch.float32, CPU)
    assert (small.dtype, large.dtype) == (torch.float32, torch.bfloat16)
    batch = FAMILIES[name].encode(load_plainly(base)[1], *PAIRS[0])
    torch.testing.assert_close(
        large(**batch).logits, small(**batch).logits, atol=0.02 if name == "NLLB" else 1e-5, rtol=0
    )


def test_weights_go_straight_to_their_device_in_their_type(tmp_path):
    model = load_for_decoding(
        write_base("Llama", tmp_path / "base", torch.float32), torch.bfloat16, torch.device("meta")
    )
    assert {(weight.device.type, weight.dtype) for weight in model.parameters()} == {("meta", torch.bfloat16)}


def test_a_model_that_reads_a_matrix_behind_its_layers_back_is_loaded_in_float32(tmp_path, monkeypatch):
    base = write_base("Llama", tmp_path / "base")
    kind = type(pretrained.outline(base).model.layers[0].mlp)
    monkeypatch.setattr(kind, "forward", lambda self, hidden: hidden @ self.up_proj.weight)
    assert load_to_compute_in_float32(base, torch.bfloat16, CPU).dtype == torch.float32
