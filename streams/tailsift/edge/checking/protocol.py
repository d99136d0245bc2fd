"""The HTTP server protocol of the inline check, on httptools.

Every other port is served by aiohttp, which takes too much CPU for each request here: `bench/http_servers.py`
compares the two.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple, cast

import httptools

_MAX_PIPELINED = 64  # requests that may wait on one connection
_LONGEST_HEAD = 2**21  # twice what Caddy and Traefik accept; joining the pieces of a longer one is slow
_LONGEST_REPEATED = 2**13  # bytes kept of a header that comes many times, so that joining them stays cheap


class Request(NamedTuple):
    path: bytes
    headers: dict[bytes, bytes]  # by name in lower case; repeats are joined by commas
    body: bytes
    keeps_alive: bool
    method: bytes
    query: bytes


Reply = Callable[[bytes], None]
Route = Callable[[Request, Reply], None]  # it replies once, now or later


def response(status: int, headers: Mapping[str, str] | None = None, body: bytes = b"") -> bytes:
    lines = {**(headers or {}), **({} if status == 204 else {"Content-Length": len(body)})}
    head = "".join(f"{name}: {value}\r\n" for name, value in lines.items())
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{head}\r\n".encode() + body


class CheckProtocol(asyncio.Protocol):
    """Serves one connection, and calls `answered` after each answer. The parser calls the `on_` methods."""

    def __init__(self, routes: Mapping[bytes, Route], answered: Callable[[], None]) -> None:
        self._routes, self._answered, self._parser = routes, answered, httptools.HttpRequestParser(self)
        self._waiting = deque[Request]()  # the first is being answered
        self._url, self._body = b"", bytearray()
        self._headers: dict[bytes, bytes] = {}
        self._unfinished_bytes = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def pause_writing(self) -> None:
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        self._unfinished_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            # Traefik may pass on a WebSocket's headers. The request is judged, and nothing can follow it.
            self._transport.pause_reading()
        except httptools.HttpParserError:
            self._refuse(400)
        if len(self._waiting) > _MAX_PIPELINED:
            self._refuse(413)
        elif self._unfinished_bytes - len(self._body) > _LONGEST_HEAD:
            self._refuse(431)

    def on_url(self, piece: bytes) -> None:
        self._url += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name := name.lower()) in self._headers:
            value = self._headers[name][-_LONGEST_REPEATED:] + b", " + value
        self._headers[name] = value

    def on_body(self, piece: bytes) -> None:
        self._body += piece

    def on_message_complete(self) -> None:
        keeps_alive = self._parser.should_keep_alive() and not self._parser.should_upgrade()
        (path, _, query), method = self._url.partition(b"?"), self._parser.get_method()
        self._waiting.append(Request(path, self._headers, bytes(self._body), keeps_alive, method, query))
        self._url, self._headers, self._body, self._unfinished_bytes = b"", {}, bytearray(), 0
        if len(self._waiting) == 1:
            self._begin()

    def _begin(self) -> None:
        if route := self._routes.get(self._waiting[0].path):
            route(self._waiting[0], self._reply)
        else:
            self._reply(response(404))

    def _reply(self, answer: bytes) -> None:
        if self._transport.is_closing():
            return
        self._transport.write(answer)
        self._answered()
        if not self._waiting.popleft().keeps_alive:
            self._transport.close()
        elif self._waiting:
            self._begin()

    def _refuse(self, status: int) -> None:
        if not self._transport.is_closing():
            self._transport.write(response(status, {"Connection": "close"}))
            self._transport.close()
