"""Tiny models of the public families' real classes, in folders laid out as theirs are."""

import io
import json

import pytest
import sentencepiece
import torch
import transformers
from helpers import text_pairs
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as MBART_50_CODES

import hf_clr
from hf_clr.decoding.ctranslate2_engine import CTranslate2Engine
from hf_clr.decoding.transformers_engine import TransformersEngine

SOURCES, TARGETS = map(list, zip(*text_pairs(6), strict=True))
SIZES = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}
SHAPE = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in SIZES.items()}
DE_EN = {"source_lang": "de", "target_lang": "en"}
NLLB_CODES = {"source_lang_code": "deu_Latn", "target_lang_code": "eng_Latn"}


def write_pieces(folder):
    """As fairseq's are: <unk>, <s> and </s> first. Returns their number."""
    folder.mkdir()
    model, text = io.BytesIO(), (sentence for pair in text_pairs(200) for sentence in pair)
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=text, model_writer=model, vocab_size=100, minloglevel=2)
    (folder / "sentencepiece.bpe.model").write_bytes(model.getvalue())
    return 100


def write_model(folder, kind, generation, **config):
    """With pickled weights, and the decoding settings inside config.json."""
    torch.manual_seed(0)
    model = kind(kind.config_class(d_model=16, init_std=0.5, scale_embedding=True, **SHAPE, **config))
    (folder / "config.json").write_text(json.dumps(model.config.to_diff_dict() | generation))
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return model.eval()


def write_nllb(folder, vocab_size=None):
    letters = sorted({*"".join(SOURCES + TARGETS).replace(" ", "▁")})
    vocab = {name: index for index, name in enumerate(["<s>", "<pad>", "</s>", "<unk>", *letters])}
    tokenizer = transformers.NllbTokenizer(vocab=vocab, merges=[])
    tokenizer.save_pretrained(folder)
    kind = transformers.M2M100ForConditionalGeneration
    write_model(folder, kind, {"max_length": 200}, vocab_size=vocab_size or len(tokenizer))
    tokens = {"bos_token_id": 0, "decoder_start_token_id": 2, "eos_token_id": 2, "pad_token_id": 1}
    (folder / "generation_config.json").write_text(json.dumps({"max_length": 200, "_from_model_config": True} | tokens))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("family", ["25", "50", "50, named in the tokenizer's config", "50, with only its pieces"])
def test_mbart_and_its_export_translate_and_score_as_transformers_does(tmp_path, family):
    folder, is_50 = tmp_path / "model", family != "25"
    size = write_pieces(folder) + 1 + (52 if is_50 else 25) + 1
    if family == "50":
        (folder / "special_tokens_map.json").write_text(json.dumps({"additional_special_tokens": MBART_50_CODES}))
    if "named" in family:
        (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "MBart50Tokenizer"}))
    start = {"decoder_start_token_id": 2} if is_50 else {}
    kind = transformers.MBartForConditionalGeneration
    model = write_model(folder, kind, {"max_length": 12, "num_beams": 5}, vocab_size=size, **start)

    tokenizer_class = transformers.MBart50Tokenizer if is_50 else transformers.MBartTokenizer
    tokenizer = tokenizer_class.from_pretrained(folder, src_lang="de_DE", tgt_lang="en_XX")
    english = {"forced_bos_token_id" if is_50 else "decoder_start_token_id": tokenizer.convert_tokens_to_ids("en_XX")}
    ids = model.generate(**tokenizer(SOURCES, return_tensors="pt", padding=True), max_length=12, **english)
    expected = tokenizer.batch_decode(ids, skip_special_tokens=True)
    pair = tokenizer(SOURCES[0], text_target=TARGETS[0], return_tensors="pt")
    losses = torch.nn.functional.cross_entropy(model(**pair).logits[0], pair["labels"][0], reduction="none")
    assert len(tokenizer) == size and len({*expected}) > 1

    served = hf_clr.export(folder, tmp_path / "served", **DE_EN)
    assert json.loads((served / "config.json").read_text())["decoder_start_token"] == ("</s>" if is_50 else None)
    for one in (folder, served):
        assert hf_clr.Translator.load(one, num_beams=1, **DE_EN).translate_test_set(SOURCES) == expected
        assert len(hf_clr.translate(one, SOURCES, n_best=2, **DE_EN)[0]["translations"]) == 2
        loss = hf_clr.score(one, SOURCES[:1], TARGETS[:1], **DE_EN)[0]
        assert loss == pytest.approx((losses if is_50 else losses[:-1]).mean().item(), rel=1e-3)
    if family == "50":  # Release 0.1 exported it so.
        config = json.loads((served / "config.json").read_text())
        (served / "config.json").write_text(json.dumps(config | {"decoder_start_token": None}))
        assert hf_clr.Translator.load(served, num_beams=1).translate_test_set(SOURCES) == expected


@pytest.mark.slow
def test_nllb_is_not_cut_at_200_tokens(tmp_path, caplog):
    folder, source = write_nllb(tmp_path / "model"), " ".join(SOURCES)[:90]
    for model in (folder, hf_clr.export(folder, tmp_path / "served", **NLLB_CODES)):
        translator = hf_clr.Translator.load(model, **NLLB_CODES)
        sources = translator.encoder.sources([source])
        (target,) = translator.engine.generate(sources, translator.generation)
        assert len(target) == 3 * len(sources[0]) + 9 > 200  # Random weights never end a sentence.
    hf_clr.translate(folder, ["", source], generation_max_length=9, split_sentences="never", **NLLB_CODES)
    assert "Line 2: The translation was cut off" in caplog.text


def test_batches_allow_for_the_vocabulary(tmp_path, monkeypatch):
    translator = hf_clr.Translator.load(write_nllb(tmp_path, 256_206), num_beams=4, **NLLB_CODES)
    sizes = []

    def count_rows(self, sources, *_):
        sizes.append(len(sources))
        return [[5]] * len(sources)

    monkeypatch.setattr(TransformersEngine, "generate", count_rows)
    monkeypatch.setattr(CTranslate2Engine, "generate", count_rows)
    translator(["a"] * 1000)
    logit_bytes = max(sizes) * 4 * 256_206 * 4
    assert sum(sizes) == 1000 and 2**26 < logit_bytes <= 2**28


@pytest.mark.slow
@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("CUDA"), MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory: you")],
)
def test_batches_halve_when_memory_runs_out(finished_run, monkeypatch, error):
    translator = hf_clr.Translator.load(finished_run, num_beams=1)
    expected, generate, sizes, room = translator(SOURCES[:1] * 9), TransformersEngine.generate, [], 2

    def cramped(self, sources, *rest):
        sizes.append(len(sources))
        if len(sources) > room:
            raise error
        return generate(self, sources, *rest)

    monkeypatch.setattr(TransformersEngine, "generate", cramped)
    assert translator(SOURCES[:1] * 9) == expected and sizes == [9, 4, 2, 2, 2, 2, 1]
    room = 0
    with pytest.raises(hf_clr.UsageError, match="Out of memory on a single sentence"):
        translator(SOURCES[:1])
