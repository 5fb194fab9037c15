"""The form of an entry in the table of techniques."""

from collections.abc import Callable
from dataclasses import dataclass

from .facts import Needs
from .plan import Choices, Value
from .workload import Workload


def always_kept(value: Value, was_given: bool) -> Value | None:
    return value


def kept_if_given(value: Value, was_given: bool) -> Value | None:
    return value if was_given else None


def never_kept(value: Value, was_given: bool) -> Value | None:
    return None


@dataclass(frozen=True)
class Technique:
    """One thing that the automatic recipe can do for a run.

    Attributes:
        settings: The settings that it may choose. A user can give each of them, which then stays as given.
        needs: What the run must have. Without all of it, the technique is not asked.
        choose: Returns its choices where it pays, and none elsewhere.
        trial: The evidence behind its constants.
        cost: How many times as long an epoch takes while it is on.
        continued: Takes a setting's value and whether the user gave it. Returns its value in a continuation of the
            run, or None if it does not go on.
        raised: The settings that a continuation raises, where its own budget calls for more than it has inherited.
        rechosen: The settings that a continuation takes from its own budget, whatever it has inherited.
        is_shared_in_sweep: Whether all the trials of a sweep get it, if the first one does.
    """

    settings: tuple[str, ...]
    needs: Needs
    choose: Callable[[Workload], Choices]
    trial: str
    cost: float = 1.0
    continued: Callable[[Value, bool], Value | None] = always_kept
    raised: tuple[str, ...] = ()
    rechosen: tuple[str, ...] = ()
    is_shared_in_sweep: bool = True
