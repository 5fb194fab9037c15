"""Show how far long work has come: as a bar on a terminal or in a notebook, and as a line now and then in a log."""

import math
import sys
import time
from collections.abc import Iterable
from typing import Any

import tqdm.auto
import tqdm.notebook
import tqdm.std

SECONDS_BETWEEN_LINES = 30


def progress_bar(iterable: Iterable[Any] | None = None, desc: str = "", **options: Any) -> tqdm.std.tqdm:
    """Return a progress bar on standard error. It takes the arguments of tqdm's."""
    is_notebook = issubclass(tqdm.auto.tqdm, tqdm.notebook.tqdm)
    kind = tqdm.auto.tqdm if is_notebook or sys.stderr.isatty() else _ProgressLines
    return kind(iterable, desc, **options)


class _ProgressLines(tqdm.std.tqdm):
    """A file would keep every redrawing of a bar, so this writes whole lines, and few of them."""

    def __init__(self, iterable: Iterable[Any] | None, desc: str, **options: Any) -> None:
        # Work that has a `delay` is mostly short. Any other says at once that it has begun.
        self._last_line = time.monotonic() if options.get("delay") else -math.inf
        # A line stays in the log, so its estimate uses the mean speed. One pause would skew that of the last few steps.
        super().__init__(iterable, desc, **options | {"leave": False, "smoothing": 0})

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        """Return False, since no bar is left for tqdm to erase."""
        is_erasing = msg == ""
        if not is_erasing and time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            print(self.format_meter(**self.format_dict | {"bar_format": self._line_format()}), file=self.fp, flush=True)
        return False

    def clear(self, nolock: bool = False) -> None:
        """There is no bar to clear."""

    def _line_format(self) -> str:
        count = "{desc}: {n_fmt} of {total_fmt}{unit}" if self.total else "{desc}: {n_fmt}{unit}"
        if self.n == self.initial:
            return count
        left = ", with about {remaining} left" if self.total else ""
        return count + " in {elapsed}" + left + "{postfix}"
