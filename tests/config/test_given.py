"""What the user named counts as given, even at its default, however the arguments were built."""

import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import HfArgumentParser, TrainingArguments

from hf_clr import CLRTrainingArguments

DEFAULTS = {"per_device_train_batch_size": 8, "num_train_epochs": 3, "weight_decay": 0, "lr_scheduler_type": "linear"}
PARSER = HfArgumentParser(CLRTrainingArguments)


def given_defaults(args):
    return args.given_settings().keys() & DEFAULTS.keys()


@given(st.sets(st.sampled_from(sorted(DEFAULTS))), st.sampled_from("_-"))
def test_the_flags_in_a_list_are_given_and_no_others(names, separator):
    words = [word for name in sorted(names) for word in (f"--{name.replace('_', separator)}", str(DEFAULTS[name]))]
    (args,) = PARSER.parse_args_into_dataclasses(["--use_cpu", *words], look_for_args_file=False)
    assert given_defaults(args) == names


def test_flags_of_the_process_that_the_parser_did_not_read_are_not_given(monkeypatch):
    monkeypatch.setattr("sys.argv", ["script.py", "--num_train_epochs", "9"])
    (args,) = PARSER.parse_args_into_dataclasses(["--use_cpu"])
    assert not given_defaults(args)


def test_a_shortened_flag_and_a_file_of_flags_are_given(tmp_path):
    (tmp_path / "flags").write_text("--weight_decay 0")
    (args,) = PARSER.parse_args_into_dataclasses(["--use_cpu", "--num_train_ep=3"], args_filename=tmp_path / "flags")
    assert given_defaults(args) == {"weight_decay", "num_train_epochs"}


def test_the_keys_of_a_json_file_are_given(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"use_cpu": True, "weight_decay": 0}))
    (args,) = PARSER.parse_json_file(tmp_path / "run.json")
    assert given_defaults(args) == {"weight_decay"}


@pytest.mark.slow
def test_the_flags_that_trls_parser_reads_are_given():
    from trl import TrlParser

    (args,) = TrlParser(CLRTrainingArguments).parse_args_and_config(["--use_cpu", "--weight_decay", "0"])
    assert given_defaults(args) == {"weight_decay"}


def test_replacing_one_argument_leaves_the_others_given():
    args = dataclasses.replace(CLRTrainingArguments(use_cpu=True, weight_decay=0), num_train_epochs=4)
    assert given_defaults(args) == {"weight_decay", "num_train_epochs"}


def test_of_a_copy_of_stock_arguments_only_the_changed_ones_are_given():
    stock = TrainingArguments(use_cpu=True, num_train_epochs=4)
    values = {each.name: getattr(stock, each.name) for each in dataclasses.fields(stock) if each.init}
    assert given_defaults(CLRTrainingArguments(**values)) == {"num_train_epochs"}
