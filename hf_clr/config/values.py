"""The settings that some dataclasses declare, and typed values for them from a recipe's or a flag's text."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

from ..errors import UsageError, unknown_name
from .declaring import Rules, rules_of
from .stock import stock_rules

Settings = TypeVar("Settings")

_NOTHING = (None, "None", "null")
_TRUTH = dict.fromkeys(("true", "yes", "t", "y", "1"), True) | dict.fromkeys(("false", "no", "f", "n", "0"), False)


@dataclass(frozen=True)
class Setting:
    """One declared setting, ours or transformers'. `types` are those that it takes, but for None."""

    name: str
    types: tuple[Any, ...]
    default: Any
    help: str
    aliases: tuple[str, ...]
    rules: Rules
    is_ours: bool

    @property
    def item_type(self) -> Any:
        """The type of the setting's items, if it takes a list."""
        return next((get_args(kind)[0] for kind in self.types if get_origin(kind) is list), None)

    def typed(self, value: Any) -> Any:
        """The value as its own type, within its range."""
        if isinstance(value, dict):
            if dict not in {get_origin(kind) or kind for kind in self.types}:
                raise UsageError(f"{self.name} takes a plain value, not a mapping.")
            return value if self.is_ours else _guess_types(value)
        if isinstance(value, list | tuple):
            if self.item_type is None:
                raise UsageError(f"{self.name} takes one value, not {len(value)}: {str(list(value))[:200]}.")
            return [self._scalar(item, (self.item_type,)) for item in value]
        if self.item_type and str not in self.types:
            return [self._scalar(value, (self.item_type,))]
        return self._scalar(value, self.types)

    def _scalar(self, value: Any, types: tuple[Any, ...]) -> Any:
        text = os.fspath(value) if isinstance(value, os.PathLike) else str(getattr(value, "value", value))
        if bool in types and text.lower() in _TRUTH and (str not in types or text.lower() in ("true", "false")):
            return _TRUTH[text.lower()]
        for kind in (kind for kind in types if isinstance(kind, type) and issubclass(kind, Enum)):
            if text not in (names := [member.value for member in kind]):
                raise unknown_name(self.name, text, names)
        if float in types or int in types:
            return self._number(text, float if float in types else int)
        if types == (bool,):
            raise UsageError(f"{self.name} must be true or false, not {text!r}.")
        self.rules.check(self.name, text)
        return text

    def _number(self, text: str, kind: type) -> Any:
        try:
            number = kind(text)
        except ValueError:
            raise UsageError(
                f"{self.name} must be a {'whole number' if kind is int else 'number'}, not {text!r}."
            ) from None
        if self.rules.within is None and not math.isfinite(number):
            raise UsageError(f"{self.name} must be a number, not {text!r}.")
        if number != self.default:  # max_steps is unset at -1.
            self.rules.check(self.name, number)
        return number


@cache
def declarations(*classes: type) -> Mapping[str, Setting]:
    found: dict[str, Setting] = {}
    for kind in classes:
        hints = get_type_hints(kind)
        for field in (field for field in fields(kind) if field.init and field.name not in found):
            hint = hints[field.name]
            rules = rules_of(field)
            types = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
            found[field.name] = Setting(
                field.name,
                tuple(each for each in types if each is not NoneType),
                None if field.default is MISSING else getattr(field.default, "value", field.default),
                field.metadata.get("help", ""),
                tuple(field.metadata.get("aliases", ())),
                rules or stock_rules(field.name),
                is_ours=rules is not None,
            )
    return found


def resolve(values: Mapping[str, Any], *classes: type) -> dict[str, Any]:
    """Check each key against these dataclasses, and give its value the field's type. None unsets a key."""
    known = declarations(*classes)
    names = {alias.lstrip("-"): name for name, setting in known.items() for alias in setting.aliases}
    resolved: dict[str, Any] = {}
    for key, value in values.items():
        name = names.get(key, key)
        if name not in known and name.removeprefix("no_") in known and value in (True, "true"):
            name = name.removeprefix("no_")
            value = False
        if name not in known:
            raise unknown_name("setting", key, known)
        resolved.pop(name, None)
        if not is_unset(value):
            resolved[name] = known[name].typed(value)
    return resolved


def is_unset(value: Any) -> bool:
    return value in _NOTHING


def pick(values: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """Return the values that are fields of this dataclass."""
    return {field.name: values[field.name] for field in fields(kind) if field.name in values}


def build(kind: type[Settings], values: Mapping[str, Any]) -> Settings:
    """The dataclass, from those of the values that are its own."""
    return kind(**pick(values, kind))


def _guess_types(value: Any) -> Any:
    """Nested values have no field to give them a type, so they get the one that they look like."""
    if isinstance(value, dict):
        return {key: _guess_types(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    for kind in (int, float):
        with suppress(ValueError):
            return kind(value)
    return {"true": True, "false": False, "null": None, "none": None}.get(value.lower(), value)
