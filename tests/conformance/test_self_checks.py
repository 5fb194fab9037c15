"""A fault that is put back, or one of a family that we have never seen, stops the run that it would ruin."""

import json
import shutil
from types import SimpleNamespace

import psutil
import pytest
import torch
import transformers
from helpers import QUIET, write_pairs
from model_families import DECODER_SHAPE, FAMILIES, PAIRS, load_plainly, plain_losses, write_family
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

import hf_clr
from hf_clr.models import adapters, token_tables
from hf_clr.models.families import family, marian
from hf_clr.trainer import loaded_weights

pytestmark = pytest.mark.slow

DE_EN = {"source_lang": "de", "target_lang": "en"}
SOURCE, TARGET = PAIRS[0]


def tuning(folder, name, ending="", **changes):
    """The settings of a short run on a family's tiny model."""
    write_pairs(folder, "train", [(source, target + ending) for source, target in PAIRS[:20]])
    places = {"model_name_or_path": write_family(name, folder / "base"), "train_file": folder / "train"}
    brief = {"max_steps": 4, "learning_rate": 1e-2, "max_tokens": 256, "validation_size": 0, "test_size": 0}
    return places | {"output_dir": folder / "run"} | DE_EN | brief | changes


def test_new_letters_that_replace_an_output_layer_stop_the_run(tmp_path, monkeypatch, refusal):
    monkeypatch.setattr("hf_clr._upstream.forget_broken_ties", lambda model: None)
    monkeypatch.setattr(token_tables, "resize_tables", lambda model, size: model.resize_token_embeddings(size))
    message = refusal("train", **tuning(tmp_path, "Flan-T5", " жук"))
    assert "Adding 3 tokens for this corpus changed what the model computes" in message
    assert not [*(tmp_path / "run").glob("[!_]*")]


@pytest.mark.parametrize("name", ["Gemma 3", "Mixtral"])
def test_a_resume_that_loads_too_little_stops_and_keeps_its_checkpoint(tmp_path, monkeypatch, cli, name):
    settings = tuning(tmp_path, name, save_steps=2)
    hf_clr.train(**settings)
    run = settings["output_dir"]
    whole = (run / "model.safetensors").read_bytes()
    (run / "all_results.json").unlink()
    shutil.rmtree(run / "checkpoint-4")
    with monkeypatch.context() as patches:
        patches.setattr(loaded_weights, "_lacking", lambda *_: [])  # Then only Trainer loads the weights.
        status, _, errors = cli("train", **settings)
    assert status == 1 and "trained weights are not as they were saved" in errors.splitlines()[-1]
    assert not (run / "all_results.json").exists()

    (run / "checkpoint-2" / "weight_samples.safetensors").unlink()  # Release 0.2.0 wrote none.
    hf_clr.train(**settings)
    assert (run / "model.safetensors").read_bytes() == whole


def script_trainer(folder, name, **arguments):
    model, tokenizer = load_plainly(
        folder / "base" if (folder / "base").exists() else write_family(name, folder / "base")
    )
    batches = [FAMILIES[name].encode(tokenizer, *pair) for pair in PAIRS[:8]]
    rows = [{column: batch[column][0].tolist() for column in ("input_ids", "labels")} for batch in batches]
    every_update = {"save_strategy": "steps", "save_steps": 1, "eval_strategy": "steps", "eval_steps": 1}
    args = hf_clr.CLRTrainingArguments(str(folder / "out"), **QUIET | every_update | arguments)
    return hf_clr.CLRTrainer(model, args, train_dataset=rows, eval_dataset=rows, processing_class=tokenizer)


def test_a_script_gets_the_best_weights_of_a_model_that_is_saved_under_other_names(tmp_path):
    """The highest loss counts as the best, so that the best is not the last."""
    choosing = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    trainer = script_trainer(tmp_path, "Gemma 3", max_steps=3, learning_rate=1e-2, **choosing)
    trainer.train()
    assert trainer.state.best_global_step == 1
    best, _ = load_plainly(tmp_path / "out" / "checkpoint-1")
    torch.testing.assert_close(trainer.model.state_dict(), best.state_dict(), atol=0, rtol=0)


def test_a_checkpoint_that_lacks_a_trained_weight_is_not_resumed(tmp_path):
    """So is that of a run whose output layer was replaced by its embeddings."""
    script_trainer(tmp_path, "Flan-T5", max_steps=1).train()
    file = tmp_path / "out" / "checkpoint-1" / "model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(file).items() if name != "lm_head.weight"}
    save_file(weights, file, {"format": "pt"})
    with pytest.raises(hf_clr.TrainingError, match=r"lacks 1 of the trained weights, such as lm_head\.weight"):
        script_trainer(tmp_path, "Flan-T5", max_steps=2).train(resume_from_checkpoint=True)


def test_a_merge_that_changes_the_model_saves_none_and_keeps_the_adapters(tmp_path, monkeypatch):
    monkeypatch.setattr("peft.tuners.lora.Linear.merge", lambda *_, **__: None)
    with pytest.raises(hf_clr.TrainingError, match="Merging the adapters changed what the model computes"):
        hf_clr.train(**tuning(tmp_path, "Llama", lora_rank=2))
    assert not [*(tmp_path / "run").glob("model*")] and [*(tmp_path / "run").glob("checkpoint-4/adapter_model*")]


def test_adapters_that_change_the_model_as_they_are_added_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("peft.tuners.lora.LoraLayer.reset_lora_parameters", lambda *_: None)
    with pytest.raises(hf_clr.UsageError, match="Adding LoRA adapters changed what this model computes"):
        adapters.add_lora(load_plainly(write_family("Llama", tmp_path / "base"))[0], 2)


def test_a_folder_that_opens_as_another_model_is_not_called_finished(tmp_path, monkeypatch):
    """Marian's sinusoids learn unless they are frozen, and saving drops them."""
    monkeypatch.setattr(marian.Marian, "while_training", family.Family.while_training)
    with pytest.raises(hf_clr.TrainingError, match="is not the one that was trained: its logits moved"):
        hf_clr.train(**tuning(tmp_path, "opus-mt"))
    assert not (tmp_path / "run" / "all_results.json").exists() and (tmp_path / "run" / "checkpoint-4").is_dir()


@pytest.mark.parametrize("quantization", ["float32", "int8"])
def test_an_export_that_computes_something_else_is_not_written(tmp_path, monkeypatch, quantization):
    monkeypatch.setattr("ctranslate2.converters.transformers.T5Loader._scale_decoder_outputs", lambda *_: False)
    with pytest.raises(hf_clr.UsageError, match="does not convert this model faithfully"):
        hf_clr.export(write_family("T5", tmp_path / "base"), tmp_path / "out", quantization=quantization, **DE_EN)
    assert not [*(tmp_path / "out").glob("*")]


@pytest.mark.parametrize("quantization", ["bfloat16", "int8_bfloat16"])
def test_a_family_that_overflows_float16_is_exported_in_bfloat16(tmp_path, quantization):
    base = write_family("Flan-T5", tmp_path / "base")
    with pytest.raises(hf_clr.UsageError, match=f"overflow float16.*--quantization {quantization}"):
        hf_clr.export(base, tmp_path / "out", quantization=quantization.replace("bf", "f"), **DE_EN)
    served = hf_clr.export(base, tmp_path / "out", quantization=quantization, **DE_EN)
    expected, _ = plain_losses("Flan-T5", *load_plainly(base), PAIRS[:1])
    assert hf_clr.score(served, [SOURCE], [TARGET]) == pytest.approx(expected, rel=0.02)


def test_any_other_model_is_measured_for_float16(tmp_path):
    base = write_family("Llama", tmp_path / "base")
    hf_clr.export(base, tmp_path / "out", quantization="float16", **DE_EN)
    model, _ = load_plainly(base)
    model.model.layers[0].mlp.down_proj.weight.data *= 1e5
    model.save_pretrained(base)
    with pytest.raises(hf_clr.UsageError, match="overflow float16"):
        hf_clr.export(base, tmp_path / "out", quantization="float16", **DE_EN)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "modules"),
    [
        ("NLLB", {"target_modules": ["v_proj", "lm_head"]}),
        ("NLLB", {"target_modules": ["v_proj"], "modules_to_save": ["lm_head"]}),
        ("Qwen 3", {"target_modules": ["v_proj", "lm_head"]}),
        ("Qwen 3", {"target_modules": ["embed_tokens"]}),
    ],
)
def test_adapters_on_tied_tables_are_merged_as_peft_runs_them(tmp_path, name, modules):
    settings = tuning(tmp_path, name, max_steps=1, learning_rate=1e-12)
    base, tokenizer = load_plainly(tmp_path / "base")
    adapted = get_peft_model(base, LoraConfig(r=2, **modules))
    for weight in adapted.parameters():
        weight.data += 0.3 * torch.randn_like(weight) * weight.requires_grad
    adapted.save_pretrained(tmp_path / "adapters")
    adapted = PeftModel.from_pretrained(load_plainly(tmp_path / "base")[0], tmp_path / "adapters")
    expected, _ = plain_losses(name, adapted, tokenizer, PAIRS[:1])

    assert hf_clr.score(tmp_path / "adapters", [SOURCE], [TARGET], **DE_EN) == pytest.approx(expected, rel=1e-4)
    hf_clr.train(**settings | {"model_name_or_path": tmp_path / "adapters"})
    assert plain_losses(name, *load_plainly(tmp_path / "run"), PAIRS[:1])[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "source", "expected"),
    [
        ({"target_lang": "fr-CA"}, "Hund", "<2fr> Hund"),
        ({"target_lang": "fr"}, "<2en> Hund", "<2en> Hund"),
        ({"source_prefix": "<2de> "}, "Hund", "<2de> Hund"),
        ({"source_prefix": "", "target_lang": "fr"}, "Hund", "Hund"),
    ],
)
def test_madlad_reads_one_tag_and_no_unknown_letter_ends_its_source(tmp_path, options, source, expected):
    translator = hf_clr.Translator.load(write_family("MADLAD", tmp_path / "base"), **options)
    plain, foreign = translator.encoder.sources([source, "ж Hund"])
    assert plain == transformers.AutoTokenizer.from_pretrained(tmp_path / "base")(expected)["input_ids"]
    assert translator.tokenizer.unk_token_id in foreign and foreign.count(translator.tokenizer.eos_token_id) == 1


def test_a_template_that_names_the_languages_follows_the_direction(tmp_path):
    settings = tuning(tmp_path, "TranslateGemma", source_lang=None, target_lang=None, language_pairs=["de:en", "en:de"])
    hf_clr.train(**settings)
    for folder in (tmp_path / "run", hf_clr.export(tmp_path / "run", tmp_path / "served")):
        translator = hf_clr.Translator.load(folder, target_lang="de")
        assert "user\nFrom English into German: dog<" in translator.tokenizer.decode(
            *translator.encoder.sources(["dog"])
        )


def checkpoints(run):
    return sorted(path.name for path in run.glob("checkpoint-*"))


def test_fine_tuning_keeps_the_newest_checkpoints_and_saves_the_best_weights(tmp_path):
    """The validation targets are of another kind, so training makes their loss worse."""
    write_pairs(tmp_path, "valid", [("Ein Hund.", "zzzz")])
    settings = tuning(tmp_path, "Mixtral", max_steps=6, save_steps=1, eval_steps=1, validation_file=tmp_path / "valid")
    del settings["validation_size"]
    results = hf_clr.train(**settings, generation_max_length=4)
    history = json.loads((tmp_path / "run" / "trainer_state.json").read_text())["log_history"]
    losses = [results["before_eval_nll"], *(entry["eval_nll"] for entry in history if "eval_nll" in entry)]
    assert checkpoints(tmp_path / "run") == ["checkpoint-5", "checkpoint-6"]
    saved, _ = plain_losses("Mixtral", *load_plainly(tmp_path / "run"), [("Ein Hund.", "zzzz")])
    assert saved == pytest.approx([min(losses)], rel=1e-4)


def test_a_run_that_began_with_no_limit_on_checkpoints_resumes_with_none(tmp_path):
    settings = tuning(tmp_path, "T5", save_steps=1)
    hf_clr.train(**settings, save_total_limit=0)
    run = settings["output_dir"]
    (run / "all_results.json").unlink()
    shutil.rmtree(run / "checkpoint-4")
    hf_clr.train(**settings)
    assert len(checkpoints(run)) == 4


def test_a_disk_that_cannot_hold_the_checkpoints_is_found_before_training(tmp_path, monkeypatch, refusal):
    settings = tuning(tmp_path, "T5", save_steps=1)
    hf_clr.train(**settings | {"output_dir": tmp_path / "whole"})
    written = sum(
        path.stat().st_size for path in (tmp_path / "whole").rglob("*") if path.suffix in (".pt", ".safetensors")
    )
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=written // 2))
    assert "its model and 2 checkpoints" in refusal("train", **settings)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=written))
    assert hf_clr.train(**settings)["updates"] == 4


@pytest.mark.parametrize(("name", "is_chunked"), [("Granite", False), ("Gemma 2", True), ("Llama", True)])
def test_a_batch_leaves_room_for_logits_that_cannot_be_chunked(tmp_path, monkeypatch, name, is_chunked):
    settings = tuning(tmp_path, name if is_chunked else "Llama", max_tokens=None, learning_rate=None, max_steps=None)
    model, _ = load_plainly(tmp_path / "base")
    if name == "Granite":  # It scales its logits.
        model = transformers.GraniteForCausalLM(transformers.GraniteConfig(**DECODER_SHAPE, logits_scaling=2.0))
        model.model.norm.weight.data += 0.05
    model.resize_token_embeddings(20_000, mean_resizing=False)
    model.save_pretrained(tmp_path / "base")
    memory = psutil.virtual_memory()._replace(total=100e6)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    tokens = hf_clr.train(**settings, dry_run=True)["settings"]["max_tokens"]
    assert (3 * 4 * 20_000 * tokens > memory.total) == is_chunked
