"""Aligning, swapping and back-translating phrases, on an invented language whose dictionary is known."""

from collections import Counter
from itertools import product
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from datasets import Dataset
from helpers import QUIET, ROOT, marian
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from transformers import AutoTokenizer

import hf_clr
from hf_clr.trainer.transforms.back_translation import BackTranslatingCollator, BackTranslator
from hf_clr.trainer.transforms.phrase_table import PhraseTable
from hf_clr.trainer.transforms.phrases import Words, align, find_spans
from hf_clr.trainer.transforms.swapping import PhraseSwapper, SwappingCollator

SYLLABLES = [*product("dgkmst", "aeio")]
DICTIONARY = {f"{first}{vowel}n": f"r{vowel}{first}" for first, vowel in SYLLABLES}


def sentences(count, seed):
    """The target has the source's words in the same order, but for the first two."""
    generator = Random(seed)
    for _ in range(count):
        source = generator.sample(sorted(DICTIONARY), generator.randint(3, 9))
        yield " ".join(source), " ".join(DICTIONARY[word] for word in [source[1], source[0], *source[2:]])


@pytest.fixture(scope="module")
def language():
    tokenizer = AutoTokenizer.from_pretrained(ROOT / "tests/stored/format-1/base")
    rows = [dict(tokenizer(source, text_target=target)) for source, target in sentences(300, 0)]
    words = Words(tokenizer)
    pairs = align([(row["input_ids"], row["labels"]) for row in rows], words)

    def read(row):
        return [tokenizer.decode(row[side], skip_special_tokens=True).split() for side in ("input_ids", "labels")]

    lines = Dataset.from_dict({"text": [f"{target} hund" for _, target in sentences(400, 1)]})
    translator = BackTranslator(lines, PhraseTable(pairs, words), tokenizer, positions=60)
    swapper = PhraseSwapper(pairs, words)
    return SimpleNamespace(
        tokenizer=tokenizer, rows=rows, read=read, lines=lines, translator=translator, swapper=swapper
    )


def is_translation(source, target):
    """A word that the dictionary lacks stands for itself."""
    return Counter(DICTIONARY.get(word, word) for word in source) == Counter(target)


def tokens(rows):
    return len(rows) * max(len(ids) for row in rows for ids in row.values())


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=6), elements=st.sampled_from([False, False, True])))
def test_spans_are_those_of_the_definition(links):
    expected = set()
    for top, bottom, left, right in product(*(range(size + 1) for size in np.repeat(links.shape, 2))):
        block = links[top:bottom, left:right]
        if not block.size or bottom - top > 4 or right - left > bottom - top + 2:
            continue
        is_tight = all(edge.any() for edge in (block[0], block[-1], block[:, 0], block[:, -1]))
        if is_tight and block.sum() == links[top:bottom].sum() == links[:, left:right].sum():
            expected.add((top, bottom, left, right))
    found = [(target.start, target.stop, source.start, source.stop) for source, target in find_spans(links)]
    assert sorted(found) == sorted(expected)


def test_words_are_cut_at_spaces_and_marks_and_between_pieces_of_an_unspaced_script():
    pieces = ["</s>", "▁कि", "ताब", "ें", ",", "▁猫", "が", "▁x", "<0xC2>", "<0xB2>"]
    words = Words(SimpleNamespace(eos_token_id=0, get_vocab=lambda: {piece: at for at, piece in enumerate(pieces)}))
    ids = [*range(1, 10), 0]
    assert words.split(ids) == ((1, 2, 3), (4,), (5,), (6,), (7, 8, 9)) and words.join(words.split(ids)) == ids


def test_swapped_pairs_are_new_and_still_translations(language):
    swapped = [*map(language.read, SwappingCollator(list, language.swapper, 0.7, None, 512, seed=0)(language.rows))]
    old = [*map(language.read, language.rows)]
    assert 0.6 < np.mean([pair not in old for pair in swapped]) < 0.8
    assert np.mean([is_translation(*pair) for pair in swapped]) > 0.97


def test_a_back_translated_source_leaves_nothing_out_and_copies_an_unknown_word(language):
    generator = Random(0)
    rows = [row for _ in range(20) for row in language.translator.batch(500, generator)]
    pairs = [*map(language.read, rows)]
    assert {row["input_ids"][0] for row in rows} == {language.tokenizer.eos_token_id}
    assert all(source[-1] == "hund" and " ".join(target) in language.lines["text"] for source, target in pairs)
    assert np.mean([is_translation(*pair) for pair in pairs]) > 0.97


def test_short_and_long_lines_are_drawn_about_equally_often(language):
    generator = Random(0)
    drawn = [len(language.read(row)[1]) for _ in range(60) for row in language.translator.batch(300, generator)]
    assert np.mean(drawn) == pytest.approx(np.mean([len(line.split()) for line in language.lines["text"]]), rel=0.1)


@given(st.integers(0, 290), st.integers(1, 10), st.integers(0, 60), st.integers(0, 9))
def test_a_batch_stays_within_its_tokens_and_follows_only_its_rows_and_seed(language, start, count, room, seed):
    rows = language.rows[start : start + count]
    budget = tokens(rows) + room
    swap = SwappingCollator(list, language.swapper, 0.9, budget, 60, seed)
    collate = BackTranslatingCollator(swap, language.translator, 0.5, budget, seed)
    assert 0 < tokens(collate(rows)) <= budget and collate(rows) == collate(rows)


@pytest.mark.parametrize("change", [lambda ids: [1, *ids], lambda ids: [*ids, marian().config.pad_token_id]])
def test_a_script_is_refused_rows_that_have_more_than_text(language, tmp_path, change):
    rows = [row | {"input_ids": change(row["input_ids"])} for row in language.rows[:9]]
    args = hf_clr.CLRSeq2SeqTrainingArguments(str(tmp_path), swapped_share=0.5, **QUIET)
    with pytest.raises(hf_clr.UsageError, match="swapped_share needs unpadded pairs"):
        hf_clr.CLRSeq2SeqTrainer(marian(), args, train_dataset=rows, processing_class=language.tokenizer)
