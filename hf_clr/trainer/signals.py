"""Stop at the end of an update when a signal asks for it."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A launcher passes on the Ctrl-C that its workers may already have had.
_ECHO_SECONDS = 1.0


class TrainingInterrupted(SystemExit):
    """A signal stopped training at the end of an update. The exit status is 128 plus the signal's number."""


class StopRequest:
    """Notes SIGTERM and SIGINT in place of dying of them. A second Ctrl-C stops at once."""

    number = 0
    _since = 0.0

    def __call__(self, number: int, frame: object) -> None:
        if not self.number:
            self.number = number
            self._since = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > _ECHO_SECONDS:
            raise KeyboardInterrupt

    @contextmanager
    def listening(self) -> Iterator[None]:
        numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        self.number = 0
        previous = {number: signal.signal(number, self) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self.number:  # It came after the last update, and is now the caller's to handle.
            signal.raise_signal(self.number)
