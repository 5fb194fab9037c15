"""What the automatic recipe has chosen, with the reason for each choice."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

Value = bool | int | float | str


class Choice(NamedTuple):
    value: Value
    reason: str


# By the name of the setting.
Choices = dict[str, Choice]


@dataclass(frozen=True)
class RecipePlan:
    """The settings that were chosen for one run. Each can apply, and none was given by the user."""

    choices: Mapping[str, Choice] = field(default_factory=dict)

    @property
    def values(self) -> dict[str, Value]:
        return {name: choice.value for name, choice in self.choices.items()}

    def __or__(self, other: "RecipePlan") -> "RecipePlan":
        return RecipePlan({**self.choices, **other.choices})

    def describe(self) -> str:
        """Return a table for the terminal, with a line for each choice."""
        settings = [f"{name} {choice.value}" for name, choice in self.choices.items()]
        width = max(map(len, settings))
        lines = ["Chosen for this corpus and budget:"]
        for setting, choice in zip(settings, self.choices.values(), strict=True):
            lines.append(f"  {setting:<{width}}  {choice.reason}")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, dict[str, Value]]:
        return {name: choice._asdict() for name, choice in self.choices.items()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Mapping[str, Value]]) -> "RecipePlan":
        return cls({name: Choice(entry["value"], str(entry["reason"])) for name, entry in stored.items()})


def to_two_digits(count: float) -> int:
    """Round a count to two significant digits, and to at least 1.

    >>> to_two_digits(1234), to_two_digits(0.2)
    (1200, 1)
    """
    return max(int(float(f"{count:.2g}")), 1)
