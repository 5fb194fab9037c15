import json
import shutil

import pytest
import torch
from helpers import quick_settings, text_pairs, write_pairs
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    M2M100Config,
    M2M100ForConditionalGeneration,
    M2M100Tokenizer,
    NllbTokenizer,
)

import hf_clr

pytestmark = pytest.mark.slow


def tuning(corpus, folder, model, **changes):
    return quick_settings(corpus, folder, model_name_or_path=model, architecture=None, vocab_size=None, **changes)


def test_lora_prints_before_and_after_and_saves_a_merged_model(tmp_path, corpus, finished_run, cli):
    status, output, _ = cli("train", **tuning(corpus, tmp_path / "run", finished_run, lora_rank=4, max_steps=8))
    results, base = (json.loads((run / "all_results.json").read_text()) for run in (tmp_path / "run", finished_run))
    assert status == 0 and f"before training: {base['test_bleu']:.2f}" in output
    assert results["eval_nll"] < results["before_eval_nll"] == pytest.approx(base["eval_nll"], rel=1e-4)
    assert not list((tmp_path / "run").glob("adapter*")) and list((tmp_path / "run").glob("checkpoint-8/adapter*"))

    sources = (corpus / "test.de").read_text().splitlines()
    hf_clr.export(tmp_path / "run" / "checkpoint-8", tmp_path / "export")
    merged, exported = (hf_clr.translate(tmp_path / name, sources, num_beams=1) for name in ("run", "export"))
    assert merged == exported


def save_multilingual(folder, family, finished_run):
    pieces = json.loads((finished_run / "vocab.json").read_text())
    vocab = {name: index for index, name in enumerate(dict.fromkeys(["<s>", "<pad>", "</s>", "<unk>", *pieces]))}
    folder.mkdir()
    if family == "nllb":
        tokenizer = NllbTokenizer(vocab=vocab, merges=[])
    else:
        (folder / "vocab.json").write_text(json.dumps(vocab))
        tokenizer = M2M100Tokenizer(str(folder / "vocab.json"), str(finished_run / "source.spm"))
    sizes = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}
    shape = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    torch.manual_seed(0)
    size = max((tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})).values()) + 1
    M2M100ForConditionalGeneration(M2M100Config(vocab_size=size, d_model=16, **shape)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("family", "codes", "token"),
    [("m2m", {}, "__en__"), ("nllb", {"source_lang_code": "deu_Latn"}, "eng_Latn")],
)
def test_the_target_code_reaches_generation_and_export(tmp_path, finished_run, refusal, family, codes, token):
    write_pairs(tmp_path, "train", text_pairs(60), ("de-DE", "en-US"))
    base = save_multilingual(tmp_path / "base", family, finished_run)
    settings = tuning(None, tmp_path / "run", base, train_file=tmp_path / "train", generation_max_length=6)
    settings |= {"source_lang": "de-DE", "target_lang": "en-US"}
    assert "no code for the target language, 'klingon'" in refusal(
        "train", **settings | codes | {"target_lang_code": "klingon"}
    )
    hf_clr.train(**settings | codes)

    tokenizer, model = (kind.from_pretrained(tmp_path / "run") for kind in (AutoTokenizer, AutoModelForSeq2SeqLM))
    wanted = tokenizer.convert_tokens_to_ids(token)
    assert model.generate(**tokenizer("Hund", return_tensors="pt"))[0, 1] == wanted
    exported = hf_clr.Translator.load(hf_clr.export(tmp_path / "run", tmp_path / "export"))
    assert exported.engine.generate(exported.encoder.sources(["Hund"]), exported.generation)[0][0] == wanted


def test_a_multilingual_marian_reads_the_code_before_the_source(tmp_path, finished_run):
    shutil.copytree(finished_run, tmp_path / "model", ignore=shutil.ignore_patterns("checkpoint-*"))
    vocab = json.loads((finished_run / "vocab.json").read_text())
    names = {5: ">>fra<<", 6: ">>eng<<"}
    (tmp_path / "model" / "vocab.json").write_text(json.dumps({names.get(i, name): i for name, i in vocab.items()}))
    assert hf_clr.Translator.load(tmp_path / "model", target_lang_code="fra").encoder.sources(["Hund"])[0][0] == 5


def test_characters_that_the_model_lacks_are_added_and_listed(tmp_path, finished_run, cli):
    write_pairs(tmp_path, "train", [(f"Hund {'a' * number}", "собака собака") for number in range(1, 9)])
    errors = cli("train", **tuning(None, tmp_path / "run", finished_run, train_file=tmp_path / "train"))[2]
    assert "tokens are <unk>" not in errors and "Added 5 characters to the vocabulary: а б к о с" in errors
