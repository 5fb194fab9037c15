"""Every recipe runs as it is written, with the real Hub client, against a local copy of each repository's layout."""

import json
import math
import shutil
import sys
from itertools import islice

import pytest
from datasets import Dataset
from helpers import ROOT, run, text_pairs
from hub_stand_in import hub

from hf_clr.config.recipes import read_recipe

pytestmark = pytest.mark.slow

RECIPES = sorted(
    {path.stem for path in (ROOT / "recipes").glob("*.yaml") if "task" not in read_recipe(path)} - {"paper"}
)
IWSLT14_DOCUMENTS = ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012")
SPLIT_SIZES = {"train": 120, "validation": 4, "test": 4}
VARIANTS = {
    "inverse-sqrt": {"lr_scheduler_type": "inverse_sqrt"},
    "sgd": {"optim": "sgd", "learning_rate": 6.9, "base_lr": 1e-3},
}
# One process runs them all, since the client reads its endpoint once, on import.
SCRIPT = """
import json, sys
import hf_clr
from overheads import cut_overheads
from transformers import AutoModelForSeq2SeqLM
cut_overheads()
for name, (recipe, settings) in json.load(sys.stdin).items():
    hf_clr.train(recipe, output_dir=name, **settings)
small = {"embedding_size": 8, "hidden_size": 8, "max_steps": 1, "finetune_epochs": 0}
hf_clr.train_lm(sys.argv[1], output_dir="wikitext-2", **small)
model = AutoModelForSeq2SeqLM.from_pretrained("multi30k")
args = hf_clr.CLRSeq2SeqTrainingArguments(
    "stock-push", push_to_hub=True, hub_model_id="me/stock", hub_strategy="checkpoint", max_steps=2, use_cpu=True
)
trainer = hf_clr.CLRSeq2SeqTrainer(model, args, train_dataset=[{"input_ids": [5, 0], "labels": [6, 0]}])
trainer.train()
trainer.push_to_hub()
"""


def write_iwslt(archive, kind, year, source, documents):
    """An archive as WIT3 distributes it: tagged training text, and an XML file for each document and language."""
    folder, pairs = archive.parent / "unpacked" / f"{source}-en", iter(text_pairs(200))
    folder.mkdir(parents=True)
    for name, count in [("train", 150), *((document, 1) for document in documents)]:
        for code, lines in zip((source, "en"), zip(*islice(pairs, count), strict=True), strict=True):
            if name == "train":
                text = "<url>talk</url>\n<title>Title</title>\n" + "\n".join(lines) + "\n"
                (folder / f"train.tags.{source}-en.{code}").write_text(text)
            else:
                text = f'<?xml version="1.0"?>\n<mteval><doc>\n<seg id="1"> {lines[0]} </seg>\n</doc></mteval>\n'
                (folder / f"IWSLT{year}.{name}.{source}-en.{code}.xml").write_text(text)
    shutil.move(shutil.make_archive(archive.with_suffix(""), kind, folder.parent), archive)
    shutil.rmtree(folder.parent)


def write_repositories(root, finished_run):
    pairs = iter(text_pairs(sum(SPLIT_SIZES.values())))
    splits = {split: [{"de": de, "en": en} for de, en in islice(pairs, size)] for split, size in SPLIT_SIZES.items()}
    for split, rows in splits.items():
        Dataset.from_list(rows).to_json(root / "bentrevett/multi30k" / f"{split.removesuffix('idation')}.jsonl")
        nested = Dataset.from_list([{"translation": row} for row in rows])
        nested.to_parquet(root / "wmt/wmt14/de-en" / f"{split}-00000-of-00001.parquet")
        lines = Dataset.from_dict({"text": [f" {row['en']} \n" for row in rows]})
        lines.to_parquet(root / "Salesforce/wikitext/wikitext-2-v1" / f"{split}-00000-of-00001.parquet")
    for repository, config in (("wmt/wmt14", "de-en"), ("Salesforce/wikitext", "wikitext-2-v1")):
        files = [{"split": split, "path": f"{config}/{split}-*"} for split in splits]
        card = json.dumps({"configs": [{"config_name": config, "data_files": files}]})
        (root / repository / "README.md").write_text(f"---\n{card}\n---\n")

    write_iwslt(root / "bbaaaa/iwslt14-de-en/data/de-en.zip", "zip", 14, "de", IWSLT14_DOCUMENTS)
    texts = root / "IWSLT/iwslt2017/data/2017-01-trnted/texts"
    for source in ("ar", "de"):
        write_iwslt(texts / source / "en" / f"{source}-en.zip", "zip", 17, source, ("TED.dev2010", "TED.tst2015"))
    (root / "IWSLT/iwslt2017/iwslt2017.py").write_text("raise SystemExit('A loading script must never run.')")
    shutil.copytree(finished_run, root / "Helsinki-NLP/opus-mt-de-en", ignore=shutil.ignore_patterns("checkpoint-*"))


@pytest.fixture(scope="module")
def runs(tmp_path_factory, finished_run):
    from huggingface_hub import snapshot_download

    folder = tmp_path_factory.mktemp("recipes")
    write_repositories(folder / "hub", finished_run)
    write_iwslt(folder / "fr-en.tgz", "gztar", 14, "fr", IWSLT14_DOCUMENTS)
    for split, size in SPLIT_SIZES.items():
        start = {"train": 0, "validation": 120, "test": 124}[split]
        for code, lines in zip(("en", "vi"), zip(*text_pairs(128)[start : start + size], strict=True), strict=True):
            (folder / "en-vi").mkdir(exist_ok=True)
            (folder / "en-vi" / f"{split}.{code}").write_text("\n".join(lines) + "\n")
    t5 = snapshot_download("google-t5/t5-small", allow_patterns=["*.json", "model.safetensors", "spiece.model"])
    shutil.copytree(t5, folder / "hub/google-t5/t5-small")

    quick = {"max_steps": 2, "max_tokens": 128, "generation_max_length": 4, "save_only_model": True}
    jobs = {name: [str(ROOT / "recipes" / f"{name}.yaml"), dict(quick)] for name in RECIPES}
    jobs |= {name: [jobs["iwslt14-de-en"][0], quick | flags] for name, flags in VARIANTS.items()}
    for name, (_, settings) in jobs.items():
        if name.endswith("-best") or name.startswith("finetune"):  # A search would take 100 updates.
            settings["learning_rate"] = 1e-4
        if not name.startswith("finetune") and name != "iwslt14-de-en":
            settings["architecture"] = "tiny"
    jobs["iwslt15-en-vi"][1] |= {"dataset_name": "en-vi"}
    jobs["multi30k"][1] |= {"push_to_hub": True, "hub_model_id": "me/multi30k"}
    with hub(folder / "hub", folder / "cache") as environment:
        command = [sys.executable, "-c", SCRIPT, ROOT / "recipes/wikitext-2.yaml"]
        run(command, input=json.dumps(jobs), cwd=folder, env=environment | {"PYTHONPATH": str(ROOT / "tests")})
    return folder


@pytest.mark.parametrize("name", [*RECIPES, *VARIANTS])
def test_a_recipe_trains_and_scores_its_corpus(runs, name):
    results = json.loads((runs / name / "all_results.json").read_text())
    is_iwslt14 = name.startswith("iwslt14") or name in VARIANTS
    lines = len(IWSLT14_DOCUMENTS) if is_iwslt14 else 1 if name.startswith("iwslt17") else SPLIT_SIZES["test"]
    assert (runs / name / "test_translations.txt").read_text().count("\n") == lines
    assert results["updates"] == 2 and math.isfinite(results["eval_nll"])
    references = (runs / name / "test_references.txt").read_text().lower().replace(" ", "").splitlines()
    side = 0 if read_recipe(runs / name / "recipe.yaml")["target_lang"] == "de" else 1
    assert len(references) == lines and {*references} <= {
        pair[side].lower().replace(" ", "") for pair in text_pairs(200)
    }
    assert (results["test_bleu_kind"] == "lower-cased, tokenised BLEU") == is_iwslt14


def test_the_wikitext_recipe_reads_the_hubs_layout(runs):
    vocabulary = json.loads((runs / "wikitext-2" / "tokenizer.json").read_text())["model"]["vocab"]
    words = {word for _, english in text_pairs(SPLIT_SIZES["train"]) for word in english.split()}
    assert {*vocabulary} == {*words, "<unk>", "<eos>"}
    assert math.isfinite(json.loads((runs / "wikitext-2" / "all_results.json").read_text())["test_perplexity"])


def test_push_to_hub_uploads_the_model_and_its_card(runs):
    for run_name, repository in (("multi30k", "me/multi30k"), ("stock-push", "me/stock")):
        for name in ("model.safetensors", "config.json", "README.md"):
            assert (runs / "hub" / repository / name).read_bytes() == (runs / run_name / name).read_bytes()
        assert not list((runs / "hub" / repository).rglob("_*"))
    assert not [*(runs / "hub/me/multi30k").glob("test_*")]
    assert (runs / "hub/me/stock/last-checkpoint/optimizer.pt").is_file()
