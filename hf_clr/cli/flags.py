"""A verb's flags, and its help."""

from collections.abc import Sequence

from ..recipes.flags import Parser, parse_flags

__all__ = ["Parser", "parse_flags", "wants_help"]


def wants_help(words: Sequence[str]) -> bool:
    return bool({"-h", "--help"} & {*words})
