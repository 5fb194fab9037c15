"""A pretrained model learns the characters and the languages that its vocabulary lacked."""

import io
import json
import math
import re
import string
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import ROOT, write_pairs
from peft import LoraConfig, get_peft_model
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    M2M100Config,
    M2M100ForConditionalGeneration,
    MarianTokenizer,
    NllbTokenizer,
    T5Config,
    T5ForConditionalGeneration,
    T5Tokenizer,
)

import hf_clr
from hf_clr.models.marian import build_marian
from hf_clr.models.tokenizing.new_tokens import with_characters

pytestmark = pytest.mark.slow
LETTERS, TARGET = ["▁", *string.ascii_lowercase], "aᏣᎳb ᎩᏣ"


def t5():
    pieces = [(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", *LETTERS)]
    tokenizer = T5Tokenizer(vocab=pieces, extra_ids=0)
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    return tokenizer, T5ForConditionalGeneration(T5Config(vocab_size=len(tokenizer) + 1, **shape))


def large_t5():
    """As the public ones, whose embeddings are about forty times the size of their other weights."""
    tokenizer, model = t5()
    torch.nn.init.normal_(model.shared.weight, std=20)
    return tokenizer, model


def nllb():
    vocab = {piece: index for index, piece in enumerate(["<s>", "<pad>", "</s>", "<unk>", *LETTERS])}
    tokenizer, sizes = NllbTokenizer(vocab=vocab, merges=[]), {"layers": 1, "ffn_dim": 32, "attention_heads": 2}
    shape = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    config = M2M100Config(vocab_size=len(tokenizer), d_model=32, encoder_layerdrop=0, decoder_layerdrop=0, **shape)
    return tokenizer, M2M100ForConditionalGeneration(config)


def marian(tie_embeddings=True):
    """As opus-mt's: a unigram model that normalises, beside a vocabulary with the targets' tags."""
    folder, lines = Path(tempfile.mkdtemp()), iter(" ".join(string.ascii_lowercase[at:]) for at in range(26))
    options = {"vocab_size": 40, "hard_vocab_limit": False, "character_coverage": 1, "minloglevel": 2}
    SentencePieceTrainer.train(sentence_iterator=lines, model_prefix=folder / "pieces", **options)
    pieces = SentencePieceProcessor(spm := str(folder / "pieces.model"))
    tokens = ["</s>", "<unk>", *map(pieces.id_to_piece, range(3, len(pieces))), ">>eng<<", ">>fra<<", "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    shape = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1}
    model = build_marian("tiny", len(tokens), tie_embeddings=tie_embeddings, overrides=shape)
    model.generation_config.bad_words_ids = [[len(tokens) - 1]]
    return MarianTokenizer(spm, spm, str(folder / "vocab.json")), model


@pytest.mark.parametrize("rank", [None, 8])
@pytest.mark.parametrize("build", [large_t5, nllb, marian])
def test_they_hold_after_resuming_plain_loading_and_export(tmp_path, cli, build, rank):
    torch.manual_seed(0)
    for part in build():
        part.save_pretrained(tmp_path / "base")
    write_pairs(tmp_path, "train", [(f"{a}{b} x", TARGET) for a in "abcde" for b in "fghi"])
    write_pairs(tmp_path, "valid", [("jk x", TARGET)])
    settings = {"dataset_name": tmp_path, "source_lang": "de", "target_lang": "en", "test_size": 0, "dropout": 0}
    settings |= {"num_beams": 1, "generation_max_length": 9}
    settings |= {"max_steps": 60, "save_steps": 50, "eval_steps": 60, "learning_rate": 2e-2, "lora_rank": rank}
    settings |= {"model_name_or_path": tmp_path / "base", "output_dir": (run := tmp_path / "run")}
    status, _, errors = cli("train", **settings)
    assert status == 0 and "Added 3 characters to the vocabulary: Ꭹ Ꮃ Ꮳ" in errors

    first = (run / "model.safetensors").read_bytes()
    (run / "all_results.json").unlink()
    (run / "checkpoint-60").rename(tmp_path / "checkpoint-60")
    assert cli("train", **settings)[0] == 0 and (run / "model.safetensors").read_bytes() == first

    tokenizer, model = AutoTokenizer.from_pretrained(run), AutoModelForSeq2SeqLM.from_pretrained(run)
    (ids,) = model.generate(**tokenizer("bg x", return_tensors="pt"))
    written = tokenizer.decode(ids, skip_special_tokens=True).strip()
    assert {*written} & {*"ᏣᎳᎩ"} and tokenizer.decode(tokenizer(TARGET).input_ids, skip_special_tokens=True) == TARGET
    for folder in (run / "checkpoint-60", hf_clr.export(run, tmp_path / "served")):
        assert hf_clr.translate(folder, ["bg x"], num_beams=1, generation_max_length=9)[0].split() == written.split()


def small_run(folder, build, target="ab cd", **settings):
    torch.manual_seed(0)
    for part in build():
        part.save_pretrained(folder / "base")
    settings = {"source_lang": "es", "target_lang": "bzd", "dropout": 0, "num_beams": 1, **settings}
    pairs = [(f"{a}{b} x", target) for a in "abcde" for b in "fghi"]
    write_pairs(folder, "train", pairs, (settings["source_lang"], settings["target_lang"]))
    usual = {"dataset_name": folder, "model_name_or_path": folder / "base", "output_dir": folder / "run"}
    usual |= {"validation_size": 0, "test_size": 0, "max_steps": 100, "save_strategy": "no", "learning_rate": 1e-2}
    return usual | settings


@pytest.mark.parametrize(("rank", "target"), [(None, "aᏣ Ꮃb"), (8, "ᏣᎳ")])
def test_a_new_language_holds_after_plain_loading_and_export(tmp_path, rank, target):
    hf_clr.train(**small_run(tmp_path, nllb, target, lora_rank=rank, generation_max_length=9))
    tokenizer = AutoTokenizer.from_pretrained(run := tmp_path / "run")
    (ids,) = AutoModelForSeq2SeqLM.from_pretrained(run).generate(**tokenizer("bg x", return_tensors="pt"))
    assert tokenizer.convert_ids_to_tokens(int(ids[1])) == "bzd_Latn" == tokenizer.tgt_lang
    written = tokenizer.decode(ids, skip_special_tokens=True).strip()
    assert written == target or rank  # Adapters on random weights can only make the target likely.
    served = hf_clr.export(run, tmp_path / "served")
    assert hf_clr.Translator.load(served).translate_test_set(["bg x"])[0].strip() == written
    (loss,), (served_loss,) = (hf_clr.score(each, ["bg x"], [target]) for each in (run, served))
    assert loss == pytest.approx(served_loss, abs=1e-3) and loss < 0.7 * math.log(len(tokenizer))


def untied_t5():
    """As Flan-T5, whose output layer is its own."""
    tokenizer, model = t5()
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    return tokenizer, model


@pytest.mark.parametrize("build", [t5, untied_t5, nllb, marian, partial(marian, False)])
def test_under_lora_the_new_rows_of_every_table_train_and_no_others(tmp_path, build):
    def tables(rate):
        settings = small_run(tmp_path, build, TARGET, target_lang="en", lora_rank=2, max_steps=4, learning_rate=rate)
        hf_clr.train(**settings, overwrite_output_dir=True)
        model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "run")
        return [model.get_decoder().embed_tokens.weight, model.lm_head.weight]

    start, end = tables(1e-12), tables(1e-2)
    new = AutoTokenizer.from_pretrained(tmp_path / "run").convert_tokens_to_ids([*"ᎩᎳᏣ"])
    for before, after in zip(start, end, strict=True):
        assert ((after - before).abs().amax(1) > 1e-4).nonzero().flatten().tolist() == new


def test_marian_learns_a_new_tag_and_a_joiner_and_still_ends_with_its_pad(tmp_path):
    target = "aᏣ\u200cᎳ b"
    hf_clr.train(**small_run(tmp_path, marian, target, related_lang="fr", generation_max_length=12))
    tokenizer = AutoTokenizer.from_pretrained(run := tmp_path / "run")
    model, pad = AutoModelForSeq2SeqLM.from_pretrained(run), len(tokenizer) - 1
    assert ">>bzd<<" in tokenizer.supported_language_codes and tokenizer.pad_token_id == pad
    assert model.generation_config.bad_words_ids == [[pad]] and not model.get_input_embeddings().weight[pad].any()
    (ids,) = model.generate(**tokenizer(">>bzd<< bg x", return_tensors="pt"))
    assert tokenizer.decode(ids, skip_special_tokens=True) == target
    assert hf_clr.translate(hf_clr.export(run, tmp_path / "served"), ["bg x"]) == [target]


@pytest.mark.parametrize(("language", "tag"), [("bzd", "bzd"), ("zh-TW", "zh_Hant"), ("eng_Cyrl", "eng_Cyrl")])
def test_a_new_tag_names_an_unusual_script(tmp_path, language, tag):
    hf_clr.train(**small_run(tmp_path, marian, target_lang_code=language, max_steps=1))
    assert hf_clr.Translator.load(tmp_path / "run").profile.target_lang_code == f">>{tag}<<"


def test_a_vocabulary_that_cannot_be_extended_is_kept_and_its_gaps_are_named(caplog):
    tokenizer = marian()[0]
    tokenizer.add_tokens(["after-the-pad"])
    assert with_characters(tokenizer, [(["abc"], [TARGET * 5 + "ab" * 2000])]) is tokenizer
    assert "cannot gain these characters, so they are lost or changed: Ꭹ Ꮃ Ꮳ" in caplog.text


def test_the_guides_commands_run(tmp_path, monkeypatch, cli):
    """A tiny NLLB stands in for the public one."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bribri").mkdir()
    base = small_run(tmp_path / "bribri", nllb, TARGET)["model_name_or_path"].rename(tmp_path / "base")
    page = (ROOT / "docs/guides/new-language.md").read_text().replace("facebook/nllb-200-distilled-600M", str(base))
    train, translate = re.findall(r"hf-clr (.*)", page)
    status, _, errors = cli(*train.split(), max_steps=2, generation_max_length=5)
    code = re.search(r"it adds the code\s`(\w+)`", page)[1]
    assert status == 0 and f"The model has no code for bzd, so {code} is added." in errors
    assert "Added 3 characters to the vocabulary: Ꭹ Ꮃ Ꮳ" in errors
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"el perro corre")))
    assert cli(*translate.split())[1].count("\n") == 1


@pytest.mark.parametrize("related", [None, "fr"])
def test_a_new_code_starts_from_a_related_one_or_the_mean(tmp_path, related):
    hf_clr.train(**small_run(tmp_path, nllb, related_lang=related, learning_rate=1e-12, max_steps=1))
    table = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "run").get_input_embeddings().weight
    new, french = AutoTokenizer.from_pretrained(tmp_path / "run").convert_tokens_to_ids(["bzd_Latn", "fra_Latn"])
    assert (table[new] - (table[french] if related else table.mean(0))).norm() < 0.2 * table[french].norm()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target_lang_code": "bzd_Latm"}, "no code for the target language"),
        ({"target_lang_code": "deu_Latm"}, "from: deu_Latn"),
        ({"target_lang": "xx"}, "no code for the target language"),
        ({"target_lang": "tgt"}, "no code for the target language"),
        ({"related_lang": "hch"}, "one of the model's languages"),
        ({"target_lang": "de", "related_lang": "fr"}, "related_lang cannot apply"),
    ],
)
def test_a_typo_is_no_new_language(tmp_path, refusal, changes, message):
    assert message in refusal("train", **small_run(tmp_path, nllb, **changes))


def test_a_joiner_that_the_normaliser_wipes_out_survives(tmp_path):
    own, text = AutoTokenizer.from_pretrained("google-t5/t5-small"), "می\u200cروم ﬁne"
    assert "\u200c" not in own.backend_tokenizer.normalizer.normalize_str(text)
    with_characters(own, [([text] * 5, ["a"])]).save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert tokenizer.decode(tokenizer(text).input_ids, skip_special_tokens=True) == "می\u200cروم fine"
    assert tokenizer("Grüße,\u00a0Welt").input_ids == own("Grüße,\u00a0Welt").input_ids


@pytest.mark.parametrize("load", [partial(AutoTokenizer.from_pretrained, "google-t5/t5-small"), lambda: marian()[0]])
def test_a_target_is_taught_as_it_is_written(tmp_path, load):
    """The normaliser would give it an ASCII comma and a plain 3, and take the Thai vowel apart."""
    target = "ab，cd 10³ น้ำ"
    with_characters(load(), [(["a"] * 5, [target] * 5)]).save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert tokenizer.decode(tokenizer(text_target=target).input_ids, skip_special_tokens=True) == target


def test_the_real_flan_t5_scores_as_before_once_it_has_gained_letters(tmp_path):
    pair = ("translate English to German: The house is small.", "Das Haus ist klein.")
    write_pairs(tmp_path, "train", [(f"Line {each}", "".join(map(chr, range(0x13A0, 0x13C8)))) for each in "abcde"])
    settings = {"source_lang": "de", "target_lang": "en", "validation_size": 0, "test_size": 0, "save_strategy": "no"}
    settings |= {"max_steps": 1, "learning_rate": 1e-12, "max_length_ratio": math.inf, "dataset_name": tmp_path}
    hf_clr.train(model_name_or_path=(name := "google/flan-t5-small"), output_dir=tmp_path / "run", **settings)
    tokenizers = [AutoTokenizer.from_pretrained(each) for each in (name, tmp_path / "run")]
    batch = tokenizers[0](pair[0], text_target=pair[1], return_tensors="pt")
    before, after = (
        AutoModelForSeq2SeqLM.from_pretrained(each)(**batch).loss.item() for each in (name, tmp_path / "run")
    )
    assert len(tokenizers[1]) == len(tokenizers[0]) + 40 and after == pytest.approx(before, abs=1e-3)


@pytest.mark.parametrize("added", [0, 3])
def test_adapters_from_elsewhere_load_without_a_tokenizer(tmp_path, added):
    for part in t5():
        part.save_pretrained(tmp_path / "base")
    model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "base")
    model.resize_token_embeddings(model.config.vocab_size + added, mean_resizing=False)
    model = get_peft_model(model, LoraConfig(task_type="SEQ_2_SEQ_LM", r=2, init_lora_weights=False)).eval()
    model.save_pretrained(tmp_path / "adapters")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "base")
    expected = model(**tokenizer("ab", text_target="cd", return_tensors="pt")).loss.item()
    assert hf_clr.score(tmp_path / "adapters", ["ab"], ["cd"]) == pytest.approx([expected], rel=1e-4)


def test_a_run_with_a_related_language_can_be_continued(tmp_path):
    hf_clr.train(**small_run(tmp_path, nllb, related_lang="fr", max_steps=2))
    assert hf_clr.train(continue_from=tmp_path / "run", output_dir=tmp_path / "on", max_steps=1)["updates"] == 1


@pytest.mark.parametrize(("rank", "optim"), [(None, None), (2, None), (None, "muon")])
def test_only_the_new_rows_get_a_rate_that_suits_their_size(tmp_path, rank, optim):
    def table(rate):
        settings = small_run(tmp_path, large_t5, TARGET, target_lang="en", lora_rank=rank, learning_rate=rate)
        settings |= {"max_steps": 1, "lr_scheduler_type": "constant", "weight_decay": 0.1, "optim": optim}
        hf_clr.train(**settings, overwrite_output_dir=True)
        return AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "run").shared.weight.detach()

    steps = (table(1e-3) - table(1e-12)).abs()
    new = AutoTokenizer.from_pretrained(tmp_path / "run").convert_tokens_to_ids([*"ᎩᎳᏣ"])
    assert steps[new].median() == pytest.approx(0.02 * 20, rel=0.1) and steps[: min(new)].max() < 0.01


@pytest.mark.parametrize("choice", [{"auto_find_lr": True}, {"lr_scheduler_type": "reduce_lr_on_plateau"}])
def test_new_rows_train_under_a_found_rate_and_a_schedule_with_no_peak(tmp_path, choice, monkeypatch):
    monkeypatch.setattr("hf_clr.range_test.search.MOST_COST", 100)
    settings = small_run(tmp_path, large_t5, TARGET, target_lang="en", max_steps=3, validation_size=2, **choice)
    del settings["learning_rate"]
    assert hf_clr.train(**settings)["updates"] == 3


@pytest.mark.parametrize(("target", "epochs"), [("ab cd", 6), (TARGET, 18)])
def test_a_script_that_the_model_lacks_counts_as_a_new_language(tmp_path, caplog, target, epochs):
    def trained_t5():
        tokenizer, model = t5()
        torch.nn.init.normal_(model.encoder.final_layer_norm.weight, 1, 0.1)
        return tokenizer, model

    settings = small_run(tmp_path, trained_t5, target, target_lang="en")
    del settings["max_steps"], settings["learning_rate"]
    with caplog.at_level("INFO", "hf_clr"):
        hf_clr.train(**settings, dry_run=True)
    assert f"about {epochs} epochs" in caplog.text
