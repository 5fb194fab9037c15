"""From what a user writes, in a recipe or as flags, to typed values. Nothing here imports torch."""

from .files import (
    LANGUAGE_MODEL,
    RECORD_KEY,
    TRAINING_VERBS,
    TRANSLATION,
    named_task,
    overridden,
    read_for,
    read_recipe,
    read_yaml,
)
from .values import defaults, pick, resolve

__all__ = [
    "LANGUAGE_MODEL",
    "RECORD_KEY",
    "TRAINING_VERBS",
    "TRANSLATION",
    "defaults",
    "named_task",
    "overridden",
    "pick",
    "read_for",
    "read_recipe",
    "read_yaml",
    "resolve",
]
