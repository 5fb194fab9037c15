"""Read a request's fields from JSON or a form, within the limits on its body."""

import asyncio
import json
from http import HTTPStatus
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from .limits import MOST_BODY_BYTES, MOST_BODY_SECONDS, MOST_TEXTS, Refusal

_JSON = "application/json"
_FORM = "application/x-www-form-urlencoded"
_MULTIPART = "multipart/form-data"
_MOST_FIELDS = 2 * MOST_TEXTS


async def read_fields(request: Request) -> dict[str, object]:
    """Return the body's fields, and those in the address, where some clients put the key."""
    body = await _read_body(request)
    kind = request.headers.get("content-type", _FORM).partition(";")[0].strip().lower()
    try:
        in_address = _from_form(request.scope["query_string"])
        if kind == _JSON:
            return in_address | _from_json(body)
        if kind == _FORM:
            return in_address | _from_form(body)
        if kind == _MULTIPART:
            return in_address | await _from_multipart(request, body)
    except (ValueError, RecursionError, HTTPException):
        raise Refusal(f"Invalid request: it cannot be read as {kind} in UTF-8.") from None
    raise Refusal(f"Send {_JSON} or a form.", HTTPStatus.UNSUPPORTED_MEDIA_TYPE)


async def _read_body(request: Request) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(MOST_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _check_size(len(body))  # A body that comes in chunks states no length.
    except (TimeoutError, ClientDisconnect):
        raise Refusal(f"The body did not arrive in {MOST_BODY_SECONDS} seconds.", HTTPStatus.REQUEST_TIMEOUT) from None
    return bytes(body)


def _check_size(size: int) -> None:
    if size > MOST_BODY_BYTES:
        raise Refusal(f"A request's body may have {MOST_BODY_BYTES:,} bytes.", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


def _from_json(body: bytes) -> dict[str, object]:
    fields = json.loads(body)
    if not isinstance(fields, dict):
        raise Refusal("Invalid request: the JSON must be an object.")
    return fields


def _from_form(body: bytes) -> dict[str, object]:
    return _gathered(parse_qsl(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS))


async def _from_multipart(request: Request, body: bytes) -> dict[str, object]:
    async def replay() -> Message:
        return {"type": "http.request", "body": body}

    form = await Request(request.scope, replay).form(max_files=0, max_fields=_MOST_FIELDS)
    return _gathered([(name, str(value)) for name, value in form.multi_items()])


def _gathered(pairs: list[tuple[str, str]]) -> dict[str, object]:
    """Return a form's fields. It gives a list of texts by repeating `q`."""
    fields: dict[str, object] = dict(pairs)
    texts = [value for name, value in pairs if name == "q"]
    if len(texts) > 1:
        fields["q"] = texts
    return fields
