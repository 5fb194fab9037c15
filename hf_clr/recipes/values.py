"""Give settings, which a recipe or a flag has as text, the types of their dataclasses' fields."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, NoReturn, get_type_hints

from ..errors import UsageError, unknown_name
from .files import RECORD_KEY

_NOTHING = ("None", "null")
_ONE_OR_SEVERAL = ("report_to", "optim_target_modules", "debug")


def resolve(values: Mapping[str, Any], *classes: type) -> dict[str, Any]:
    """Check each key against these dataclasses, and give its value the field's type. None unsets a key."""
    from transformers import HfArgumentParser

    class Parser(HfArgumentParser):
        def error(self, message: str) -> NoReturn:
            raise UsageError(message.removeprefix("argument ").partition(": ")[2] or message)

    parser = Parser(classes)
    known = {field.name: field for kind in classes for field in fields(kind) if field.init}
    names = {alias.lstrip("-"): name for name, field in known.items() for alias in field.metadata.get("aliases", ())}
    mappings = {name for kind in classes for name, hint in get_type_hints(kind).items() if "dict" in str(hint)}
    resolved: dict[str, Any] = {}
    for key, value in values.items():
        if key == RECORD_KEY:
            continue
        name = names.get(key, key)
        if name not in known and name.removeprefix("no_") in known and value in (True, "true"):
            name, value = name.removeprefix("no_"), False
        if name not in known:
            raise unknown_name("setting", key, known)
        resolved.pop(name, None)
        if isinstance(value, dict) and name not in mappings:
            raise UsageError(f"{name} takes a plain value, not a mapping.")
        if value is not None and value not in _NOTHING:
            resolved[name] = _typed(parser, known[name], value)
    return resolved


def _typed(parser: Any, field: Any, value: Any) -> Any:
    takes_list = getattr(field.type, "__origin__", None) is list
    if isinstance(value, dict):
        return _typed_mapping(value)
    is_list = isinstance(value, list | tuple)
    if is_list and not takes_list:
        if field.name not in _ONE_OR_SEVERAL:
            raise UsageError(f"{field.name} takes one value, not {len(value)}: {str(list(value))[:200]}.")
        return [*map(_as_word, value)]
    if is_list and not value:
        return []
    words = [f"--{field.name}", *map(_as_word, value)] if is_list else [f"--{field.name}={_as_word(value)}"]
    try:
        return getattr(parser.parse_args(words), field.name)
    except UsageError as error:
        raise UsageError(f"{field.name}: {error}.") from None


def _as_word(value: Any) -> str:
    value = getattr(value, "value", value)
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _typed_mapping(mapping: dict[str, Any]) -> dict[str, Any]:
    """Nested values have no field to give them a type, so they get the one that they look like."""

    def guess(value: Any) -> Any:
        if not isinstance(value, str):
            return _typed_mapping(value) if isinstance(value, dict) else value
        for kind in (int, float):
            try:
                return kind(value)
            except ValueError:
                continue
        return {"true": True, "false": False, "null": None, "none": None}.get(value.lower(), value)

    return {key: guess(value) for key, value in mapping.items()}


def pick(values: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """Those of the values that are this dataclass's."""
    return {field.name: values[field.name] for field in fields(kind) if field.name in values}


def defaults(classes: Sequence[type]) -> dict[str, Any]:
    return {field.name: field.default for kind in classes for field in fields(kind)}
