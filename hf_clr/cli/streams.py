"""The input and the output of a verb that works line for line, as a Unix filter does."""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from threading import Condition, Thread
from typing import IO, Generic, TypeVar

from ..data.lines import read_lines, split_lines
from ..data.opening import compressing
from ..errors import UsageError
from ..models.model_files import is_model_file
from ..runtime.progress import progress_bar
from ..runtime.standard_output import results_stream

Item = TypeVar("Item")

STANDARD = "-"
# Enough lines to sort into full batches, and all that is ever held of the input but for the next such window.
_WINDOW_LINES = 1000
_WINDOW_CHARACTERS = 500_000


def input_lines(name: str) -> Iterator[str]:
    if name != STANDARD:
        if not name or not os.path.exists(name) or os.path.isdir(name):  # noqa: PTH110, PTH112 (they raise nothing.)
            raise UsageError(f"Cannot read {name or 'a file with an empty name'}: there is no such file.")
        return read_lines(Path(name))
    if sys.stdin is None:
        raise UsageError("Standard input is closed. Name a file.")
    # Our own buffer: Python aborts if, at exit, a thread is still waiting on that of sys.stdin.
    with suppress(OSError):
        return split_lines(open(sys.stdin.fileno(), "rb", closefd=False), "standard input")
    return split_lines(sys.stdin.buffer, "standard input")


def may_pause(name: str) -> bool:
    """Whether the input is a pipe or a terminal, whose writer may be waiting for an answer."""
    status = _status(name, sys.stdin)
    return status is not None and not stat.S_ISREG(status.st_mode)


class Windows(Generic[Item]):
    """Reads ahead, and hands over a window of items at a time. An error in reading follows the items before it.

    From an input that may pause, a window is whatever has arrived: one line from a person, and a full one from `cat`.
    """

    def __init__(self, items: Iterable[Item], may_pause: bool, characters: Callable[[Item], int]) -> None:
        self._may_pause = may_pause
        self._changed = Condition()
        self._window: list[Item] = []
        self._characters = 0
        self._has_ended = False
        self._error: BaseException | None = None
        Thread(target=self._read, args=(items, characters), daemon=True).start()

    def __iter__(self) -> Iterator[tuple[int, list[Item]]]:
        """Each window, with the number of its first item."""
        number = 1
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._has_ended or self._is_full or (self._may_pause and self._window))
                window = self._window
                self._window = []
                self._characters = 0
                self._changed.notify_all()
            if not window:
                break
            yield number, window
            number += len(window)
        if self._error:
            raise self._error

    def with_progress(self, label: str) -> Iterator[tuple[int, list[Item]]]:
        """The same, with a count of lines on a terminal, unless it would cut across what is typed or printed there."""
        is_hidden = not sys.stderr.isatty() or (self._may_pause and os.isatty(0)) or os.isatty(1)
        with progress_bar(desc=label, unit=" lines", delay=2, leave=False, disable=is_hidden) as bar:
            for number, window in self:
                yield number, window
                bar.update(len(window))

    @property
    def _is_full(self) -> bool:
        return len(self._window) >= _WINDOW_LINES or self._characters >= _WINDOW_CHARACTERS

    def _read(self, items: Iterable[Item], characters: Callable[[Item], int]) -> None:
        try:
            for item in items:
                with self._changed:
                    self._changed.wait_for(lambda: not self._is_full)
                    self._window.append(item)
                    self._characters += characters(item)
                    if self._may_pause or self._is_full:
                        self._changed.notify_all()
        except BaseException as error:
            self._error = error
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()


class Output:
    """Standard output, or whatever is at a path, written in place. Making one checks it, and changes nothing."""

    def __init__(self, name: str | None, inputs: Iterable[str], model: str) -> None:
        name = STANDARD if name is None else name
        if not name or name.endswith(("/", os.sep)) or os.path.isdir(name):  # noqa: PTH112
            raise UsageError(f"--output_file must name a file, not {'a folder' if name else 'nothing'}.")
        self._stdout = results_stream()
        status = _status(name, self._stdout)
        # /dev/stdout is written as it stands, so that `>>` still appends.
        self._path = None if name == STANDARD or _is_same(status, _status(STANDARD, self._stdout)) else Path(name)
        self._label = "standard output" if name == STANDARD else name
        is_kept = status is not None and (stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode))
        if is_kept and any(_is_same(status, _status(source, sys.stdin)) for source in inputs):
            raise UsageError(f"The output ({self._label}) is the input itself. Choose another --output_file.")
        if name != STANDARD and is_model_file(Path(name), model):
            raise UsageError(f"--output_file {name} is a file of the model or its run. Choose another.")

    def write(self, windows: Iterable[Iterable[str]]) -> None:
        """Write each window's lines as they come. A file keeps its old content until there is something new."""
        with self._opened() as raw, ExitStack() as stack:
            file = None
            for lines in chain(windows, [[]]):
                text = "".join(f"{line}\n" for line in lines).encode()
                with self._explained():
                    if file is None:
                        if self._path is not None and self._path.is_file():
                            raw.truncate(0)
                        file = stack.enter_context(compressing(raw, self._path or Path()))
                    file.write(text)
                    raw.flush()
            with self._explained():
                stack.close()

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        if self._path is None:
            yield self._stdout.buffer
            return
        with self._explained():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            file = open(self._path, "wb", opener=lambda path, flags: os.open(path, flags & ~os.O_TRUNC, 0o666))  # noqa: SIM115
        try:
            yield file
        finally:
            with self._explained():
                file.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise OSError(f"Cannot write to {self._label}: {error.strerror}.") from error


def _status(name: str, standard: IO[str] | None) -> os.stat_result | None:
    with suppress(OSError, ValueError, AttributeError):
        return os.fstat(standard.fileno()) if name == STANDARD else Path(name).stat()  # type: ignore[union-attr]
    return None


def _is_same(one: os.stat_result | None, other: os.stat_result | None) -> bool:
    return one is not None and other is not None and os.path.samestat(one, other)
