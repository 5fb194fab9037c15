"""A large search goes to CTranslate2, and must give what transformers gives."""

import copy
import logging
import os
import platform

import ctranslate2
import psutil
import pytest
import torch
from helpers import text_pairs
from model_families import FAMILIES, load_plainly, write_family
from peft import LoraConfig, get_peft_model

import hf_clr
from hf_clr.decoding import converting_engine
from hf_clr.decoding.ctranslate2_engine import CTranslate2Engine, token_count
from hf_clr.decoding.generation import with_settings
from hf_clr.decoding.hypotheses import Search, search
from hf_clr.decoding.open_engine import engine_for
from hf_clr.decoding.transformers_engine import TransformersEngine

pytestmark = pytest.mark.slow

SOURCES = [source for source, _ in text_pairs(12, seed=7)]
LARGE = converting_engine.WORTH_CONVERTING


@pytest.fixture
def loaded(finished_run):
    return load_plainly(finished_run)


@pytest.fixture
def converts_at_once(monkeypatch):
    monkeypatch.setattr(converting_engine, "WORTH_CONVERTING", 0)


def is_converted(engine, generation, work=LARGE):
    return isinstance(engine.for_search(generation, work), CTranslate2Engine)


def found_by(engine, sources, generation, **options):
    return search(engine, sources, Search(generation, **options), None)


def test_a_model_is_converted_once_its_searches_add_up(loaded):
    engine = engine_for(*loaded)
    assert not is_converted(engine, engine.generation, LARGE // 2)
    converted = engine.for_search(engine.generation, LARGE // 2)
    assert isinstance(converted, CTranslate2Engine) and engine.for_search(engine.generation, 1) is converted


def test_converting_a_model_that_was_never_saved_warns_of_nothing(loaded, caplog, monkeypatch):
    model, _ = loaded
    model.config.dtype = None
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    logging.Logger.warning_once.cache_clear()
    engine = engine_for(*loaded)
    assert is_converted(engine, engine.generation)
    assert not [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc can be asked to release its free pages")
def test_converting_releases_the_memory_that_earlier_work_freed(loaded):
    engine = engine_for(*loaded)
    blocks = [b"x" * 50_000 for _ in range(8000)]
    blocks = blocks[99::100]  # Those that are kept stop the heap from shrinking by itself, as after training.
    before = psutil.Process().memory_info().rss
    assert is_converted(engine, engine.generation)
    assert before - psutil.Process().memory_info().rss > 200e6


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_beams": 1, "no_repeat_ngram_size": 2},
        {"length_penalty": 2.0},
        {"early_stopping": False},
        {"no_repeat_ngram_size": 2, "renormalize_logits": True},
    ],
)
def test_the_copy_finds_what_generate_finds(loaded, converts_at_once, settings):
    model, tokenizer = loaded
    engine = engine_for(model, tokenizer)
    generation = with_settings(engine.generation, **settings)
    assert is_converted(engine, generation)
    found = found_by(engine, tokenizer(SOURCES)["input_ids"], generation)
    expected = model.generate(**tokenizer(SOURCES, padding=True, return_tensors="pt"), generation_config=generation)
    texts = tokenizer.batch_decode([best.ids for (best,) in found])
    assert texts == tokenizer.batch_decode(expected, skip_special_tokens=True)


@pytest.mark.parametrize("name", ["opus-mt", "NLLB", "M2M100", "mBART", "T5", "Flan-T5", "MADLAD"])
def test_each_familys_copy_writes_what_its_model_writes(name, tmp_path):
    assert "export" not in FAMILIES[name].refusals
    translator = hf_clr.Translator.load(write_family(name, tmp_path / "base"), source_lang="de", target_lang="en")
    engine = translator.engine
    generation = with_settings(translator.generation, num_beams=1)
    sources = translator.encoder.sources(["Der Hund", "Die Katze sieht"])
    converted = engine.for_search(generation, LARGE)
    assert converted is not engine
    stock = TransformersEngine(engine.model, translator.tokenizer)
    tokens = token_count(translator.tokenizer)
    for ours, expected in zip(
        *(each.generate(sources, generation, 1, 0.5) for each in (converted, stock)), strict=True
    ):
        # Random weights also write the rows that pad a table, which are no tokens.
        assert ours == [token if token < tokens else translator.tokenizer.unk_token_id for token in expected]


@pytest.mark.parametrize(
    "settings",
    [
        {"min_length": 5},
        {"repetition_penalty": 1.3},
        {"sequence_bias": [[[5], 2.0]]},
        {"suppress_tokens": [5]},
        {"bad_words_ids": [[5, 6]]},
        {"eos_token_id": [0, 5]},
        {"decoder_start_token_id": 5},
        {"early_stopping": "never"},
        {"no_repeat_ngram_size": 2, "renormalize_logits": False},
        {"do_sample": True, "num_beams": 2},
        {"do_sample": True, "num_beams": 1, "min_p": 0.1},
        {"a_setting_of_a_later_release": 3},
    ],
)
def test_a_setting_that_the_copy_cannot_follow_stays_with_transformers(loaded, settings):
    engine = engine_for(*loaded)
    assert not is_converted(engine, with_settings(engine.generation, **settings))


def test_the_copy_follows_weights_that_change(loaded, converts_at_once):
    model, tokenizer = loaded
    engine = engine_for(model, tokenizer)
    sources = tokenizer(SOURCES[:2])["input_ids"]
    before = found_by(engine, sources, engine.generation)
    model.get_decoder().layers[0].fc2.bias.data[::2] += 5  # Through `data`, torch does not count it as a change.
    after = found_by(engine, sources, with_settings(engine.generation, num_beams=1))
    expected = found_by(TransformersEngine(model, tokenizer), sources, with_settings(engine.generation, num_beams=1))
    assert after == expected != before and is_converted(engine, engine.generation)


def test_a_model_that_the_copy_would_get_wrong_is_not_converted(finished_run):
    adapted, tokenizer = load_plainly(finished_run)
    get_peft_model(adapted, LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
    drifted, _ = load_plainly(finished_run)
    drifted.get_input_embeddings().weight.data[-1] = 0.1
    for model in (adapted, drifted):
        assert not is_converted(engine_for(model, tokenizer), model.generation_config)


def test_converting_leaves_the_model_and_the_process_as_they_were(loaded):
    model, tokenizer = loaded
    config = model.train().config.to_dict()
    random_state = torch.get_rng_state()
    torch.set_num_threads(2)
    try:
        assert is_converted(engine_for(model, tokenizer), model.generation_config)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert model.training and model.config.to_dict() == config and torch.equal(torch.get_rng_state(), random_state)


def test_a_forked_process_or_a_copy_of_the_engine_never_gets_its_workers(loaded, monkeypatch):
    engine = engine_for(*loaded)
    converted = engine.for_search(engine.generation, LARGE)
    assert converted is not engine and copy.deepcopy(engine).for_search(engine.generation, LARGE) is not converted
    monkeypatch.setattr(os, "getpid", lambda: 0)
    assert engine.for_search(engine.generation, LARGE) is engine


def test_samples_follow_torchs_seed(loaded, converts_at_once, finished_run, tmp_path):
    model, tokenizer = loaded
    engine = engine_for(model, tokenizer)
    generation = with_settings(engine.generation, do_sample=True, num_beams=1, temperature=2.0)

    def samples(seed):
        torch.manual_seed(seed)
        return found_by(engine, tokenizer(SOURCES)["input_ids"], generation)

    assert is_converted(engine, generation) and samples(0) == samples(0) != samples(1)
    served = hf_clr.export(finished_run, tmp_path)  # The seed must not linger for an export.
    one, other = (hf_clr.translate(served, SOURCES, do_sample=True, temperature=2) for _ in range(2))
    assert one != other


@pytest.mark.parametrize("early_stopping", [True, False])
def test_a_beam_search_does_not_depend_on_its_batch(loaded, early_stopping):
    model, tokenizer = loaded
    converted = engine_for(model, tokenizer).for_search(model.generation_config, LARGE)
    generation = with_settings(converted.generation, early_stopping=early_stopping)
    sources = tokenizer(SOURCES)["input_ids"]
    for ratio in (0.1, 0.5):  # These limits cut some searches short.
        alone = [ids for source in sources for ids in converted.generate([source], generation, 2, ratio)]
        assert converted.generate(sources, generation, 2, ratio) == alone
        assert alone != converted.generate(sources, generation, 2)


def test_an_export_has_a_worker_for_each_thread(finished_run, tmp_path, monkeypatch):
    served = hf_clr.export(finished_run, tmp_path)
    expected = hf_clr.translate(served, SOURCES)
    opened = []
    real = ctranslate2.Translator
    monkeypatch.setattr(ctranslate2, "Translator", lambda *args, **kw: opened.append(kw) or real(*args, **kw))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert hf_clr.translate(served, SOURCES, device="cpu") == expected
    assert opened == [{"device": "cpu", "inter_threads": 3, "intra_threads": 1}]
