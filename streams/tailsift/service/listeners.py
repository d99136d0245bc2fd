"""Every port that tailsift listens on goes through here, and so has the same limits."""

import asyncio
import gc
import logging
import resource
import socket
import threading
import time
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from typing import Any, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tailsift.errors import TailsiftError
from tailsift.settings.worker import Address, host_and_port

Job = Coroutine[Any, Any, object]
# Makes a connection's protocol, which calls the function that it is given whenever it has answered.
ProtocolFactory = Callable[[Callable[[], None]], asyncio.Protocol]

_MAX_FILES = 8192  # that the ports share, however many the process may open
IDLE_SECONDS = 150  # longer than nginx, Caddy and Traefik keep an idle connection, so that they close first
MAX_PENDING_BYTES = 2**25  # of a port's unanswered requests together; a batch from another worker fits
_HEADER_OVERHEAD = 128  # bytes that a parsed header takes beyond its text
_LONGEST_LINE = 2**16
_ACCEPTED_AT_ONCE, _BACKLOG = 16, 1024

# A malformed request is answered with 400. Its traceback would only fill the log, and could hold a token.
logging.getLogger("aiohttp.server").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


class Listener:
    """It takes the port at once, and answers while one of the `serve` methods runs."""

    def __init__(self, address: Address, share: float = 0.1) -> None:
        """`share` is the part of the process's limit on open files that its connections may take."""
        try:
            family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
            self._socket = socket.create_server(address, family=family)
        except OSError as error:
            raise TailsiftError(f"cannot listen on {host_and_port(address)}: {error.strerror}") from None
        self.max_connections = int(share * min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], _MAX_FILES))
        self.connections: set[_Connection] = set()
        self.pending_bytes = self._closed_bytes = 0

    async def serve_routes(self, routes: Iterable[web.AbstractRouteDef]) -> None:
        async def note_answer(request: web.Request, _: web.StreamResponse) -> None:
            if request.transport:
                cast(_Connection, request.transport.get_protocol()).answered()

        app = web.Application()
        app.add_routes(routes)
        app.on_response_prepare.append(note_answer)
        limits: dict[str, Any] = {"max_line_size": _LONGEST_LINE, "max_field_size": _LONGEST_LINE}
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, auto_decompress=False, **limits
        )
        await runner.setup()
        await self.serve(lambda _: cast(web.Server, runner.server)())

    async def serve(self, protocol: ProtocolFactory) -> None:
        # asyncio accepts `backlog` connections before any is counted, so only the kernel's queue is long.
        server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(self, protocol), sock=self._socket, backlog=_ACCEPTED_AT_ONCE
        )
        self._socket.listen(_BACKLOG)
        try:
            while True:
                await asyncio.sleep(IDLE_SECONDS / 100)
                self._close_idle_since(time.monotonic() - IDLE_SECONDS)
        finally:
            server.close()
            self._close_idle_since(time.monotonic())

    def note_closed(self, size: int) -> None:
        """HTTP parsers leave what they read in reference cycles, and the collector does not go by size."""
        if size > _LONGEST_LINE:
            self._closed_bytes += size
            if self._closed_bytes > MAX_PENDING_BYTES // 2:
                self._closed_bytes = 0
                asyncio.get_running_loop().call_soon(gc.collect)

    def _close_idle_since(self, moment: float) -> None:
        for connection in [each for each in self.connections if each.idle_since <= moment]:
            connection.abort()


class _Connection(asyncio.Protocol):
    """Stands between a socket and its HTTP protocol. At a limit, the connection that is most to blame is
    closed, and not the newest, so that a few clients cannot lock a probe or a web server out."""

    def __init__(self, listener: Listener, protocol: ProtocolFactory) -> None:
        self._listener, self._http = listener, protocol(self.answered)
        self.idle_since, self.pending_bytes, self._most_pending = time.monotonic(), 0, 0

    def answered(self) -> None:
        """Only an answer ends the idle time, so a request that trickles in does not."""
        self._listener.pending_bytes -= self.pending_bytes
        self.idle_since, self.pending_bytes = time.monotonic(), 0

    def abort(self) -> None:
        self._release()
        self._transport.abort()

    def _release(self) -> None:
        self.answered()
        self._listener.connections.discard(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, connections = cast(asyncio.Transport, transport), self._listener.connections
        if len(connections) >= self._listener.max_connections:
            min(connections, key=lambda each: each.idle_since).abort()
        connections.add(self)
        self._http.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        listener, size = self._listener, len(data) + _HEADER_OVERHEAD * data.count(b"\n")
        self.pending_bytes += size
        self._most_pending = max(self._most_pending, self.pending_bytes)
        listener.pending_bytes += size
        while listener.pending_bytes > MAX_PENDING_BYTES:
            max(listener.connections, key=lambda each: each.pending_bytes).abort()
        if not self._transport.is_closing():
            self._http.data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._release()
        self._http.connection_lost(error)
        self._listener.note_closed(self._most_pending)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()


def in_background(*jobs: Job) -> Future[None]:
    """Run jobs on an event loop of their own, in a daemon thread. The future ends when one of them fails."""

    async def run() -> None:
        await asyncio.gather(loop.create_future(), *jobs)

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="http", daemon=True).start()
    return asyncio.run_coroutine_threadsafe(run(), loop)
