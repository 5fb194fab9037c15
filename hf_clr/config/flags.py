"""The one flag parser: argparse, with a flag for each field of some settings' dataclasses."""

import argparse
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from ..errors import UsageError
from ..runtime.standard_output import results_stream
from .values import declarations

logger = logging.getLogger(__name__)

_SWITCH = {"nargs": "?", "const": "true", "metavar": "BOOL"}
_HELP_WIDTH = 110
_STOCK_HEADING = "Training. Every argument of the stock Trainer works too"


class _Store(argparse.Action):
    """A repeated flag adds to a list. Where there is room for only one value, the last wins, with a warning."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        earlier = getattr(namespace, self.dest, self.default)
        if flag and earlier is not self.default:
            if isinstance(value, list):
                value = earlier + value
            elif value != earlier:
                logger.warning("%s is given more than once: using %s, not %s.", flag, value, earlier)
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    """A verb's parser. Its errors are `UsageError`s, and `--max-steps` is `--max_steps`."""

    def __init__(self, verb: str, description: str | None = None, usage: str | None = None) -> None:
        self._flags: dict[str, str | None] = {}  # Each setting's flag, and its nargs.
        super().__init__(f"hf-clr {verb}", usage and f"hf-clr {usage}", description, allow_abbrev=False)
        self.formatter_class = partial(argparse.RawDescriptionHelpFormatter, width=_HELP_WIDTH)
        self.register("action", None, _Store)

    def add_settings(self, *classes: type, hidden: bool = False) -> None:
        """A flag for each field. Its value stays text, which `resolve` types together with a recipe's."""
        for kind in classes:
            settings = [each for each in declarations(kind).values() if f"--{each.name}" not in self._flags]
            has_stock = not all(each.is_ours for each in settings)
            heading = _STOCK_HEADING if has_stock else f"{kind.__doc__}".splitlines()[0].rstrip(".")
            group = self if hidden else self.add_argument_group(heading.replace("%", "%%"))
            for each in settings:
                shape = {"nargs": "+"} if each.item_type in (str, float) else _SWITCH if bool in each.types else {}
                text = each.help if each.default is None or has_stock else f"{each.help} [{each.default}]"
                text = text.replace("%", "%%") if each.is_ours and not hidden else argparse.SUPPRESS
                aliases = [alias for alias in each.aliases if alias not in self._flags]
                self._add_setting(group, [f"--{each.name}", *aliases], text, shape)

    def parse_settings(self, words: Sequence[str], most: int = 1) -> tuple[list[str], dict[str, Any]]:
        """The words that are no flag's (`most` at most), and the flags that were given.

        An unknown flag is passed on, for `resolve` to take as `--no_NAME` or to refuse with the nearest name.
        """
        for flag in {_spelt(word).partition("=")[0] for word in words if re.match(r"--\w", word)}:
            with suppress(argparse.ArgumentError):  # The flag is a known one.
                self._add_setting(self, [flag], argparse.SUPPRESS, _SWITCH)
        flags, rest = self.parse_known_args(words)
        for place, word in enumerate(rest):
            is_in_place = word == words[place] or word.endswith((".yaml", ".yml"))
            if place >= most or word.startswith("--") or not is_in_place:
                raise UsageError(f"Unexpected argument {word!r}. A value with spaces needs quotes.")
        lone = {
            name: value[0]
            for name, value in vars(flags).items()
            if self._flags.get(f"--{name}") == "+" and not value[1:]
        }
        return rest, vars(flags) | lone

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words: list[str] = []
        for word in map(_spelt, args):
            flag, has_value, value = word.partition("=")
            if has_value and self._flags.get(flag) == "+" and not value.startswith("-"):
                words += [flag, value]  # More values may follow.
            elif re.match(r"-(?!-|h$).", word) and words and words[-1] in self._flags:
                words[-1] += f"={word}"  # argparse would take -1e-3 for a flag.
            else:
                words.append(word)
        return super().parse_known_args(words, namespace)

    def print_help(self, file: Any = None) -> None:
        super().print_help(file or results_stream())

    def error(self, message: str) -> NoReturn:
        message = re.sub(r"^argument (--\w+)\S*: expected (at least )?one argument", r"\1 needs a value", message)
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def _add_setting(self, group: Any, flags: list[str], text: str, shape: Mapping[str, Any]) -> None:
        group.add_argument(*flags, default=argparse.SUPPRESS, help=text, **{"metavar": "X", **shape})
        self._flags |= dict.fromkeys(flags, shape.get("nargs"))


def parse_flags(
    words: Sequence[str], usage: str, classes: Iterable[type], opening: str | None = None
) -> tuple[str | None, dict[str, Any]]:
    """Read `[FIRST] --flag value ...`, or print the help and exit. `usage` starts with the verb."""
    parser = Parser(usage.split()[0], opening, usage)
    parser.add_settings(*(classes := [*classes]))
    takes_recipe = "task" in declarations(*classes)
    if takes_recipe:  # A sweep can vary only flags.
        parser.add_argument("--recipe", default=argparse.SUPPRESS, help="another way to give RECIPE.yaml")
    first, flags = parser.parse_settings(words)
    if takes_recipe and "recipe" in flags:
        if first:
            raise UsageError(f"Give one recipe, not {first[0]} and --recipe {flags['recipe']}.")
        first = [flags.pop("recipe")]
    return next(iter(first), None), flags


def wants_help(words: Sequence[str]) -> bool:
    return bool({"-h", "--help"} & {*words})


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    """The words that `parse_flags` reads back as these settings."""
    words = []
    for name, value in settings.items():
        words += [f"--{name}", *map(str, value)] if isinstance(value, list | tuple) else [f"--{name}={value}"]
    return words


def _spelt(word: str) -> str:
    """Return a word with underscores in its flag's name."""
    return re.sub(r"(?<=^--)[\w-]+", lambda name: name[0].replace("-", "_"), word)
