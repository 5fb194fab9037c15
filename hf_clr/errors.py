"""The errors that the command line prints as one line, without a traceback."""

import difflib
import math
from collections.abc import Iterable
from importlib.util import find_spec
from numbers import Real


class UsageError(ValueError):
    """A setting or an input file is wrong. The message names the cause."""


class TrainingError(RuntimeError):
    """Training began and could not go on. The message says what to try."""


class DivergenceError(TrainingError):
    """The model diverged or collapsed. The run either had to stop, or ended with a model that is of no use."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """Build the error for a misspelt name, with the nearest known one."""
    known = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), known, n=1)
    if nearest:
        return UsageError(f"Unknown {kind} {name!r}. Did you mean {nearest[0]!r}?")
    choices = f" Choose from: {', '.join(known)}." if len(known) <= 20 else ""
    return UsageError(f"Unknown {kind} {name!r}.{choices}")


def require_positive(**values: float | None) -> None:
    """Refuse any given value that is not a finite number above zero. None stands for "not given"."""
    for name, value in values.items():
        if value is not None and not (isinstance(value, Real) and 0 < value < math.inf):
            raise UsageError(f"{name} must be a number above zero, not {value!r}.")


def require_extra(module: str, extra: str, feature: str) -> None:
    if find_spec(module) is None:
        raise UsageError(f"{feature} needs {module}: install it, or hf-clr with its '{extra}' extra.")


def first_line(error: BaseException) -> str:
    """Another library's message, cut to fit inside one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".:")
