"""A recipe is a flat YAML mapping. Its keys are the flags' names, and flags override it."""

from collections.abc import Mapping
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from ..errors import UsageError, first_line, unknown_name
from ..storage.migrations import current_recipe

TRANSLATION = "translation"
LANGUAGE_MODEL = "language_model"
# The command that trains each task.
TRAINING_VERBS = {TRANSLATION: "train", LANGUAGE_MODEL: "train-lm"}
MAX_BYTES = 2**20
_MAX_PARENTS = 20


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, as a flag's is. YAML would read Norwegian, `no`, as false, and `3e-3` as text."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            if not key.value.strip("~"):
                raise yaml.MarkedYAMLError(problem="a key is empty", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~") else super().construct_scalar(node)


def read_yaml(path: Path, loader_class: type[yaml.BaseLoader | yaml.SafeLoader] = _TextLoader) -> dict[str, Any]:
    """A mapping of at most `MAX_BYTES`, with each alias counted as what it stands for."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if len(text) > MAX_BYTES:
        raise UsageError(f"{path} is too large for a file of settings: the limit is {MAX_BYTES >> 20} MB.")
    try:
        content = deepcopy(_parse(text, loader_class))  # type: ignore[arg-type]  # A class is hashable.
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or first_line(error)
        raise UsageError(f"{path}{f', line {mark.line + 1}' if mark else ''}: malformed YAML ({problem}).") from None
    if content and not isinstance(content, dict):
        raise UsageError(f"{path} is no recipe: it should have a 'key: value' on each line.")
    return content or {}


@lru_cache(maxsize=16)  # A run's folder is asked for its settings many times, and PyYAML is slow.
def _parse(text: bytes, loader_class: type[yaml.BaseLoader | yaml.SafeLoader]) -> Any:
    loader = loader_class(text)
    root = loader.get_single_node()
    _limit_aliases(root)
    return loader.construct_document(root) if root else None


def _limit_aliases(root: yaml.Node | None) -> None:
    """A few lines of aliases can stand for gigabytes, so the count stops at the limit."""
    waiting = [root] if root else []
    size = 0
    while waiting:
        node = waiting.pop()
        size += len(node.value)
        if size > MAX_BYTES:
            raise yaml.YAMLError(f"its aliases expand past the limit of {MAX_BYTES >> 20} MB")
        if isinstance(node, yaml.CollectionNode):
            waiting += node.value if isinstance(node, yaml.SequenceNode) else (n for pair in node.value for n in pair)


def read_recipe(path: str | Path | None, _children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A recipe's settings, over those of the recipe that its `extends` names, relative to itself.

    A recipe that a run stored also has its record, under `RECORD_KEY`.
    """
    if path is None:
        return {}
    path = Path(path)
    recipe = current_recipe(read_yaml(path), path.parent)
    if path.resolve() in _children:
        raise UsageError(f"{path} extends itself.")
    if len(_children) > _MAX_PARENTS:
        raise UsageError(f"{_children[0]} extends more than {_MAX_PARENTS} recipes.")
    parent = recipe.pop("extends", None)
    return read_recipe(path.parent / str(parent) if parent else None, (*_children, path.resolve())) | recipe


def named_task(values: Mapping[str, Any], default: str = TRANSLATION) -> str:
    if (task := str(values.get("task") or (TRANSLATION if "source_lang" in values else default))) not in TRAINING_VERBS:
        raise unknown_name("task", task, TRAINING_VERBS)
    return task


def require_task(task: str, values: Mapping[str, Any]) -> None:
    if (named := named_task(values, task)) != task:
        raise UsageError(f"This recipe's task is {named}. Run it with `hf-clr {TRAINING_VERBS[named]}`.")
