"""Read `[FIRST] --flag value --flag=value` into the keys that a recipe has."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import MISSING, fields
from typing import Any, NoReturn

from ..errors import UsageError

_LIST_FLAGS = (
    "train_file",
    "validation_file",
    "test_file",
    "metrics",
    "report_to",
    "label_names",
    "include_for_metrics",
)
_HELP_WIDTH = 30


class Parser(argparse.ArgumentParser):
    """For verbs with a handful of flags."""

    def __init__(self, verb: str, description: str | None) -> None:
        super().__init__(prog=f"hf-clr {verb}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse_flags(words: Sequence[str], usage: str, classes: Sequence[type]) -> tuple[str | None, dict[str, Any]]:
    """The leading argument, if there is one, and the flags' values as text. A flag with no value is true."""
    if {"-h", "--help"} & {*words}:
        print(_help(usage, classes))
        sys.exit()
    first, given, current = None, {}, None
    for word in words:
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
            name = name.replace("-", "_")
            current = given[name] = [value] if has_value else []
            if has_value and name not in _LIST_FLAGS:
                current = None
        elif current is not None and (not current or name in _LIST_FLAGS):
            current.append(word)
        elif first is None and (not given or word.endswith((".yaml", ".yml"))):
            first = word
        else:
            raise UsageError(f"Unexpected argument {word!r}. A value with spaces needs quotes.")
    switches = {field.name for kind in classes for field in fields(kind) if "bool" in str(field.type)}
    known = {field.name for kind in classes for field in fields(kind)}
    if lacking := [name for name, values in given.items() if not values and name in known - switches]:
        raise UsageError(f"--{lacking[0]} needs a value.")
    return first, {name: values if len(values) > 1 else (values or ["true"])[0] for name, values in given.items()}


def _help(usage: str, classes: Sequence[type]) -> str:
    lines = [f"usage: hf-clr {usage}"]
    for kind in classes:
        ours = {
            name
            for base in kind.__mro__
            if base.__module__.startswith("hf_clr")
            for name in vars(base).get("__annotations__", ())
        }
        is_stock = len(ours) < len(fields(kind))
        lines += ["", "Training. Every argument of the stock Trainer works too." if is_stock else f"{kind.__doc__}"]
        for field in fields(kind):
            if field.name in ours:
                default = "" if field.default in (None, MISSING) or is_stock else f" [{field.default}]"
                lines.append(f"  {'--' + field.name:<{_HELP_WIDTH}}{field.metadata['help']}{default}")
    return "\n".join(lines)
