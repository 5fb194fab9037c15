"""Placeholders that take their arguments in order, as `%s` and `{}` do, and how to number them."""

from collections.abc import Sequence
from itertools import count

import regex

_AMOUNT = r"(?:\d{1,3}|\*(?:\d{1,2}\$)?)"
_FORM = (
    rf"%(?:\d{{1,2}}\$|\(\w{{1,50}}\)|<(?!PRI)\w{{1,50}}>)?[-+0#']{{0,3}}{_AMOUNT}?(?:\.{_AMOUNT}?)?"
    r"(?:<PRI\w{1,20}>|(?:hh|ll|[hlLqjzt])?[diouxXeEfgGcsp]|[a-zA-Z@])"
)
# After a number, a per cent sign with letters is prose, as in "20%ig" and "20%-a".
PRINTF = rf"%%|(?<!\d ?){_FORM}|(?!%-){_FORM}(?!\p{{L}})"

_UNNUMBERED = regex.compile(rf"(?!%(?:\d+\$|[(m]|<(?!PRI))){_FORM}|\{{(?:[:!][^{{}}]*)?\}}")
_CAN_BE_NUMBERED = regex.compile(r"[diouxXeEfgGcsp@>}]$")


def is_unnumbered(placeholder: str) -> bool:
    """Return whether a placeholder takes whichever argument comes next."""
    return bool(_UNNUMBERED.fullmatch(placeholder))


def numbered(placeholders: Sequence[str]) -> list[str] | None:
    """Return the placeholders with the numbers of their arguments, or None if their syntax has no such form.

    >>> numbered(["%d", "%.*s"]), numbered(["{}", "{:.2f}"]), numbered(["%s", "%r"])
    (['%1$d', '%3$.*2$s'], ['{0}', '{1:.2f}'], None)
    """
    if all(each.startswith("{") for each in placeholders):
        return [f"{{{number}{each[1:]}" for number, each in enumerate(placeholders)]
    if not all(each.startswith("%") and _CAN_BE_NUMBERED.search(each) for each in placeholders):
        return None
    numbers = count(1)
    written = []
    for placeholder in placeholders:
        # A star takes an argument of its own, which comes before the value.
        rest = regex.sub(r"\*", lambda _: f"*{next(numbers)}$", placeholder[1:])
        written.append(f"%{next(numbers)}${rest}")
    return written
