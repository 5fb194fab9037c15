"""The queue of requests, which decodes those that arrive together as one batch."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from ...decoding.text import line_warnings
from .limits import MOST_TEXT_CHARACTERS, MOST_WAITING_REQUESTS, Refusal
from .protocol import Answer

logger = logging.getLogger(__name__)

# From texts, and how many alternatives each is to have, to their answers.
Translate = Callable[[list[str], int], list[Answer]]

_BATCH_TEXTS = 256
_BATCH_CHARACTERS = MOST_TEXT_CHARACTERS
# The longest pause for clients to come back: this share of the last batch's time, up to a ceiling.
_PAUSE_SHARE = 0.1
_LONGEST_PAUSE_SECONDS = 0.05
_THREAD_NAME = "hf_clr-decoding"


@dataclass(eq=False)
class _Job:
    """A request in the queue. `answers` are those of its first texts."""

    model: Translate
    alternatives: int
    texts: list[str]
    result: asyncio.Future[list[Answer]]
    answers: list[Answer] = field(default_factory=list)


_Batch = dict[_Job, list[str]]


class RequestQueue:
    """Requests wait here while threads decode. All else happens in the event loop, so nothing needs a lock.

    Args:
        lanes: How many batches are decoded at once. The clients then fall into so many groups, and while one group
            is answered and asks again, the processor decodes for another.
    """

    def __init__(self, lanes: int = 1) -> None:
        self._lanes = lanes
        self._jobs: list[_Job] = []
        self._in_batches: set[_Job] = set()
        self._arrival = asyncio.Event()
        self._threads = ThreadPoolExecutor(lanes, _THREAD_NAME)

    def submit(self, model: Translate, texts: list[str], alternatives: int) -> asyncio.Future[list[Answer]]:
        """Queue a request, or refuse it at once. Cancelling the result drops the texts that are not yet begun."""
        self._drop_finished()
        if len(self._jobs) >= MOST_WAITING_REQUESTS:
            message = f"The server is busy with {MOST_WAITING_REQUESTS} requests. Try again soon."
            raise Refusal(message, HTTPStatus.TOO_MANY_REQUESTS)
        result = asyncio.Future[list[Answer]]()
        if texts:
            self._jobs.append(_Job(model, alternatives, texts, result))
            self._arrival.set()
        else:
            result.set_result([])
        return result

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Decode whatever is submitted, until the block ends."""
        workers = [asyncio.create_task(self._work()) for _ in range(self._lanes)]
        line_warnings.logger.addFilter(_is_from_another_thread)
        try:
            yield
        finally:
            for worker in workers:
                worker.cancel()
            self._threads.shutdown()
            line_warnings.logger.removeFilter(_is_from_another_thread)

    async def _work(self) -> None:
        while True:
            await self._wait_until(lambda: len(self._waiting) > 0)
            batch = self._next_batch()
            start = time.monotonic()
            self._in_batches.update(batch)
            self._arrival.set()  # An idle lane may take what this one left.
            await self._decode(batch)
            self._in_batches.difference_update(batch)
            pause = min(_PAUSE_SHARE * (time.monotonic() - start), _LONGEST_PAUSE_SECONDS)

            # A client that was just answered often asks again at once. Without a pause it would miss the next batch,
            # and the clients would stay split into small groups. A lone client is all that is expected, so never waits.
            others = [job for job in self._jobs if job not in batch]
            self._jobs = [*others, *batch]
            await self._pause_for(len(self._jobs), pause)

    async def _pause_for(self, count: int, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._wait_until(lambda: len(self._jobs) >= count)

    async def _wait_until(self, is_ready: Callable[[], bool]) -> None:
        self._drop_finished()
        while not is_ready():
            self._arrival.clear()
            await self._arrival.wait()
            self._drop_finished()

    @property
    def _waiting(self) -> list[_Job]:
        return [job for job in self._jobs if job not in self._in_batches]

    def _drop_finished(self) -> None:
        self._jobs = [job for job in self._jobs if not job.result.done()]

    def _next_batch(self) -> _Batch:
        """Take a text in turn from each request that is like the oldest, so that a long list holds up no other."""
        waiting = self._waiting
        oldest = waiting[0]
        turns = [job for job in waiting if (job.model, job.alternatives) == (oldest.model, oldest.alternatives)]
        del turns[math.ceil(len(self._jobs) / self._lanes) :]  # The rest are another lane's share.
        batch: _Batch = {}
        characters = 0
        for _ in range(_BATCH_TEXTS):
            if not turns or characters >= _BATCH_CHARACTERS:
                break
            job = turns.pop(0)
            taken = batch.setdefault(job, [])
            taken.append(job.texts[len(job.answers) + len(taken)])
            characters += len(taken[-1])
            if len(job.answers) + len(taken) < len(job.texts):
                turns.append(job)
        return batch

    async def _decode(self, batch: _Batch) -> None:
        first = next(iter(batch))
        texts = [text for taken in batch.values() for text in taken]
        loop = asyncio.get_running_loop()
        try:
            answers = await loop.run_in_executor(self._threads, first.model, texts, first.alternatives)
        except Exception as error:
            if len(batch) == 1:
                _fail(first, error)
                return
            for job, taken in batch.items():  # Only the request that is at fault may fail.
                await self._decode({job: taken})
            return
        for job, taken in batch.items():
            job.answers += answers[: len(taken)]
            answers = answers[len(taken) :]
            if len(job.answers) == len(job.texts) and not job.result.done():
                job.result.set_result(job.answers)


def _fail(job: _Job, error: Exception) -> None:
    """Log only the kind of an error, since its message may quote the text."""
    kind = type(error).__name__
    logger.error("A request failed with %s. To see why, give its text to `hf-clr translate`.", kind)
    if not job.result.done():
        job.result.set_exception(Refusal(f"Cannot translate the text: {kind}.", HTTPStatus.INTERNAL_SERVER_ERROR))


def _is_from_another_thread(record: logging.LogRecord) -> bool:
    """A line's warnings quote its text, so those of a request go only to its client."""
    return not threading.current_thread().name.startswith(_THREAD_NAME)
