"""A verb's flags, and its help."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import MISSING, fields
from typing import Any, NoReturn

from ..errors import UsageError
from ..runs.words import read_words

_HELP_WIDTH = 30


class Parser(argparse.ArgumentParser):
    """For verbs with a handful of flags."""

    def __init__(self, verb: str, description: str | None) -> None:
        super().__init__(prog=f"hf-clr {verb}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def wants_help(words: Sequence[str]) -> bool:
    return bool({"-h", "--help"} & {*words})


def parse_flags(words: Sequence[str], usage: str, classes: Sequence[type]) -> tuple[str | None, dict[str, Any]]:
    if wants_help(words):
        print(_help(usage, classes))
        sys.exit()
    return read_words(words, classes)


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
