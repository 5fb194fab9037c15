"""Declare a setting: a dataclass field whose help text is its documentation, as a flag and as a recipe key."""

from dataclasses import field
from typing import Any


def setting(default: Any, help: str, **metadata: Any) -> Any:
    return field(default=default, metadata={"help": help, **metadata})
