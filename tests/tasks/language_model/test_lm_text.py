"""Reading a language model's text, and cutting it into windows."""

import gzip
import json
import shutil

import numpy as np
import pytest
import torch
from datasets import Dataset, DatasetDict
from hypothesis import given
from hypothesis import strategies as st

from hf_clr import UsageError
from hf_clr.tasks.language_model.settings import TextSettings
from hf_clr.tasks.language_model.stream_trainer import Windows, window_lengths
from hf_clr.tasks.language_model.text import load_text
from hf_clr.tasks.language_model.words import encode, learn_words

SPLITS = {"train": [" = Title = ", "", " the café opens "], "validation": ["it shuts"], "test": ["it opens"]}


def words_of(name, **settings):
    text = load_text(TextSettings(str(name), **settings))
    return {split: [line.split() for line in lines] for split, lines in text.lines.items()}


def write_layout(folder, layout):
    for split, lines in SPLITS.items():
        text, short = "\n".join(lines) + "\n", split.removesuffix("ation")
        if layout in ("ptb", "zip"):
            (folder / f"ptb.{short}.txt").write_text(text)
            (folder / "README").write_text("About this corpus.")
        elif layout == "wikitext":
            (folder / f"wiki.{short}.tokens").write_text(text)
        elif layout == "windows":
            (folder / f"{short.title()}.TXT").write_text(text, encoding="utf-8-sig", newline="\r\n")
        elif layout == "gzip":
            (folder / f"{short}.txt.gz").write_bytes(gzip.compress(text.encode()))
        elif layout == "jsonl":
            (folder / f"{short}.jsonl").write_text("\n".join(json.dumps({"id": 1, "Sentence": s}) for s in lines))
        elif layout == "hub":
            rows = Dataset.from_dict({"text": [line and line + "\n" for line in lines]})
            rows.to_parquet(folder / f"{split}-00000-of-00001.parquet")
    if layout == "saved":
        DatasetDict({split: Dataset.from_dict({"text": lines}) for split, lines in SPLITS.items()}).save_to_disk(folder)
    return shutil.make_archive(folder, "zip", folder) if layout == "zip" else folder


@pytest.mark.parametrize("layout", ["ptb", "zip", "wikitext", "windows", "gzip", "jsonl", "hub", "saved"])
def test_every_layout_gives_the_same_text(tmp_path, layout):
    expected = {split: [line.split() for line in lines] for split, lines in SPLITS.items()}
    assert words_of(write_layout(tmp_path, layout)) == expected


def test_a_lone_file_gives_its_last_lines_to_validation_and_test(tmp_path):
    (tmp_path / "book.txt").write_text("\n".join(map(str, range(40))))
    for name in (tmp_path, tmp_path / "book.txt"):
        lines = load_text(TextSettings(str(name))).lines
        assert (len(lines["train"]), lines["validation"], lines["test"]) == (36, ["36", "37"], ["38", "39"])


def test_a_pattern_joins_files_in_order_and_plain_text_has_no_columns(tmp_path):
    folder = tmp_path / "notes [old]"
    folder.mkdir()
    for name in "ba":
        (folder / f"{name}.txt").write_text(name)
    settings = {"train_file": ["*.txt"], "validation_size": 0, "test_size": 0}
    assert words_of(folder, **settings) == {"train": [["a"], ["b"]]}
    assert words_of(tmp_path, **settings | {"train_file": [str(folder / "a.txt")]}) == {"train": [["a"]]}
    with pytest.raises(UsageError, match="is plain text"):
        words_of(folder, **settings, text_column="body")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"train.txt": "café\n".encode("latin-1")}, "line 1"),
        ({"train.txt": b"\n \n"}, "has no words"),
        ({"train.txt": b"one line\n"}, "too few lines"),
        ({"ptb.train.txt": b"a\n", "ptb.char.train.txt": b"a\n"}, "--train_file"),
        ({"train.jsonl": b'{"title": "a", "body": "b"}\n'}, "--text_column"),
        ({"train.jsonl": b'{"id": "1"}\n{"id": "2", "text": "b"}\n'}, "row 2: its text is under text"),
        ({"train.parquet": b"PAR1"}, "Cannot read"),
        ({"train.CSV": b"id,text\n1,a\n2,b\n3,c\n"}, "would be read as words"),
    ],
)
def test_an_unusable_text_is_refused_with_its_cause(tmp_path, files, cause):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        words_of(tmp_path)


@pytest.mark.slow
def test_penn_treebank_has_its_published_counts(real_data):
    lines = load_text(TextSettings(str(real_data / "ptb"))).lines
    tokenizer = learn_words(lines["train"], 50_000)
    assert len(tokenizer) == 10_000
    assert [encode(part, tokenizer).tokens for part in lines.values()] == [929_589, 73_760, 82_430]


@given(st.integers(12, 900), st.integers(1, 3), st.integers(1, 80), st.none() | st.integers(0, 9), st.integers(1, 3))
def test_each_process_reads_its_own_columns_once_and_in_order(tokens, columns, length, seed, processes):
    ids, read, shapes = torch.arange(tokens + 1), [], set()
    for rank in range(processes):
        windows = Windows(ids, columns, length, seed, rank, processes)
        count = len(windows)
        windows.set_epoch(3)
        batches = [windows[index] for index in range(count)]
        assert len(windows) == count and all(batch["shift_labels"].equal(batch["input_ids"] + 1) for batch in batches)
        shapes.add(tuple(batch["input_ids"].shape for batch in batches))
        read += torch.cat([batch["input_ids"] for batch in batches], 1).flatten().tolist()
    assert len(shapes) == 1 and read == [*range(tokens - tokens % (columns * processes))]


def test_window_lengths_are_drawn_as_in_the_paper():
    lengths = window_lengths(700_000, 70, np.random.default_rng(0))
    long = lengths[lengths > 52]
    assert (len(long) / len(lengths), long.mean(), long.std()) == pytest.approx((0.95, 70, 5), rel=0.02)
    assert lengths[lengths <= 52].mean() == pytest.approx(35, abs=1)
