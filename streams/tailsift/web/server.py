"""The console's HTTP routes: its page and its API. docs/console.md describes the API."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec
from aiohttp import web

from tailsift.errors import TailsiftError
from tailsift.search.query import QueryError
from tailsift.search.traffic.questions import KINDS, Fault, read_question
from tailsift.web.live_console import Console, Operation, log
from tailsift.web.page import render_page
from tailsift.web.tokens import has_token

_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_NEEDS_TOKEN = (
    "the console needs its token. Run this as the user that started it, or set console.token to the token in"
    " the link that it logged"
)


def console_routes(console: Console, token: str, operations: Mapping[str, Operation]) -> list[web.RouteDef]:
    # An answer can take seconds, so it is worked out off the event loop.
    page, thread = render_page(None), ThreadPoolExecutor(1, "console")
    operations = {"GET /api/pulse": lambda *_: console.pulse(), **operations}

    async def handle(request: web.Request) -> web.Response:
        kind, header = request.path.removeprefix("/api/"), request.headers.get
        operation = operations.get(f"{request.method} {request.path}")
        if request.method == "POST" and not operation:
            return _json(405, Fault("this path takes no POST"))
        if request.path == "/":
            return web.Response(body=page, headers=_HEADERS, content_type="text/html", charset="utf-8")
        if kind != "overview" and kind not in KINDS and not operation:
            return _json(404, Fault(f"there are /, /api/overview and /api/{', /api/'.join(KINDS)}"))
        if header("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            return _json(403, Fault("the API does not answer other sites' pages"))
        if not has_token(request.headers, token):
            return _json(401, Fault(_NEEDS_TOKEN))
        if operation:  # It has another thread, so that a pause does not wait for a search.
            work = partial(operation, await request.read(), request.remote or "")
            return await asyncio.to_thread(_answer, kind, work)
        work = partial(_ask, console, kind, dict(request.query.items()))
        return await asyncio.wrap_future(thread.submit(_answer, kind, work))

    return [web.get("/{path:.*}", handle), web.post("/{path:.*}", handle)]


def _ask(console: Console, kind: str, given: dict[str, str]) -> object:
    return console.overview() if kind == "overview" else console.ask(read_question(kind, given))


def _answer(kind: str, work: Callable[[], object]) -> web.Response:
    try:
        return _json(200, work())
    except QueryError as error:
        return _json(400, Fault(error.cause, error.position))
    except TailsiftError as error:
        return _json(400, Fault(str(error)))
    except Exception:
        log.exception("the console failed to answer /api/%s", kind)
        return _json(500, Fault("the worker failed to answer; its log says why"))


def _json(status: int, body: object) -> web.Response:
    headers = _HEADERS | ({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    return web.json_response(body=msgspec.json.encode(body), status=status, headers=headers)
