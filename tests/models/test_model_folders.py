"""Models and exports as they are found: pickled, sharded, damaged, or asked for other languages."""

import json
import shutil

import pytest
import torch
from helpers import ROOT, quick_settings
from safetensors.torch import load_file, save_file

import hf_clr
from hf_clr.models.adapters import add_lora
from hf_clr.models.pretrained import load_model
from hf_clr.models.profile import TextProfile
from hf_clr.tasks.language_model.evaluate import load_lstm

SOURCES = ["Der Hund sieht die Katze."]


def copy_of(model, tmp_path):
    return shutil.copytree(model, tmp_path / "model", ignore=shutil.ignore_patterns("checkpoint-*"))


def pickled(folder, shards=1, old="model.safetensors", new="pytorch_model.bin"):
    tensors = load_file(folder / old)
    files = {name: f"part-{index % shards}.bin" if shards > 1 else new for index, name in enumerate(tensors)}
    for file in {*files.values()}:
        torch.save({name: tensors[name] for name in tensors if files[name] == file}, folder / file)
    if shards > 1:
        (folder / f"{new}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    (folder / old).unlink()
    return folder


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


class Code:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.fixture(scope="module")
def served(finished_run, tmp_path_factory):
    return hf_clr.export(finished_run, tmp_path_factory.mktemp("served"))


@pytest.mark.slow
@pytest.mark.parametrize("shards", [1, 2])
def test_pickled_weights_translate_as_safetensors_do(finished_run, tmp_path, shards):
    model = pickled(copy_of(finished_run, tmp_path), shards)
    assert hf_clr.translate(model, SOURCES) == hf_clr.translate(finished_run, SOURCES)


def test_a_pickled_language_model_opens(tmp_path):
    run = ROOT / "tests" / "stored" / "format-1" / "language-model" / "run"
    first, second = (load_lstm(str(folder)).state_dict() for folder in (run, pickled(copy_of(run, tmp_path))))
    assert all(first[name].equal(second[name]) for name in first)


@pytest.mark.slow
def test_pickles_load_only_if_they_hold_no_code(finished_run, corpus, tmp_path, refusal):
    adapted = add_lora(load_model(str(finished_run)), 2)
    adapters = shutil.copytree(finished_run, tmp_path / "lora", ignore=shutil.ignore_patterns("*model.*", "check*"))
    adapted.save_pretrained(adapters)
    pickled(adapters, old="adapter_model.safetensors", new="adapter_model.bin")
    assert hf_clr.translate(adapters, SOURCES) == hf_clr.translate(finished_run, SOURCES)
    model = pickled(copy_of(finished_run, tmp_path))
    for weights in (model / "pytorch_model.bin", adapters / "adapter_model.bin"):
        torch.save({"weight": Code(tmp_path / "ran")}, weights)
        assert "holds code" in refusal("translate", weights.parent, corpus / "test.de")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["half", b"", b"[]", b"{}", "gone"])
@pytest.mark.parametrize("kind", ["run", "export"])
def test_any_damaged_file_gets_a_short_error(finished_run, served, corpus, tmp_path, refusal, kind, damage):
    model = copy_of(finished_run if kind == "run" else served, tmp_path)
    names = ["translation.json", "generation_config.json", "source.spm", "target.spm", "vocab.json", "config.json"]
    names += ["model.safetensors"] if kind == "run" else ["model.bin", "export.json", "shared_vocabulary.json"]
    for path in (model / name for name in names):
        whole = path.read_bytes()
        path.unlink()
        if damage != "gone":
            path.write_bytes(whole[: len(whole) // 2 + 1] if damage == "half" else damage)
        message = refusal("translate", model, corpus / "test.de")
        assert str(model) in message and len(message) < 600, path.name
        path.write_bytes(whole)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("translation.json", {"lowercase": "no"}),
        ("translation.json", {"source_lang": 5}),
        ("generation_config.json", {"num_beams": 0}),
        ("generation_config.json", {"max_length": "long"}),
        ("generation_config.json", {"decoder_start_token_id": 10**6}),
    ],
)
def test_a_stored_setting_that_cannot_work_is_named(finished_run, served, corpus, tmp_path, refusal, name, change):
    for number, original in enumerate((finished_run, served)):
        model = copy_of(original, tmp_path / str(number))
        edit(model / name, **change)
        message = refusal("translate", model, corpus / "test.de")
        assert name in message and next(iter(change)) in message


@pytest.mark.slow
def test_missing_tensors_are_not_made_up(finished_run, corpus, tmp_path, refusal):
    weights = copy_of(finished_run, tmp_path) / "model.safetensors"
    save_file({name: tensor for name, tensor in load_file(weights).items() if "fc1" not in name}, weights)
    assert "fc1" in refusal("translate", weights.parent, corpus / "test.de")


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["translate", "evaluate", "export", "train"])
def test_another_target_than_the_models_is_refused_unless_it_is_trained_for(finished_run, corpus, cli, tmp_path, verb):
    tuning = {"model_name_or_path": finished_run, "architecture": None, "vocab_size": None, "max_steps": 1}
    words, flags = {
        "translate": ([finished_run, corpus / "test.en"], {"generation_max_length": 4}),
        "evaluate": ([finished_run], {"dataset_name": corpus, "generation_max_length": 4}),
        "export": ([finished_run], {"output_dir": tmp_path / "out"}),
        "train": ([], quick_settings(corpus, tmp_path / "out", generation_max_length=4, **tuning)),
    }[verb]
    status, _, errors = cli(verb, *words, **flags | {"source_lang": "en", "target_lang": "de"})
    if verb == "train":
        assert status == 0 and errors.count("are de to en, but you asked for en to de. Are they swapped?") == 1
    else:
        assert status == 2 and "translates de to en, and not to de" in errors


@pytest.mark.parametrize(
    ("named", "asked", "warns"),
    [
        (("de", "en"), ("de-AT", "eng_Latn"), False),
        (("deu", "eng"), ("nl", "en"), True),
        (("en", "ROMANCE"), ("en", "fr"), False),
        (("mul", "en"), ("fr", "en"), False),
        (("en", "fr+es"), ("es", "en"), True),
    ],
)
def test_a_public_marian_names_its_languages_in_its_tokenizer(tmp_path, caplog, named, asked, warns):
    sides = ("source_lang", "target_lang")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(dict(zip(sides, named, strict=True))))
    TextProfile.load(tmp_path).updated(dict(zip(sides, asked, strict=True)))
    assert ("you asked for" in caplog.text) == warns
