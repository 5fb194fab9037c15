"""The web application: its routes, its page and the shape of its errors."""

import asyncio
from collections.abc import Mapping
from http import HTTPStatus
from importlib.resources import files

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException

from ...data.direction import Direction
from .access import Guard
from .batching import RequestQueue, Translate
from .bodies import read_fields
from .languages import choose_direction, list_languages
from .limits import Refusal
from .protocol import PROBE_ANSWER, WEBLATE_PROBE, Answer, Query

# Each address of the page, with its file and its type.
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def make_server(models: Mapping[Direction, Translate], guard: Guard, lanes: int = 1) -> uvicorn.Server:
    """Return a server that leaves logging as it is. It has no access log, since an address may hold text or a key."""
    app = _make_app(models, guard, RequestQueue(lanes))
    config = uvicorn.Config(app, log_config=None, access_log=False, ws="none", lifespan="on")
    return uvicorn.Server(config)


def _make_app(models: Mapping[Direction, Translate], guard: Guard, queue: RequestQueue) -> FastAPI:
    directions = [*models]
    languages = list_languages(directions)
    page = {path: (files(__package__) / "page" / name).read_bytes() for path, (name, _) in _PAGE.items()}

    async def get_page(request: Request) -> Response:
        guard.check_host(request.headers)  # A link on another site may lead here.
        path = request.scope["path"]
        return Response(page[path], headers=_HEADERS, media_type=_PAGE[path][1])

    async def get_languages(request: Request) -> Response:
        guard.check_sender(request.headers)  # Weblate sends no key for this.
        return JSONResponse(languages, headers=_HEADERS)

    async def translate(request: Request) -> Response:
        guard.check_sender(request.headers)
        fields = await read_fields(request)
        guard.check_key(fields.get("api_key"))
        query = Query.read(fields)
        if query == WEBLATE_PROBE and Direction(query.source, query.target) not in models:
            return JSONResponse(query.reply([PROBE_ANSWER], query.source), headers=_HEADERS)
        direction = choose_direction(query.source, query.target, directions)
        result = queue.submit(models[direction], query.sources, query.alternatives)
        answers = await _unless_client_leaves(request, result)
        return JSONResponse(query.reply(answers, direction.source), headers=_HEADERS)

    app = FastAPI(
        lifespan=lambda _: queue.running(),
        openapi_url=None,  # Its pages of documentation would load scripts from another site.
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # A trace holds the request's address.
    )
    app.add_exception_handler(Refusal, _error)
    app.add_exception_handler(HTTPException, _error)
    for path in _PAGE:
        app.add_route(path, get_page)
    for ending in ("", "/"):  # Some clients end each address with a slash.
        app.add_route(f"/translate{ending}", translate, ["POST"])
        app.add_route(f"/languages{ending}", get_languages, ["GET", "POST"])
    return app


async def _unless_client_leaves(request: Request, result: asyncio.Future[list[Answer]]) -> list[Answer]:
    """Wait for the answers. A client that gives up and tries again would otherwise fill the queue with dead work."""
    leaving = asyncio.ensure_future(request.receive())  # After the body, the only message is that of a disconnection.
    try:
        await asyncio.wait((result, leaving), return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            raise Refusal("The client has left.", HTTPStatus.REQUEST_TIMEOUT)
        return result.result()
    finally:
        leaving.cancel()
        result.cancel()


async def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, {**_HEADERS, **(error.headers or {})})
    assert isinstance(error, Refusal)
    return JSONResponse({"error": str(error)}, error.status, _HEADERS)
