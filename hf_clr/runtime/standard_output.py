"""Keep standard output for a command's results, whatever the libraries print."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TextIO

_reserved: list[TextIO] = []


@contextmanager
def reserved_for_results() -> Iterator[None]:
    """Send all that is printed to standard error. Only `print_result` and `results_stream` reach standard output."""
    stream = results_stream()
    if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
        # Results quote the user's text, and the terminal's encoding may lack its letters.
        stream.reconfigure(errors="backslashreplace")
    _reserved.append(stream)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _reserved.pop()


def results_stream() -> TextIO:
    """Return standard output, even while it is reserved."""
    return _reserved[-1] if _reserved else sys.stdout


def print_result(text: str) -> None:
    """Print a line on standard output."""
    print(text, file=results_stream())
