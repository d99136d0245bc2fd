"""ASGI and WSGI middleware that enforces rules or asks the inline check, and otherwise serves the request."""

import asyncio
import logging
import re
import time
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any, NamedTuple
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from tailsift.api.rules import Rules
from tailsift.edge.challenge.gate import TEXT, Answer, Gate
from tailsift.edge.challenge.page import PASS_PATH
from tailsift.edge.challenge.passes import extra_bits_of
from tailsift.edge.challenge.secret import kept_secret
from tailsift.errors import TailsiftError
from tailsift.records import Action
from tailsift.settings import Settings, load_settings
from tailsift.settings.worker import address_of

log = logging.getLogger("tailsift")
_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]
_Request = Mapping[str, str]

# The request headers that are read, and then those in which the check is told a request, by field.
_READ = {
    "site": "host",
    "user_agent": "user-agent",
    "referer": "referer",
    "hops": "x-forwarded-for",
    **{name: name for name in ("accept", "cookie", "sec-fetch-mode", "x-requested-with")},
}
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
_RELAYED = ("Content-Type", "Cache-Control", "Retry-After", "Set-Cookie", "Allow")
_PAUSE_SECONDS = 1  # after a failure, so that a check that hangs does not delay every request


class _Ruling(NamedTuple):
    action: Action
    answer: Answer | None = None  # to send in place of the app's


_ALLOW = _Ruling("allow")
_BLOCK = _Ruling("block", Answer(403, {"Content-Type": TEXT, "Cache-Control": "no-store"}, b"Forbidden"))
_UNAVAILABLE = Answer(503, {"Content-Type": TEXT}, b"Go back, and reload the page.")


class InlineCheck:
    """A client of the inline check at `address`, which is PORT or HOST:PORT."""

    def __init__(self, address: str | int, *, timeout_seconds: float = 0.1) -> None:
        try:
            self._address = address_of("the inline check's address", address or "none") or ("", 0)
        except ValueError as error:
            raise TailsiftError(str(error)) from None
        self._timeout, self._paused_until = timeout_seconds, 0.0
        self._idle = deque[HTTPConnection]()
        weakref.finalize(self, _close_all, self._idle)
        self._threads = ThreadPoolExecutor(64, "tailsift-check")

    def action(self, request: _Request) -> Action:
        """The check's answer, or `allow` if there is none in time."""
        return self.rule_on(request).action

    def rule_on(self, request: _Request) -> _Ruling:
        if time.monotonic() < self._paused_until:
            return _ALLOW
        headers = _as_told(request)
        try:
            # There may be no idle connection, or the check may have closed it.
            with suppress(IndexError, ConnectionError):
                return self._ask(self._idle.pop(), headers)
            return self._ask(HTTPConnection(*self._address, timeout=self._timeout), headers)
        except (OSError, HTTPException) as error:
            if not self._paused_until:
                log.warning("The inline check does not answer, so requests are served unchecked: %r", error)
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
            return _ALLOW

    async def action_async(self, request: _Request) -> Action:
        return (await self.rule_on_async(request)).action

    async def rule_on_async(self, request: _Request) -> _Ruling:
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * self._timeout):  # it may first have to wait for a thread
                return await asyncio.get_running_loop().run_in_executor(self._threads, self.rule_on, request)
        return _ALLOW

    def _ask(self, connection: HTTPConnection, headers: Mapping[bytes, bytes]) -> _Ruling:
        try:
            connection.request("GET", "/forward-auth", headers={k.decode(): v for k, v in headers.items()})
            body = (answer := connection.getresponse()).read()
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        self._paused_until = 0
        # The header is required too, so that a 403 from some other server on that port blocks nobody.
        if answer.status == 204 or not (result := answer.getheader("x-tailsift-result")):
            return _ALLOW
        if result == "block":
            return _BLOCK
        relayed = {name: value for name in _RELAYED if (value := answer.getheader(name))}
        if answer.status == 303:  # the proof was right
            return _Ruling("allow", Answer(204, relayed))
        return _Ruling(
            "challenge" if result == "challenge" else "allow", Answer(answer.status, relayed, body)
        )


class _LocalRules:
    """With rules there is no call to tailsift, so the app's own process gives the passes."""

    def __init__(self, rules: Rules, settings: Settings) -> None:
        self._rules, self._gate = rules, Gate(kept_secret(settings.edge), settings)

    def rule_on(self, request: _Request) -> _Ruling:
        if _is_proof(request):
            query = request["url"].partition("?")[2].encode()
            return _Ruling("allow", self._gate.redeem(request["method"].encode(), query, _as_told(request)))
        if not (rule := self._rules.match(request)):
            return _ALLOW
        if rule.action == "block":
            return _BLOCK
        answer = self._gate.challenge(_as_told(request), extra_bits_of(rule))
        return _Ruling("challenge", answer) if answer else _ALLOW

    async def rule_on_async(self, request: _Request) -> _Ruling:
        return self.rule_on(request)


class _Middleware:
    def __init__(
        self,
        app: Any,
        source: Rules | InlineCheck,
        *,
        enforce: bool = True,
        direct: bool = False,
        settings: Settings | None = None,
    ) -> None:
        """Without `enforce`, it only tells the app the action. `direct` says that no proxy is in front.

        With `Rules`, the challenge follows `settings`, which by default come from the environment.
        """
        if not isinstance(source, Rules | InlineCheck):
            raise TailsiftError(f"the middleware needs a Rules or an InlineCheck, not {source!r}")
        self.app, self._enforce, self._direct = app, enforce, direct
        self._source = (
            _LocalRules(source, settings or load_settings()) if isinstance(source, Rules) else source
        )

    def _request(self, header: Callable[[str], bytes], url: bytes, protocol: str, **known: str) -> _Request:
        request = {field: header(name).decode(errors="replace") for field, name in _READ.items()} | known
        request["url"] = _SCHEME_AND_HOST.sub(b"", url).decode(errors="replace") or "/"
        # A proxy speaks one protocol for all its clients, so a rule on that one would stop them all.
        return request | {"protocol": protocol} if self._direct else request

    def _answer(self, ruling: _Ruling, request: _Request, scope: _Message) -> Answer | None:
        """What to send in place of the app's answer, if anything."""
        scope["tailsift.action"] = ruling.action
        # The app never gets a proof, since a 204 of its own would be read from the log as a pass.
        if _is_proof(request):
            answer = ruling.answer or _UNAVAILABLE
        elif ruling.answer and self._enforce:
            answer = ruling.answer
        else:
            return None
        length = {"Content-Length": str(len(answer.body))} if answer.status != 204 else {}
        return Answer(
            answer.status, answer.headers | length, b"" if request["method"] == "HEAD" else answer.body
        )


class ASGIMiddleware(_Middleware):
    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        def header(name: str) -> bytes:
            wanted = name.encode()
            return b", ".join([value for key, value in scope["headers"] if key == wanted])

        answer = None
        if scope["type"] in ("http", "websocket"):
            path = scope.get("raw_path") or quote(scope["path"], _PLAIN_IN_PATHS).encode()
            url, version = _joined(path, scope.get("query_string", b"")), scope.get("http_version", "1.1")
            known = {"ip": (scope.get("client") or [""])[0], "method": scope.get("method", "GET")}
            request = self._request(header, url, f"HTTP/{float(version)}", **known)
            answer = self._answer(await self._source.rule_on_async(request), request, scope)
        if answer is None:
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            headers = [(name.lower().encode(), text.encode()) for name, text in answer.headers.items()]
            await send({"type": "http.response.start", "status": answer.status, "headers": headers})
            await send({"type": "http.response.body", "body": answer.body})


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
        if answer := self._answer(self._source.rule_on(request), request, environ):
            start_response(
                f"{answer.status} {HTTPStatus(answer.status).phrase}", list(answer.headers.items())
            )
            return [answer.body]
        return self.app(environ, start_response)


def _close_all(connections: Iterable[HTTPConnection]) -> None:
    for connection in list(connections):
        connection.close()


def _as_told(request: _Request) -> dict[bytes, bytes]:
    """The headers in which the check and the challenge take a request."""
    told = {name: request.get(field, "").encode()[:_LONGEST_VALUE] for field, name in _TOLD.items()}
    # The end of the list of addresses counts, and the start of most else. A pass may be the last cookie.
    hops = ", ".join(filter(None, (request.get("hops"), request["ip"])))
    told |= {_TOLD["hops"]: hops.encode()[-_LONGEST_VALUE:], "cookie": request.get("cookie", "").encode()}
    return {name.encode(): value.translate(_CONTROLS) for name, value in told.items()}


def _is_proof(request: _Request) -> bool:
    return request["url"].partition("?")[0] == PASS_PATH


def _joined(path: bytes, query: bytes) -> bytes:
    return path + b"?" + query if query else path
