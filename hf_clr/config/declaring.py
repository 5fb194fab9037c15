"""Declare a setting once, as a dataclass's field.

Its flag, its key in a recipe, its Python keyword (after `make generated`), its line in the reference, the check of a
resumed run and what a continuation inherits all follow from that.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import Field, dataclass, field, fields
from enum import Enum, auto
from numbers import Real
from typing import Any, Literal

from ..errors import UsageError, unknown_name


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
        return f"a {'whole number' if self.whole else 'number'} {limits}".strip()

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


class Role(Enum):
    """What a setting means to a run that is stored, resumed or continued."""

    IDENTITY = auto()  # It changes the results, so a resumed run must have the same. A continuation may change it.
    FIXED = auto()  # The same, but it belongs to the model, its text or its held-out sets: no continuation changes it.
    BUDGET = auto()  # How long the run trains. A continuation is given its own.
    FREE = auto()  # It changes no result. A corpus's place is free, since a corpus is compared by its content.
    LOCAL = auto()  # The same, but a continuation does not inherit it: where a run goes, and whom it tells.
    CALL = auto()  # It applies to one command, and is never stored.

    @property
    def affects_results(self) -> bool:
        return self in (Role.IDENTITY, Role.FIXED, Role.BUDGET)


@dataclass(frozen=True)
class Rules:
    """All that is declared of a setting, beyond what a dataclass's field holds.

    Attributes:
        within: A number's range, or the names to choose from.
        role: What it means to a stored run.
        replaces: The settings that it makes pointless. Giving it takes them out of the defaults and of a stored run.
        path: What it names on disk, if anything: `data`, a `model` or the `output`.
        in_search: If False, a range test runs with the setting at its default.
    """

    within: Range | Collection[str] | None = None
    role: Role = Role.IDENTITY
    replaces: tuple[str, ...] = ()
    path: Literal["data", "model", "output"] | None = None
    in_search: bool = True

    def check(self, name: str, value: Any) -> None:
        if isinstance(self.within, Range):
            for number in value if isinstance(value, list | tuple) else [value]:
                self.within.check(name, number)
        elif self.within is not None and value is not None and value not in self.within:
            raise unknown_name(name, value, self.within)


class _Help(str):
    """Carries the rules too, since `HfArgumentParser` hands every key of a field's metadata to argparse."""

    rules: Rules


def setting(
    default: Any, help: str, within: Range | Collection[str] | None = None, aliases: Sequence[str] = (), **rules: Any
) -> Any:
    """Declare a dataclass's field as a setting. The keywords are those of `Rules`."""
    text = _Help(help)
    text.rules = Rules(within, **rules)
    return field(default=default, metadata={"help": text, "aliases": [*aliases]})


def rules_of(declared: Field[Any]) -> Rules | None:
    """Return a field's rules, or None if `setting` did not declare it."""
    return getattr(declared.metadata.get("help"), "rules", None)


def check_settings(settings: Any) -> None:
    """Refuse any field of this dataclass whose value is outside what its `setting` declares."""
    for declared in fields(settings):
        if rules := rules_of(declared):
            rules.check(declared.name, getattr(settings, declared.name, None))
