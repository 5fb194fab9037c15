"""`monolingual_file`, in the command and in a script."""

import shutil

import pytest
import torch
from helpers import QUIET, ROOT, TINY, text_pairs
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, DataCollatorForSeq2Seq

import hf_clr
from hf_clr.auto.facts import Device, Facts, Network
from hf_clr.auto.table import make_plan, workload_of
from hf_clr.auto.workload import Workload
from hf_clr.data.likeness import may_be_one_language
from hf_clr.models.marian import build_marian
from hf_clr.models.shapes import read_overrides
from hf_clr.runs.driver import Run
from hf_clr.tasks.translation.task import TranslationTask

GERMAN, ENGLISH = zip(*text_pairs(300, seed=7), strict=True)


def write(path, lines, end="\n", start=""):
    path.write_text(start + "".join(line + end for line in lines), encoding="utf-8", newline="")
    return path


def settings(corpus, folder, text, **changes):
    budget = {"max_steps": 30, "learning_rate": 3e-3, "generation_max_length": 4}
    return TINY | {"dataset_name": corpus, "output_dir": folder, "monolingual_file": text} | budget | changes


def lines_read(corpus, tmp_path, text, **changes):
    data = Run(TranslationTask, settings(corpus, tmp_path / "run", text, **changes)).load()[1]
    return [*data.monolingual.open()["text"]]


@given(st.integers(500, 200_000), st.integers(1, 10**7))
def test_monolingual_lines_lengthen_a_run_and_do_not_count_as_pairs(pairs, lines):
    def facts(lines):
        network = Network.of_shape("tiny", 4000)
        return Facts(pairs, 20 * pairs, network, Device(True), {}, monolingual_lines=lines)

    assert Workload(facts(lines)).epochs == Workload(facts(0)).epochs
    assert workload_of(facts(lines)).operations > workload_of(facts(0)).operations
    mixed = make_plan(facts(lines)).values
    assert mixed["dropout"] >= 0.1 and "two_way_share" not in mixed and 0 < mixed["monolingual_share"] <= 0.6


def test_a_run_too_brief_to_use_up_its_real_pairs_keeps_to_them():
    facts = Facts(
        130_000, 3e6, Network.of_shape("tiny", 4000), Device(False), {"max_minutes": 10}, monolingual_lines=10**6
    )
    assert make_plan(facts).values["monolingual_share"] < 0.05


def test_held_out_sentences_and_repeats_are_left_out_however_they_are_written(tmp_path, corpus):
    validation, test = ((corpus / f"{split}.en").read_text().splitlines() for split in ("valid", "test"))
    fresh = [*dict.fromkeys(line for line in ENGLISH if line not in validation + test)]
    spoilt = [*(line.upper() for line in validation), "", *fresh, fresh[0], "word " * 300, test[-1].rstrip(".")]
    text = write(tmp_path / "extra.en", spoilt, end="\r\n", start="\ufeff")
    assert lines_read(corpus, tmp_path, text, max_predict_samples=1) == fresh
    assert lines_read(corpus, tmp_path, text, lowercase=True) == [line.lower() for line in fresh]


@pytest.mark.parametrize(
    ("name", "lines", "cause"),
    [
        ("extra.en", GERMAN, "more like the corpus's sources"),
        ("extra.en", [f"Собака видит {count} кошек." for count in range(50)], "target language"),
        ("extra.txt", [f"{german}\t{english}" for german, english in zip(GERMAN, ENGLISH, strict=True)], "columns"),
        ("extra.csv", ENGLISH, "plain text"),
        ("extra.en", ["", " "], "is empty"),
    ],
)
def test_the_wrong_text_is_refused_by_name(tmp_path, corpus, refusal, name, lines, cause):
    message = refusal("train", **settings(corpus, tmp_path / "run", write(tmp_path / name, lines)))
    assert cause in message and name in message and not (tmp_path / "run").exists()


def test_a_run_with_a_prefix_is_told_the_other_way(tmp_path, corpus, refusal):
    text = write(tmp_path / "extra.en", ENGLISH)
    assert "synthetic_file" in refusal("train", **settings(corpus, tmp_path / "run", text, source_prefix="go: "))


def test_languages_are_told_apart_across_domains(real_data):
    def lines(name):
        return (real_data / name).read_text().splitlines()[:2000]

    assert may_be_one_language(lines("multi30k/train.en"), lines("tagged/test.en"))
    assert may_be_one_language(lines("multi30k/train.en")[:5], lines("chren/train.en"))
    assert not may_be_one_language(lines("americas/wixarika/train.es"), lines("chren/train.en"))
    assert not may_be_one_language(lines("tagged/test.de"), lines("tagged/test.en"))


@pytest.mark.slow
def test_a_script_trains_on_its_share_of_the_text_and_never_on_its_validation_targets(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(ROOT / "tests/stored/format-1/base")
    torch.manual_seed(0)
    model = build_marian("tiny", len(tokenizer), overrides=read_overrides(TINY["config_overrides"]))
    rows = [tokenizer(source, text_target=target) for source, target in zip(GERMAN, ENGLISH, strict=True)]
    seen = []

    class Watched(hf_clr.CLRSeq2SeqTrainer):
        def training_step(self, model, inputs, *rest):
            seen.append(inputs)
            return super().training_step(model, inputs, *rest)

    text = write(tmp_path / "extra.en", ENGLISH[200:])
    own = {"max_steps": 100, "max_tokens": 512, "learning_rate": 1e-2, "monolingual_file": text}
    args = hf_clr.CLRSeq2SeqTrainingArguments(str(tmp_path), **QUIET, **own)
    collator = DataCollatorForSeq2Seq(tokenizer)
    Watched(model, args, collator, rows[:200], rows[280:], processing_class=tokenizer).train()

    def targets(batch):
        return tokenizer.batch_decode(batch["labels"].clamp(min=0), skip_special_tokens=True)

    synthetic = [batch for batch in seen if not set(targets(batch)) <= set(ENGLISH[:200])]
    assert 35 < len(synthetic) < 65
    assert {line for batch in synthetic for line in targets(batch)} == set(ENGLISH[200:280]) - set(ENGLISH[280:])
    tagged = [bool((batch["input_ids"][:, 0] == tokenizer.eos_token_id).all()) for batch in seen]
    assert sum(tagged) == len(synthetic)


def test_a_script_with_batches_of_rows_is_refused_and_not_trained_without_the_text(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(ROOT / "tests/stored/format-1/base")
    model = build_marian("tiny", len(tokenizer), overrides=read_overrides(TINY["config_overrides"]))
    rows = [tokenizer(source, text_target=target) for source, target in zip(GERMAN[:40], ENGLISH, strict=False)]
    own = {"per_device_train_batch_size": 4, "monolingual_file": write(tmp_path / "extra.en", ENGLISH)}
    args = hf_clr.CLRSeq2SeqTrainingArguments(str(tmp_path), auto_recipe=True, max_steps=2, **QUIET, **own)
    with pytest.raises(hf_clr.UsageError, match="Give max_tokens"):
        hf_clr.CLRSeq2SeqTrainer(model, args, train_dataset=rows, processing_class=tokenizer).train()


@pytest.mark.slow
def test_a_run_resumes_to_the_same_weights_but_not_with_other_text(tmp_path, corpus, refusal):
    text = write(tmp_path / "extra.en", ENGLISH)
    whole = tmp_path / "whole"
    changes = {"save_steps": 6, "subword_dropout": 0.1, "gradient_accumulation_steps": 2, "save_total_limit": 9}
    changes |= {"swapped_share": 0.5, "joined_share": 0.5}
    hf_clr.train(**settings(corpus, whole, text, **changes))
    assert "lines to back-translate" in (whole / "README.md").read_text()
    for step in (6, 18):
        later = [f"checkpoint-{each}" for each in range(step + 6, 31, 6)]
        broken = shutil.copytree(whole, tmp_path / str(step), ignore=shutil.ignore_patterns(*later, "all_results.json"))
        other = write(tmp_path / "other.en", ENGLISH[1:])
        assert "content has changed" in refusal("train", **settings(corpus, broken, other, **changes))
        hf_clr.train(**settings(corpus, broken, text, **changes))
        assert (broken / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()


@pytest.mark.slow
def test_a_dry_run_shows_the_share_of_the_text(tmp_path, corpus, caplog):
    own = settings(corpus, tmp_path / "run", write(tmp_path / "extra.en", ENGLISH), learning_rate=None, dry_run=True)
    with caplog.at_level("INFO", "hf_clr"):
        share = hf_clr.train(**own)["settings"]["monolingual_share"]
    assert f"monolingual_share {share}" in caplog.text and "lines to back-translate, beside 240" in caplog.text
