"""The console's HTTP routes: its page and its API. docs/console.md describes the API."""

import asyncio
import hmac
import logging
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import msgspec
from aiohttp import web

from tailsift.errors import TailsiftError
from tailsift.search.query import QueryError
from tailsift.search.traffic.questions import KINDS, Fault, read_question
from tailsift.settings.console import is_loopback
from tailsift.web.live_console import Console
from tailsift.web.page import render_page

# Under the worker's logger, so that one handler serves both.
log = logging.getLogger("tailsift.worker.console")

_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def console_routes(console: Console, token: str) -> list[web.RouteDef]:
    # An answer can take seconds, so it is worked out off the event loop.
    page, thread = render_page(None), ThreadPoolExecutor(1, "console")

    async def handle(request: web.Request) -> web.Response:
        kind, header = request.path.removeprefix("/api/"), request.headers.get
        if not (token or _names_loopback(header("Host", ""))):
            return _json(403, Fault("without console.token, the console answers only as localhost"))
        if request.path == "/":
            return web.Response(body=page, headers=_HEADERS, content_type="text/html", charset="utf-8")
        if kind != "overview" and kind not in KINDS:
            return _json(404, Fault(f"there are /, /api/overview and /api/{', /api/'.join(KINDS)}"))
        if header("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            return _json(403, Fault("the API does not answer other sites' pages"))
        given = header("Authorization", "").encode(errors="surrogateescape")
        if token and not hmac.compare_digest(given, f"Bearer {token}".encode()):
            return _json(401, Fault("the console needs its token, which is the setting console.token"))
        parameters = dict(request.query.items())
        return await asyncio.wrap_future(thread.submit(_answer, console, kind, parameters))

    return [web.get("/{path:.*}", handle)]


def _answer(console: Console, kind: str, given: dict[str, str]) -> web.Response:
    try:
        return _json(
            200, console.overview() if kind == "overview" else console.ask(read_question(kind, given))
        )
    except QueryError as error:
        return _json(400, Fault(error.cause, error.position))
    except TailsiftError as error:
        return _json(400, Fault(str(error)))
    except Exception:
        log.exception("the console failed to answer /api/%s", kind)
        return _json(500, Fault("the worker failed to answer; its log says why"))


def _names_loopback(host: str) -> bool:
    """Guards against DNS rebinding: any site can point its own name at 127.0.0.1, and read the answers."""
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


def _json(status: int, body: object) -> web.Response:
    headers = _HEADERS | ({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    return web.json_response(body=msgspec.json.encode(body), status=status, headers=headers)
