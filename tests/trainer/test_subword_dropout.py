import shutil
import sys
from functools import cache
from random import Random

import pytest
from helpers import ROOT, as_flags, quick_settings, run
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, ByT5Tokenizer

import hf_clr
from hf_clr.runs.driver import Run
from hf_clr.tasks.translation.task import TranslationTask
from hf_clr.trainer.transforms.splitting import SubwordDropout


@cache
def vocabulary():
    return AutoTokenizer.from_pretrained(ROOT / "tests/stored/format-1/base")


@given(st.lists(st.integers(0, 118), max_size=20), st.floats(0, 0.99), st.integers(0, 60), st.integers(0, 99))
def test_a_split_row_spells_the_same_and_keeps_within_its_width(ids, rate, width, seed):
    split = SubwordDropout(vocabulary(), rate, 512, 0).split(ids, width, Random(seed))
    assert "".join(vocabulary().convert_ids_to_tokens(split)) == "".join(vocabulary().convert_ids_to_tokens(ids))
    assert len(ids) <= len(split) <= max(width, len(ids))
    assert [index for index in split if index in vocabulary().all_special_ids] == [
        index for index in ids if index in vocabulary().all_special_ids
    ]


def test_each_epoch_is_segmented_afresh_within_the_budget_and_validation_is_not(tmp_path, corpus):
    job = Run(TranslationTask, quick_settings(corpus, tmp_path, subword_dropout=0.3, max_tokens=120))
    model, trainer = job.build(*job.load())
    loader, epochs = trainer.get_train_dataloader(), []
    for epoch in range(2):
        loader.set_epoch(epoch)
        batches = list(loader)
        assert max(batch[side].numel() for batch in batches for side in ("input_ids", "labels")) <= 120
        epochs.append([row[row != -100].tolist() for batch in batches for row in batch["labels"]])
    plain = trainer.train_dataset["labels"]
    for rows in epochs:
        assert sorted(model.tokenizer.batch_decode(rows)) == sorted(model.tokenizer.batch_decode([*plain]))
        assert sum(map(len, rows)) > 1.15 * sum(map(len, plain))
    assert sorted(epochs[0]) != sorted(epochs[1])
    tokens = sum((batch["labels"] != -100).sum() for batch in trainer.get_eval_dataloader())
    assert tokens == sum(map(len, trainer.eval_dataset["labels"]))


@pytest.mark.slow
def test_another_process_resumes_to_the_same_weights(tmp_path, corpus):
    changes = {"subword_dropout": 0.2, "max_steps": 40, "save_steps": 35, "generation_max_length": 4}
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert hf_clr.train(**quick_settings(corpus, whole, **changes))["epoch"] > 1.2
    shutil.copytree(whole, broken, ignore=shutil.ignore_patterns("checkpoint-40", "all_results.json"))
    run([sys.executable, "-m", "hf_clr", "train", *as_flags(quick_settings(corpus, broken, **changes))])
    assert (broken / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()


@pytest.mark.parametrize("rate", [-0.1, 1, "nan"])
def test_a_bad_rate_is_refused(tmp_path, corpus, refusal, rate):
    assert "subword_dropout" in refusal("train", **quick_settings(corpus, tmp_path, subword_dropout=rate))


def test_a_vocabulary_with_no_pieces_is_refused():
    with pytest.raises(hf_clr.UsageError, match="SentencePiece"):
        SubwordDropout(ByT5Tokenizer(), 0.1, 512, 0)
