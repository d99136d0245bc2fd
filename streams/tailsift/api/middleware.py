"""ASGI and WSGI middleware that enforces rules or asks the inline check, and otherwise serves the request."""

import asyncio
import logging
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from tailsift.api.rules import Rules
from tailsift.edge.challenge import challenge_page, has_passed
from tailsift.errors import TailsiftError
from tailsift.records import Action
from tailsift.settings.worker import address_of

log = logging.getLogger("tailsift")
_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]
_Request = Mapping[str, str]

# The request headers that are read, and then those in which the check is told a request, by field.
_READ = {"site": "host", "user_agent": "user-agent", "referer": "referer", "hops": "x-forwarded-for"}
_TOLD = {
    **_READ,
    "site": "x-forwarded-host",
    "url": "x-forwarded-uri",
    "method": "x-forwarded-method",
    "protocol": "x-tailsift-protocol",
}
_LONGEST_VALUE = 8000
_CONTROLS = bytes.maketrans(bytes([*range(32), 127]), b" " * 33)  # the check would refuse a header with one
_SCHEME_AND_HOST = re.compile(rb"\A[A-Za-z]+://[^/?]*")
_PLAIN_IN_PATHS = "/:@!$&'()*+,;="
_REFUSALS: dict[tuple[int, str | None], Action] = {(401, "challenge"): "challenge", (403, "block"): "block"}
_STATUSES = {"challenge": "429 Too Many Requests", "block": "403 Forbidden"}
_PAUSE_SECONDS = 1  # after a failure, so that a check that hangs does not delay every request


class InlineCheck:
    """A client of the inline check at `address`, which is PORT or HOST:PORT."""

    def __init__(self, address: str | int, *, timeout_seconds: float = 0.1) -> None:
        try:
            self._address = address_of("the inline check's address", address or "none") or ("", 0)
        except ValueError as error:
            raise TailsiftError(str(error)) from None
        self._timeout, self._paused_until = timeout_seconds, 0.0
        self._idle = deque[HTTPConnection]()
        self._threads = ThreadPoolExecutor(64, "tailsift-check")

    def action(self, request: _Request) -> Action:
        """The check's answer, or `allow` if there is none in time."""
        if time.monotonic() < self._paused_until:
            return "allow"
        # The end of the list of addresses counts, and the start of anything else.
        hops = ", ".join(filter(None, (request.get("hops"), request["ip"]))).encode()[-_LONGEST_VALUE:]
        told = {name: request.get(field, "").encode()[:_LONGEST_VALUE] for field, name in _TOLD.items()}
        headers = {name: value.translate(_CONTROLS) for name, value in (told | {_TOLD["hops"]: hops}).items()}
        try:
            # There may be no idle connection, or the check may have closed it.
            with suppress(IndexError, ConnectionError):
                return self._ask(self._idle.pop(), headers)
            return self._ask(HTTPConnection(*self._address, timeout=self._timeout), headers)
        except (OSError, HTTPException) as error:
            if not self._paused_until:
                log.warning("The inline check does not answer, so requests are served unchecked: %r", error)
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
            return "allow"

    async def action_async(self, request: _Request) -> Action:
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * self._timeout):  # it may first have to wait for a thread
                return await asyncio.get_running_loop().run_in_executor(self._threads, self.action, request)
        return "allow"

    def _ask(self, connection: HTTPConnection, headers: Mapping[str, bytes]) -> Action:
        try:
            connection.request("GET", "/auth-request", headers=headers)
            (answer := connection.getresponse()).read()
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        self._paused_until = 0
        # The header is required too, so that a 403 from some other server on that port blocks nobody.
        return _REFUSALS.get((answer.status, answer.getheader("x-tailsift-result")), "allow")


class _Middleware:
    def __init__(
        self, app: Any, source: Rules | InlineCheck, *, enforce: bool = True, direct: bool = False
    ) -> None:
        """Without `enforce`, it only tells the app the action. `direct` says that no proxy is in front."""
        if not isinstance(source, Rules | InlineCheck):
            raise TailsiftError(f"the middleware needs a Rules or an InlineCheck, not {source!r}")
        self.app, self._source, self._enforce, self._direct = app, source, enforce, direct

    def _request(self, header: Callable[[str], bytes], url: bytes, protocol: str, **known: str) -> _Request:
        request = {field: header(name).decode(errors="replace") for field, name in _READ.items()} | known
        request["url"] = _SCHEME_AND_HOST.sub(b"", url).decode(errors="replace") or "/"
        # A proxy speaks one protocol for all its clients, so a rule on that one would stop them all.
        return request | {"protocol": protocol} if self._direct else request

    def _refusal(
        self, action: Action, request: _Request, cookies: bytes, scope: _Message
    ) -> tuple[str, list[tuple[str, str]], bytes] | None:
        """The status, headers and body to send in place of the app's, if any."""
        if action == "challenge" and has_passed(cookies, request["ip"].encode()):
            action = "allow"
        scope["tailsift.action"] = action
        if action == "allow" or not self._enforce:
            return None
        body = challenge_page(request["ip"].encode()) if action == "challenge" else b"Forbidden"
        headers = {"content-type": "text/html", "content-length": str(len(body)), "cache-control": "no-store"}
        return _STATUSES[action], list(headers.items()), b"" if request["method"] == "HEAD" else body


class ASGIMiddleware(_Middleware):
    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        def header(name: str) -> bytes:
            wanted = name.encode()
            return b", ".join([value for key, value in scope["headers"] if key == wanted])

        refusal, source = None, self._source
        if scope["type"] in ("http", "websocket"):
            path = scope.get("raw_path") or quote(scope["path"], _PLAIN_IN_PATHS).encode()
            url, version = _joined(path, scope.get("query_string", b"")), scope.get("http_version", "1.1")
            known = {"ip": (scope.get("client") or [""])[0], "method": scope.get("method", "GET")}
            request = self._request(header, url, f"HTTP/{float(version)}", **known)
            action = (
                source.action(request) if isinstance(source, Rules) else await source.action_async(request)
            )
            refusal = self._refusal(action, request, header("cookie"), scope)
        if refusal is None:
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            status, headers = int(refusal[0][:3]), [(key.encode(), text.encode()) for key, text in refusal[1]]
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": refusal[2]})


class WSGIMiddleware(_Middleware):
    app: WSGIApplication

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def value(key: str) -> bytes:
            return str(environ.get(key, "")).encode("latin-1", "replace")

        def header(name: str) -> bytes:
            return value("HTTP_" + name.upper().replace("-", "_"))

        # Rules hold paths as they were sent. WSGI itself gives only a decoded one, but most servers add this.
        if not (url := value("RAW_URI") or value("REQUEST_URI")):
            path = quote(value("SCRIPT_NAME") + value("PATH_INFO"), _PLAIN_IN_PATHS)
            url = _joined(path.encode(), value("QUERY_STRING"))
        known = {"ip": environ.get("REMOTE_ADDR") or "", "method": environ["REQUEST_METHOD"]}
        request = self._request(header, url, environ.get("SERVER_PROTOCOL", ""), **known)
        if refusal := self._refusal(self._source.action(request), request, header("cookie"), environ):
            start_response(*refusal[:2])
            return [refusal[2]]
        return self.app(environ, start_response)


def _joined(path: bytes, query: bytes) -> bytes:
    return path + b"?" + query if query else path
