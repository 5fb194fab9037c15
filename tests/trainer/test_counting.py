"""Memory is counted on fake tensors as real ones would take it, and the plan and the refusals follow the count."""

import re
from dataclasses import replace

import psutil
import pytest
import torch
import transformers
from helpers import QUIET, write_pairs
from hypothesis import given
from hypothesis import strategies as st
from model_families import DECODER_SHAPE, PAIRS, load_plainly, write_family
from torch.profiler import profile

import hf_clr
from hf_clr.auto.facts import Device, Network
from hf_clr.auto.footprint import BatchPeak, Footprint
from hf_clr.auto.model_size import fewest_shards
from hf_clr.models.fake_batches import Pass, count_batch
from hf_clr.tasks.translation import fitting
from hf_clr.trainer import counting

LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14_336, "num_key_value_heads": 8, "vocab_size": 128_256}


def real_peak(model, rows, length):
    """By torch's profiler, which sees the allocator itself."""
    ids = torch.full((rows, length), 5)
    mask = torch.ones_like(ids)
    mask[0, -1] = 0
    with profile(profile_memory=True) as record:
        model(input_ids=ids, attention_mask=mask, labels=ids, use_cache=False).loss.backward()
    events = [event for event in record.profiler.kineto_results.events() if event.name() == "[memory]"]
    sizes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(torch.tensor(sizes).cumsum(0).max())


@pytest.mark.slow
@pytest.mark.parametrize("checkpoints", [False, True])
@pytest.mark.parametrize("name", ["mBART", "Flan-T5", "Mixtral", "Gemma 2"])
def test_the_count_is_what_real_tensors_take_and_leaves_no_trace(tmp_path, name, checkpoints):
    model, _ = load_plainly(write_family(name, tmp_path / "base"))
    state = torch.get_rng_state()
    alone, accumulating = count_batch(model, 16, Pass(48, is_chunked=False), checkpoints)
    assert torch.equal(torch.get_rng_state(), state) and not (model.training or model.is_activation_checkpointing)
    assert all(weight.grad is None for weight in model.parameters())

    if checkpoints:
        model.activation_checkpointing_enable()
    assert alone == pytest.approx(real_peak(model.train(), 16, 48), rel=0.05)
    assert alone < accumulating <= alone + sum(weight.nbytes for weight in model.parameters())


@given(st.lists(st.integers(1, 10**6), min_size=2, max_size=5, unique=True), st.floats(1, 1e7), st.integers(2, 64))
def test_a_footprint_follows_its_counts_and_shares_all_but_the_batch(sizes, tokens, shards):
    peaks = [BatchPeak(size, 100 + 3 * size, 400 + 3 * size) for size in sorted(sizes)]
    footprint = Footprint(weights=200, gradients=400, optimizer=800, gathered=50, plain=peaks, checkpointed=())
    batch = 3 * max(tokens, min(sizes))
    assert footprint.peak(tokens, False, accumulates=False) == pytest.approx(1100 + batch)
    assert footprint.peak(tokens, False) == pytest.approx(1400 + batch)
    assert footprint.peak(tokens, False, shards=shards) == pytest.approx(1400 / shards + 50 + batch)


@given(st.integers(10**8, 10**11), st.floats(8e9, 2e11))
def test_the_fewest_shards_fit_and_one_fewer_would_not(weights, memory):
    network = Network(weights, weights, 4096, 32)
    device = Device(True, memory=memory)

    def fits(shards):
        return network.fits(replace(device, processes=shards, shards=shards), 1024, True)

    shards = fewest_shards(network, device)
    assert (fits(shards) and (shards == 2 or not fits(shards - 1))) if shards else not fits(64)
    assert fewest_shards(network, Device(False, memory=memory)) is None


@pytest.fixture
def fit_on_a_card(tmp_path, monkeypatch):
    """Two layers of Llama 8B, which have 1.5 billion weights with its tables."""

    def fit(gigabytes, rank=None, is_automatic=True, dtype="bfloat16", shards=1):
        transformers.LlamaConfig(**LLAMA_8B, num_hidden_layers=2, dtype=dtype).save_pretrained(tmp_path)
        card = Device(True, processes=shards, memory=gigabytes * 1e9, shards=shards)
        monkeypatch.setattr(fitting, "measure_device", lambda _: card)
        args = hf_clr.CLRTrainingArguments(str(tmp_path), **QUIET)
        chosen = fitting.choose_fit(str(tmp_path), args, rank, is_automatic)
        return chosen.rank, chosen.dtype

    return fit


@pytest.mark.slow
def test_less_memory_brings_lora_and_then_a_rounded_base(fit_on_a_card):
    assert fit_on_a_card(40) == fit_on_a_card(24, shards=16) == (None, torch.float32)
    assert fit_on_a_card(24) == fit_on_a_card(40, rank=16) == (16, torch.bfloat16)
    assert fit_on_a_card(24, dtype="float32") == (16, torch.float32)
    assert fit_on_a_card(6, dtype="float32") == (16, torch.bfloat16)


@pytest.mark.slow
def test_a_model_that_does_not_fit_is_told_what_would_and_that_then_fits(fit_on_a_card):
    advice = r"Give --lora_rank 16\. To train all its weights, shard .*fsdp\.yaml --num_processes (\d+)"
    with pytest.raises(hf_clr.UsageError, match=advice) as refusal:
        fit_on_a_card(22, is_automatic=False)
    shards = int(re.search(advice, str(refusal.value))[1])
    assert fit_on_a_card(22, shards=shards) == (None, torch.float32) != fit_on_a_card(22, shards=shards - 1)
    with pytest.raises(hf_clr.UsageError, match="even with LoRA"):
        fit_on_a_card(2.5)


def with_memory(monkeypatch, total):
    memory = psutil.virtual_memory()._replace(total=total)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)


def wide_llama():
    """Its feed-forward layers are far wider than the rough estimate takes them to be."""
    config = transformers.LlamaConfig(**DECODER_SHAPE | {"intermediate_size": 256, "num_hidden_layers": 6})
    config.vocab_size = 420
    model = transformers.LlamaForCausalLM(config)
    model.model.norm.weight.data += 0.05
    return model


def rehearsal(folder):
    wide_llama().save_pretrained(write_family("Llama", folder / "base"))
    write_pairs(folder, "train", PAIRS)
    places = {"model_name_or_path": folder / "base", "train_file": folder / "train", "output_dir": folder / "run"}
    return places | {"source_lang": "de", "target_lang": "en", "max_minutes": 1, "dry_run": True}


@pytest.mark.slow
def test_a_batch_that_does_not_fit_is_refused_with_flags_that_fit(tmp_path, monkeypatch, refusal, cli):
    settings = rehearsal(tmp_path) | {"learning_rate": 1e-3}
    with_memory(monkeypatch, 12e6)
    flags = re.search(r"Give (--activation_checkpointing --max_tokens .*)\.", refusal("train", **settings))[1]
    assert cli("train", *flags.split(), **settings)[0] == 0


def script_plan(tmp_path, model):
    rows = [{"input_ids": [5] * 32, "labels": [-100] * 16 + [5] * 16}] * 100
    args = hf_clr.CLRTrainingArguments(str(tmp_path), auto_recipe=True, num_train_epochs=1, **QUIET)
    return hf_clr.CLRTrainer(model, args, train_dataset=rows).args


@pytest.mark.slow
def test_a_script_is_checkpointed_where_the_count_and_not_the_estimate_says_so(tmp_path, monkeypatch):
    model = wide_llama().train()
    weights = model.num_parameters()
    with_memory(monkeypatch, total := real_peak(model, 16, 32))
    assert Network(weights, weights, 16, 6).fits(Device(False, memory=total), 512, checkpoints=False)
    assert script_plan(tmp_path, model).activation_checkpointing
    with_memory(monkeypatch, 2.5 * total)
    assert not script_plan(tmp_path, model).activation_checkpointing


@pytest.mark.slow
def test_nothing_is_counted_where_memory_is_plentiful(tmp_path, monkeypatch):
    counts = []
    monkeypatch.setattr(counting, "count_batch", lambda *args: counts.append(args))
    script_plan(tmp_path, wide_llama())
    settings = rehearsal(tmp_path)
    hf_clr.train(**settings)
    hf_clr.train(**settings, learning_rate=1e-3, lora_rank=2)
    assert not counts


def test_a_model_that_needs_real_values_is_estimated(tmp_path, monkeypatch):
    model = wide_llama()
    model.model.norm.register_forward_hook(lambda _, inputs, output: output + output.detach().numpy().mean())
    with_memory(monkeypatch, 8e6)
    assert script_plan(tmp_path, model).activation_checkpointing
