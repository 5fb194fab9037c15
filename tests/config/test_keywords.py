"""Each setting is a keyword that an editor can complete, and each number has a range."""

import inspect
from dataclasses import fields
from typing import get_args, get_type_hints

import pytest
from transformers import Seq2SeqTrainingArguments

import hf_clr
from hf_clr.config.declaring import Range
from hf_clr.config.values import declarations
from tools.keywords import FUNCTIONS, keywords

TAKES = {"train": "Train", "demo": "Train", "train_lm": "TrainLm", "evaluate": "Evaluate", "prepare": "Prepare"}
TAKES |= {"run_range_test": "RangeTest", "sweep": "Sweep", "landscape": "Landscape", "translate": "Translate"}
# Other releases of transformers have other arguments.
STOCK = {field.name for field in fields(Seq2SeqTrainingArguments)} - {"output_dir", "learning_rate", "seed"}
STOCK |= {"activation_checkpointing", "activation_checkpointing_kwargs"}
STOCK |= {"dataloader_in_order", "dataloader_multiprocessing_context"}


@pytest.mark.parametrize("name", TAKES)
def test_a_functions_keywords_are_its_settings(name):
    *_, last = inspect.signature(getattr(hf_clr, name)).parameters.values()
    (written,) = get_args(last.annotation)
    assert {*get_type_hints(written)} - STOCK == {*keywords()[TAKES[name]]} - STOCK, "Run `make generated`."
    assert not written.__required_keys__


@pytest.mark.parametrize("function", ["Train", "TrainLm", "Landscape"])
def test_every_number_has_a_range(function):
    ranges = {
        name: setting.rules.within
        for name, setting in declarations(*FUNCTIONS[function][0]).items()
        if {int, float} & {*setting.types} and name != "warmup_ratio"  # An old name of warmup_steps.
    }
    assert [name for name, within in ranges.items() if not isinstance(within, Range)] == []
