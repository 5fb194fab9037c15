"""A recipe is a flat YAML mapping. Its keys are the flags' names, and flags override it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

import yaml

from ..errors import UsageError, first_line, unknown_name

# A stored recipe keeps the format and library versions under this key, and can be run again as it is.
RECORD_KEY = "hf_clr"
TRANSLATION, LANGUAGE_MODEL = "translation", "language_model"
# The command that trains each task.
TRAINING_VERBS = {TRANSLATION: "train", LANGUAGE_MODEL: "train-lm"}
_NOTHING = ("None", "null")


class _StrictLoader(yaml.BaseLoader):
    """Leaves every value as text, as a flag's is. YAML would read Norwegian, `no`, as false, and `3e-3` as text."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~") else super().construct_scalar(node)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), _StrictLoader) or {}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or first_line(error)
        raise UsageError(f"{path}{f', line {mark.line + 1}' if mark else ''}: malformed YAML ({problem}).") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} is no recipe: it should have a 'key: value' on each line.")
    return content


def read_recipe(path: str | Path | None, _children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A recipe's settings, over those of the recipe that its `extends` names, relative to itself."""
    if path is None:
        return {}
    path = Path(path)
    if path.resolve() in _children:
        raise UsageError(f"{path} extends itself.")
    recipe = read_yaml(path)
    recipe.pop(RECORD_KEY, None)
    parent = recipe.pop("extends", None)
    return read_recipe(parent and path.parent / str(parent), (*_children, path.resolve())) | recipe


def named_task(values: Mapping[str, Any], default: str = TRANSLATION) -> str:
    if (task := str(values.get("task") or default)) not in TRAINING_VERBS:
        raise unknown_name("task", task, TRAINING_VERBS)
    return task


def read_for(task: str, path: str | Path | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A recipe with its overrides, unless it is another task's."""
    values = {**read_recipe(path), **overrides}
    if (named := named_task(values, TRANSLATION if "source_lang" in values else task)) != task:
        raise UsageError(f"This recipe's task is {named}. Run it with `hf-clr {TRAINING_VERBS[named]}`.")
    return values


def resolve(values: Mapping[str, Any], *classes: type) -> dict[str, Any]:
    """Check each key against these dataclasses, and give its value the field's type. None unsets a key."""
    from transformers import HfArgumentParser

    class Parser(HfArgumentParser):
        def error(self, message: str) -> NoReturn:
            raise UsageError(message.removeprefix("argument ").partition(": ")[2] or message)

    parser = Parser(classes)
    known = {field.name: field for kind in classes for field in fields(kind) if field.init}
    names = {alias.lstrip("-"): name for name, field in known.items() for alias in field.metadata.get("aliases", ())}
    resolved: dict[str, Any] = {}
    for key, value in values.items():
        name = names.get(key, key)
        if name not in known and name.removeprefix("no_") in known and value in (True, "true"):
            name, value = name.removeprefix("no_"), False
        if name not in known:
            raise unknown_name("setting", key, known)
        resolved.pop(name, None)
        if value is not None and value not in _NOTHING:
            resolved[name] = _typed(parser, known[name], value)
    return resolved


def _typed(parser: Any, field: Any, value: Any) -> Any:
    takes_list = getattr(field.type, "__origin__", None) is list
    if isinstance(value, dict) and not takes_list and field.type in (str, dict[str, bool]):
        return _typed_mapping(value)
    is_list = isinstance(value, list | tuple)
    if is_list and not takes_list:
        if field.name not in ("report_to", "optim_target_modules", "debug"):
            raise UsageError(f"{field.name} takes one value, not {len(value)}: {list(value)}.")
        return list(value)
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
