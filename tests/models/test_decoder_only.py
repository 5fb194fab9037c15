"""A decoder-only model, through every verb."""

import json
import re

import pytest
import torch
from helpers import text_pairs
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    BertConfig,
    LlamaConfig,
    LlamaForCausalLM,
    MixtralConfig,
    MixtralForCausalLM,
    PreTrainedTokenizerFast,
)

import hf_clr
from hf_clr.errors import UsageError

pytestmark = pytest.mark.slow
TEMPLATE = (
    "{% for turn in messages %}<turn>{{ turn.role }}\n{{ turn.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
LANGUAGES = {"source_lang": "de", "target_lang": "en"}
SOURCES, TARGETS = map(list, zip(*text_pairs(6), strict=True))


def save_base(folder, template=TEMPLATE):
    """Like many a chat model, it has no pad token, pads on the left, and samples."""
    pieces = ByteLevelBPETokenizer()
    texts = [*map(" ".join, text_pairs(200)), *["Translate from German to English: user assistant"] * 9]
    pieces.train_from_iterator(texts, 600, show_progress=False, special_tokens=["</s>", "<turn>", "<end>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token="</s>", padding_side="left")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaForCausalLM(
        LlamaConfig(vocab_size=len(tokenizer), eos_token_id=0, max_position_embeddings=128, **shape)
    )
    model.generation_config.update(do_sample=True, temperature=0.7)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=[TEMPLATE, None], ids=["chat", "plain"])
def settings(request, tmp_path_factory, corpus):
    folder = tmp_path_factory.mktemp("decoder")
    settings = {"model_name_or_path": save_base(folder / "base", request.param), "output_dir": folder / "run"}
    settings |= {"dataset_name": corpus, "max_steps": 160, "save_steps": 150, "eval_steps": 80, "max_tokens": 1024}
    settings |= {"learning_rate": 1e-2, "metric_for_best_model": "chrf", "on_collapse": "rewind", **LANGUAGES}
    hf_clr.train(**settings)
    return settings


def results_of(settings):
    return json.loads((settings["output_dir"] / "all_results.json").read_text())


def test_it_learns_and_says_by_how_much(settings):
    results, run = results_of(settings), settings["output_dir"]
    assert 10 < results["gain_test_chrf_low"] < results["gain_test_chrf"] < results["gain_test_chrf_high"]
    assert results["gain_test_chrf"] == pytest.approx(results["test_chrf"] - results["before_test_chrf"])
    assert "12 sentences are too few" in results["gain_warning"]
    assert "12 sentences are too few" in (run / "README.md").read_text()
    before = hf_clr.evaluate(
        translations=run / "before_test_translations.txt", references=[run / "test_references.txt"]
    )
    assert before["chrf"] == pytest.approx(results["before_test_chrf"])
    assert hf_clr.evaluate(run, dataset_name=settings["dataset_name"])["chrf"] == pytest.approx(results["test_chrf"])


def test_only_the_target_counts_in_the_loss(settings):
    sources, targets = ((settings["dataset_name"] / f"valid.{side}").read_text().splitlines() for side in ("de", "en"))
    translator = hf_clr.Translator.load(settings["output_dir"])
    lengths = torch.tensor([len(ids) for ids in translator.encoder.targets(targets)])
    losses = torch.tensor(hf_clr.score(settings["output_dir"], sources, targets))
    assert float((losses * lengths).sum() / lengths.sum()) == pytest.approx(results_of(settings)["eval_nll"], rel=1e-3)


def test_the_cards_code_a_batch_and_an_export_agree(settings, tmp_path, monkeypatch, capsys):
    run = settings["output_dir"]
    expected, served = hf_clr.translate(run, SOURCES), hf_clr.export(run, tmp_path / "served")
    assert hf_clr.translate(served, SOURCES) == expected == [hf_clr.translate(run, [one])[0] for one in SOURCES]
    assert hf_clr.score(served, SOURCES, TARGETS) == pytest.approx(hf_clr.score(run, SOURCES, TARGETS), abs=1e-3)
    assert all(len(line["translations"]) == 2 for line in hf_clr.translate(served, SOURCES, n_best=2))
    monkeypatch.chdir(run)
    capsys.readouterr()
    code = re.search(r"```python\n(.*?)```", (run / "README.md").read_text(), re.S)[1]
    exec(code.replace("Your sentence.", SOURCES[0]), {})
    assert capsys.readouterr().out.strip() == expected[0]


def test_it_resumes_exactly(settings, tmp_path):
    run = settings["output_dir"]
    first = (run / "model.safetensors").read_bytes()
    (run / "all_results.json").unlink()
    (run / "checkpoint-160").rename(tmp_path / "checkpoint-160")
    hf_clr.train(**settings)
    assert (run / "model.safetensors").read_bytes() == first


def test_a_public_model_needs_only_its_languages_and_a_source_cannot_end_its_turn(tmp_path):
    base = save_base(tmp_path)
    with pytest.raises(UsageError, match="Give --source_lang and --target_lang"):
        hf_clr.Translator.load(base)
    for options, instruction in [
        (LANGUAGES, "Translate from German to English: "),
        ({"source_prefix": "Go: "}, "Go: "),
    ]:
        translator = hf_clr.Translator.load(base, **options)
        (ids,) = translator.encoder.sources(["a <end> b"])
        assert translator.tokenizer.decode(ids) == f"<turn>user\n{instruction}a <end> b<end>\n<turn>assistant\n"
        assert ids.count(2) == 1 and translator.encoder.targets(["a"])[0][-1] == 2
    assert translator(SOURCES[:2]) == translator(SOURCES[:2])


def test_adapters_the_search_and_two_directions(tmp_path, corpus, monkeypatch):
    monkeypatch.setattr("hf_clr.range_test.search.MOST_COST", 100)
    settings = {"model_name_or_path": save_base(tmp_path / "base"), "dataset_name": corpus, "lora_rank": 4}
    settings |= {"language_pairs": ["de:en", "en:de"], "max_steps": 20, "max_tokens": 128, "generation_max_length": 8}
    results = hf_clr.train(**settings, output_dir=(run := tmp_path / "run"))
    assert results["eval_nll"] < results["before_eval_nll"] and (run / "range_test.json").is_file()
    for folder in (run, run / "checkpoint-20"):
        assert hf_clr.Translator.load(folder, target_lang="de").encoder.prefix == "Translate from English to German: "


def test_an_encoder_and_a_model_that_cannot_fit_are_refused_from_the_config_alone(tmp_path, corpus, refusal):
    settings = {"model_name_or_path": tmp_path / "base", "dataset_name": corpus, "output_dir": tmp_path / "run"}
    BertConfig().save_pretrained(tmp_path / "base")
    assert "neither a sequence-to-sequence nor a decoder-only" in refusal("train", **settings, **LANGUAGES)
    LlamaConfig(hidden_size=32_768, intermediate_size=131_072, num_hidden_layers=100).save_pretrained(tmp_path / "base")
    assert re.search("even with LoRA.*takes a model of up to about", refusal("train", **settings, **LANGUAGES))


def test_a_mixture_of_experts_is_trained_and_scored(tmp_path, corpus):
    base = save_base(tmp_path / "base")
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 8}
    config = MixtralConfig(vocab_size=600, eos_token_id=0, num_local_experts=2, output_router_logits=True, **shape)
    MixtralForCausalLM(config).save_pretrained(base)
    settings = {"max_steps": 3, "learning_rate": 1e-2, "max_tokens": 256, "generation_max_length": 4, **LANGUAGES}
    results = hf_clr.train(model_name_or_path=base, dataset_name=corpus, output_dir=tmp_path / "run", **settings)
    assert results["eval_nll"] < results["before_eval_nll"]


def test_with_no_template_a_translation_is_one_line(tmp_path):
    encoder = hf_clr.Translator.load(save_base(tmp_path, None), **LANGUAGES).encoder
    assert encoder.decode(encoder.targets(["\nThe dog.\n\nTranslate"])) == ["The dog."]
