"""Declare a setting: a dataclass field with its help text and its range, which serves as a flag and a recipe's key."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

from .errors import UsageError, unknown_name


@dataclass(frozen=True)
class Range:
    """The finite numbers that a setting takes. An end that is None is open. `at_most=math.inf` admits infinity.

    >>> str(Range(at_least=0, below=1)), 0.5 in Range(above=0), float("nan") in Range()
    ('a number at least 0 and below 1', True, False)
    """

    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    whole: bool = False

    def __contains__(self, value: Any) -> bool:
        is_number = isinstance(value, Real)
        return (
            is_number
            and (-math.inf < value < math.inf or value == self.at_most)
            and (self.at_least is None or value >= self.at_least)
            and (self.above is None or value > self.above)
            and (self.at_most is None or value <= self.at_most)
            and (self.below is None or value < self.below)
            and not (self.whole and value % 1)
        )

    def __str__(self) -> str:
        ends = {"at least": self.at_least, "above": self.above, "at most": self.at_most, "below": self.below}
        limits = " and ".join(f"{word} {end:,}" for word, end in ends.items() if end not in (None, math.inf))
        return f"a {'whole ' * self.whole}number {limits}".strip()

    def check(self, name: str, value: Any) -> None:
        """Refuse a value outside the range. None stands for "not given"."""
        if value is not None and value not in self:
            raise UsageError(f"{name} must be {self}, not {value!r}.")


POSITIVE = Range(above=0)
NOT_NEGATIVE = Range(at_least=0)
SHARE = Range(at_least=0, below=1)
COUNT = Range(at_least=1, whole=True)
COUNT_OR_ZERO = Range(at_least=0, whole=True)
BEAMS = Range(at_least=1, at_most=1000, whole=True)


class _Help(str):
    """Carries the range too, since `HfArgumentParser` hands every key of a field's metadata to argparse."""

    within: Range | Collection[str] | None = None


def setting(default: Any, help: str, within: Range | Collection[str] | None = None, **metadata: Any) -> Any:
    """`within` is a number's range, or the names to choose from. `check_settings` holds the value to it."""
    text = _Help(help)
    text.within = within
    return field(default=default, metadata={"help": text, **metadata})


def check_settings(settings: Any) -> None:
    """Refuse any field of this dataclass whose value is outside what its `setting` declares."""
    for declared in fields(settings):
        within, value = getattr(declared.metadata.get("help"), "within", None), getattr(settings, declared.name, None)
        if isinstance(within, Range):
            for number in value if isinstance(value, list | tuple) else [value]:
                within.check(declared.name, number)
        elif within is not None and value is not None and value not in within:
            raise unknown_name(declared.name, value, within)
