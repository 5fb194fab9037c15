"""`auto_recipe` is one product, in a script and on the command line."""

import pytest
import torch
import yaml
from helpers import QUIET
from safetensors.torch import load_file
from transformers import AutoTokenizer, GenerationConfig, MarianConfig, MarianMTModel

import hf_clr

# Wide enough for the position channel.
SHAPE = "encoder_layers=1,decoder_layers=1,d_model=128,encoder_ffn_dim=32,decoder_ffn_dim=32"
TRANSFORMS = (
    "subword_dropout",
    "joined_share",
    "stand_in_share",
    "consistency_weight",
    "two_way_share",
    "swapped_share",
)


def rows_of(prefix, tokenizer):
    sources, targets = (prefix.with_suffix(f".{language}").read_text().splitlines() for language in ("de", "en"))
    pairs = zip(tokenizer(sources)["input_ids"], tokenizer(text_target=targets)["input_ids"], strict=True)
    return [{"input_ids": source, "labels": target} for source, target in pairs]


@pytest.mark.slow
@pytest.mark.parametrize(("epochs", "has_transforms"), [(2, False), (85, True)])
def test_they_end_at_the_same_weights(tmp_path, corpus, epochs, has_transforms):
    for language in ("de", "en"):
        lines = (corpus / f"train.{language}").read_text().splitlines(keepends=True)
        (tmp_path / f"train.{language}").write_text("".join(lines[:12]))
    files = {"train_file": tmp_path / "train", "validation_file": corpus / "valid", "test_size": 0}
    run = tmp_path / "run"
    languages = {"source_lang": "de", "target_lang": "en"}
    hf_clr.train(**files, **languages, output_dir=run, config_overrides=SHAPE, num_train_epochs=epochs)

    tokenizer = AutoTokenizer.from_pretrained(run)
    model = MarianMTModel(MarianConfig.from_pretrained(run, dropout=0.1))
    model.generation_config = GenerationConfig.from_pretrained(run)
    args = hf_clr.CLRSeq2SeqTrainingArguments(tmp_path / "script", auto_recipe=True, num_train_epochs=epochs, **QUIET)
    data = {
        "train_dataset": rows_of(tmp_path / "train", tokenizer),
        "eval_dataset": rows_of(corpus / "valid", tokenizer),
    }
    script = hf_clr.CLRSeq2SeqTrainer(model, args, processing_class=tokenizer, **data)
    script.train()

    recipe = yaml.safe_load((run / "recipe.yaml").read_text())
    assert recipe["position_channel"] and all(recipe[name] for name in TRANSFORMS) == has_transforms
    assert all(getattr(script.args, name) == recipe[name] for name in TRANSFORMS)
    for name, weight in load_file(run / f"checkpoint-{script.state.global_step}/model.safetensors").items():
        assert torch.equal(weight, model.state_dict()[name]), name
