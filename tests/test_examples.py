"""The scripts in examples/ run as they are written, on tiny models in place of the public ones."""

import re
import runpy
import sys

import pytest
import transformers
from helpers import ROOT
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

pytestmark = pytest.mark.slow

TOKENS = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 1}
MODELS = {
    "seq2seq": (
        transformers.AutoModelForSeq2SeqLM,
        {"model_type": "t5", "d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 1, "decoder_start_token_id": 0},
    ),
    "trl_sft": (transformers.AutoModelForCausalLM, {"model_type": "gpt2", "n_embd": 16, "n_layer": 1, "n_head": 2}),
    "sentence_embeddings": (
        transformers.AutoModel,
        {"model_type": "bert", "hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 16},
    ),
}


def save_model(script, folder):
    """Its vocabulary is the script's own words."""
    words = Tokenizer(models.WordLevel(unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    specials = {"pad_token": "<pad>", "eos_token": "<eos>", "unk_token": "<unk>"}
    words.train_from_iterator([script.read_text()], trainers.WordLevelTrainer(special_tokens=[*specials.values()]))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **specials).save_pretrained(folder)
    kind, sizes = MODELS[script.stem]
    transformers.set_seed(0)
    config = transformers.AutoConfig.for_model(**sizes, **TOKENS, vocab_size=words.get_vocab_size())
    kind.from_config(config).save_pretrained(folder)


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.stem)
def test_an_example_learns_and_saves(script, tmp_path, monkeypatch, capsys):
    save_model(script, tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script), "model"])
    runpy.run_path(str(script), run_name="__main__")
    before, after = re.search(r"Validation loss: (\S+) before, and (\S+) after", capsys.readouterr().out).groups()
    (run,) = (tmp_path / "out").iterdir()
    assert float(after) < 0.9 * float(before)
    assert (run / "model.safetensors").is_file()
