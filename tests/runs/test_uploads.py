"""Nothing private leaves the machine: only the model, its card and its scores are uploaded."""

import json
import shutil
import sys

import pytest
from helpers import TINY, run
from hub_stand_in import hub

pytestmark = pytest.mark.slow

TOKEN = "hf_not_a_real_token"
MODEL = {"config.json", "generation_config.json", "model.safetensors", "tokenizer_config.json", "vocab.json"}
MODEL |= {"source.spm", "target.spm"}
SCRIPT = """
import json, sys, transformers, hf_clr
from pathlib import Path
runs, folder, token = json.loads(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
for name, settings in runs.items():
    hf_clr.train(**settings, push_to_hub=True, hub_model_id=f"me/{name}", hub_token=token)

(folder / "_written-by-run.json").unlink()  # The first runs kept no list of their files.
hf_clr.train(**runs["scratch"], push_to_hub=True, hub_model_id="me/unlisted", hub_token=token)

model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
args = hf_clr.CLRSeq2SeqTrainingArguments(
    str(folder / "script"), push_to_hub=True, hub_model_id="me/script", hub_token=token, max_steps=2, save_steps=1
)
trainer = hf_clr.CLRSeq2SeqTrainer(model, args, None, [tokenizer("Der Hund", text_target="The dog")], None, tokenizer)
(folder / "script" / ".env").write_text("KEY=1")
(folder / "script" / "train.de").write_text("Geheim")
trainer.save_metrics("train", trainer.train().metrics)
trainer.push_to_hub()
"""


@pytest.fixture(scope="module")
def pushed(tmp_path_factory, corpus):
    """A run in its corpus's folder, a LoRA run from it beside a README of the user's, and a script."""
    root = tmp_path_factory.mktemp("pushed")
    project = shutil.copytree(corpus, root / "project")
    (project / ".env").write_text("KEY=1")
    (root / "lora").mkdir()
    (root / "lora" / "README.md").write_text("My notes")
    quick = {
        "dataset_name": str(project),
        "max_steps": 2,
        "save_steps": 1,
        "learning_rate": 1e-3,
        "generation_max_length": 4,
    }
    runs = {"scratch": TINY | quick | {"output_dir": str(project)}}
    runs["lora"] = quick | {"model_name_or_path": str(project), "lora_rank": 2, "output_dir": str(root / "lora")}
    with hub(root / "hub", root / "cache") as environment:
        run([sys.executable, "-c", SCRIPT, json.dumps(runs), project, TOKEN], env=environment)
    return root


def uploaded(root, name):
    folder = root / "hub" / "me" / name
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["scratch", "lora", "unlisted"])
def test_a_run_uploads_its_model_its_card_and_its_scores_and_nothing_else(pushed, name):
    files = uploaded(pushed, name)
    assert files.keys() == MODEL | {"translation.json", "README.md", "curves.png", "all_results.json"}
    assert b"Trained with hf_clr" in files["README.md"] and not (pushed / "lora" / "adapter_config.json").exists()


def test_a_script_uploads_no_other_file_of_its_output_dir(pushed):
    assert uploaded(pushed, "script").keys() == MODEL | {"README.md", "all_results.json", "training_args.bin"}
    left = {path.name for path in (pushed / "project" / "script").iterdir()}
    assert {"model.safetensors", "README.md"} <= left and "_upload" not in left


@pytest.mark.parametrize("name", ["scratch", "lora", "script"])
def test_no_upload_names_a_local_path(pushed, name):
    assert not [file for file, content in uploaded(pushed, name).items() if str(pushed).encode() in content]


def test_no_file_here_or_on_the_hub_holds_the_token(pushed):
    assert not [path for path in pushed.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
