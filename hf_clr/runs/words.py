"""Read `[FIRST] --flag value --flag=value` into the keys that a recipe has."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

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


def read_words(words: Sequence[str], classes: Sequence[type]) -> tuple[str | None, dict[str, Any]]:
    """The leading argument, if there is one, and the flags' values as text. A flag with no value is true."""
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
    if "task" in known and given.get("recipe"):  # A sweep can vary only flags.
        if first:
            raise UsageError(f"Give one recipe, not {first} and --recipe {given['recipe'][0]}.")
        first = given.pop("recipe")[0]
    if lacking := [name for name, values in given.items() if not values and name in {*known, "recipe"} - switches]:
        raise UsageError(f"--{lacking[0]} needs a value.")
    return first, {name: values if len(values) > 1 else (values or ["true"])[0] for name, values in given.items()}


def as_words(settings: dict[str, Any]) -> list[str]:
    """The flags that `read_words` reads back as these settings."""
    words = []
    for name, value in settings.items():
        words += [f"--{name}", *map(str, value)] if isinstance(value, list | tuple) else [f"--{name}={value}"]
    return words
