"""Each setting is a keyword that an editor can complete, and each number has a range."""

import inspect
from dataclasses import fields
from typing import get_args, get_type_hints

import pytest
from transformers import Seq2SeqTrainingArguments

import hf_clr
from hf_clr.language_model.evaluate import SETTINGS as EVALUATE_LM
from hf_clr.language_model.task import SETTINGS as LANGUAGE_MODEL
from hf_clr.range_test.settings import RangeTestSettings
from hf_clr.runs.settings import STOCK_RANGES
from hf_clr.settings import Range
from hf_clr.study.landscape import LandscapeSettings
from hf_clr.translation.decoding_settings import DecodingSettings
from hf_clr.translation.evaluate import SETTINGS as EVALUATE
from hf_clr.translation.prepare import SETTINGS as PREPARE
from hf_clr.translation.profile import TextProfile
from hf_clr.translation.task import SETTINGS as TRANSLATION

CLASSES = {
    "train": TRANSLATION,
    "demo": TRANSLATION,
    "train_lm": LANGUAGE_MODEL,
    "evaluate": (*EVALUATE, *EVALUATE_LM),
    "prepare": PREPARE,
    "run_range_test": (*TRANSLATION, *LANGUAGE_MODEL, RangeTestSettings),
    "sweep": (*TRANSLATION, *LANGUAGE_MODEL),
    "landscape": (LandscapeSettings, TRANSLATION[0], LANGUAGE_MODEL[0]),
}
NOT_IN_THE_OLDEST_TRANSFORMERS = {"activation_checkpointing", "activation_checkpointing_kwargs"}
NOT_IN_THE_OLDEST_TRANSFORMERS |= {"dataloader_in_order", "dataloader_multiprocessing_context"}


def names(*classes):
    return {field.name for kind in classes for field in fields(kind) if field.init}


def numbers(kind):
    hints = get_type_hints(kind)
    return {name for name in names(kind) if {hints[name], *get_args(hints[name])} & {int, float}}


@pytest.mark.parametrize("name", CLASSES)
def test_a_functions_keywords_are_its_settings(name):
    parameters = inspect.signature(getattr(hf_clr, name)).parameters
    (keywords,) = get_args(parameters["settings"].annotation)
    declared, settings = {*get_type_hints(keywords)} - {"recipe"}, names(*CLASSES[name]) - {*parameters}
    stock = names(Seq2SeqTrainingArguments) - {"output_dir", "learning_rate"}  # A later release may change these.
    stock |= NOT_IN_THE_OLDEST_TRANSFORMERS
    assert declared - stock == settings - stock and not keywords.__required_keys__
    assert ("seed" in declared) == ("seed" in settings)


def test_translates_keywords_are_its_settings():
    (keywords,) = get_args(inspect.signature(hf_clr.translate).parameters["options"].annotation)
    assert {
        *get_type_hints(keywords),
        "n_best",
        "long_source_tokens",
        "directions",
        "task_prefixes",
        "reads_paragraphs",
    } == names(DecodingSettings, TextProfile)


def test_every_stock_number_has_a_range():
    assert numbers(Seq2SeqTrainingArguments) - {"warmup_ratio"} == {*STOCK_RANGES}  # An old name of warmup_steps.


@pytest.mark.parametrize("kind", [*TRANSLATION[:-1], *LANGUAGE_MODEL, LandscapeSettings])
def test_every_number_of_ours_has_a_range(kind):
    ours = numbers(kind) - names(hf_clr.CLRTrainingArguments)
    ranges = {field.name: field.metadata["help"].within for field in fields(kind) if field.name in ours}
    assert [name for name, within in ranges.items() if not isinstance(within, Range)] == []
