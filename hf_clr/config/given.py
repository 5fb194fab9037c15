"""Which training arguments the user named. A value cannot tell, since a user may well give the default."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Sequence
from dataclasses import fields
from types import FrameType

from transformers import TrainingArguments

_STOCK_NAMES = {each.name for each in fields(TrainingArguments) if each.init}


def names_given(keywords: Collection[str], caller: FrameType) -> set[str]:
    """Return the names that the user gave, among the `keywords` with which `caller` builds the arguments.

    A parser and `dataclasses.replace` pass every field, so the answer is read from what they were called with.
    """
    if caller.f_code.co_name == "parse_args_into_dataclasses":  # That of `HfArgumentParser`, or of TRL's copy of it.
        return _flags_among(keywords, caller.f_locals["self"], caller.f_locals["args"])
    if caller.f_globals.get("__name__") == "dataclasses":
        original = caller.f_locals[caller.f_code.co_varnames[0]]
        return set(getattr(original, "named_by_user", ()))
    is_whole_copy = _STOCK_NAMES.issubset(keywords)
    return set() if is_whole_copy else set(keywords)


def _flags_among(names: Collection[str], parser: ArgumentParser, words: Sequence[str] | None) -> set[str]:
    """The parser reads the words again. It puts no default in the place of a value that is already there."""
    parsed, _ = parser.parse_known_args(words, Namespace(**dict.fromkeys(names)))
    return {name for name in names if getattr(parsed, name) is not None}
