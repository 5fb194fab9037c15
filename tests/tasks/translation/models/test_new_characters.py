"""A pretrained model learns to write characters that its vocabulary lacked."""

import string

import pytest
import torch
from helpers import write_pairs
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    M2M100Config,
    M2M100ForConditionalGeneration,
    NllbTokenizer,
    T5Config,
    T5ForConditionalGeneration,
    T5Tokenizer,
)

import hf_clr

pytestmark = pytest.mark.slow
LETTERS, TARGET = ["▁", *string.ascii_lowercase], "aᏣᎳb ᎩᏣ"


def t5():
    pieces = [(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", *LETTERS)]
    tokenizer = T5Tokenizer(vocab=pieces, extra_ids=0)
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    return tokenizer, T5ForConditionalGeneration(T5Config(vocab_size=len(tokenizer) + 1, **shape))


def nllb():
    vocab = {piece: index for index, piece in enumerate(["<s>", "<pad>", "</s>", "<unk>", *LETTERS])}
    tokenizer, sizes = NllbTokenizer(vocab=vocab, merges=[]), {"layers": 1, "ffn_dim": 32, "attention_heads": 2}
    shape = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    config = M2M100Config(vocab_size=len(tokenizer), d_model=32, encoder_layerdrop=0, decoder_layerdrop=0, **shape)
    return tokenizer, M2M100ForConditionalGeneration(config)


@pytest.mark.parametrize(("build", "rank"), [(t5, None), (t5, 8), (nllb, None), (nllb, 8)])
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
        assert hf_clr.translate(folder, ["bg x"], num_beams=1, generation_max_length=9)[0].strip() == written
