"""The limits on a request, and the error for one that is refused. docs/guides/serving.md states each limit."""

from http import HTTPStatus

MOST_BODY_BYTES = 2**20
MOST_BODY_SECONDS = 30
MOST_TEXTS = 2_000
# A text is decoded whole, so this bounds how long other requests wait for it.
MOST_TEXT_CHARACTERS = 20_000
MOST_ALTERNATIVES = 10
MOST_WAITING_REQUESTS = 256


class Refusal(Exception):
    """A request that gets no translation. The message goes to the client, and never to a log."""

    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = status
