"""The limits that every port has, under both HTTP protocols, and probes that outlast a stuck event loop."""

import asyncio
import contextlib
import itertools
import resource
import socket
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

from tailsift.edge.checking.protocol import CheckProtocol, response
from tailsift.service import listeners
from tailsift.service.endpoints import serve_health
from tailsift.service.listeners import Listener, in_background
from tests.broker import HOST, free_ports
from tests.edge.live import watching
from tests.edge.servers import Client, Request, until
from tests.formats.samples import line, settings_with

UNFINISHED = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 900000\r\n\r\n"


@pytest.fixture(params=["aiohttp", "check"])
def listener(request, monkeypatch):
    async def handle(request):
        await request.read()
        return web.Response(status=204)

    monkeypatch.setattr(listeners, "MAX_PENDING_BYTES", 100_000)
    monkeypatch.setattr(listeners, "IDLE_SECONDS", 10)
    # Time passes only when a test says so. Each reading is still later than the one before.
    clock, ticks = SimpleNamespace(now=0), itertools.count()
    clock.monotonic = lambda: clock.now + next(ticks) / 1e6
    monkeypatch.setattr(listeners, "time", clock)
    (port,) = free_ports(1)
    listener = Listener((HOST, port))
    listener.max_connections, listener.clock = 4, clock
    serving = in_background(
        listener.serve_routes([web.route("*", "/", handle)])
        if request.param == "aiohttp"
        else listener.serve(partial(CheckProtocol, {b"/": lambda _, reply: reply(response(204))}))
    )
    with contextlib.ExitStack() as stack:
        listener.connect = lambda: stack.enter_context(socket.create_connection((HOST, port), 60))
        yield listener
    serving.cancel()


def is_served(connection):
    with contextlib.suppress(ConnectionError):
        connection.sendall(Request().wire())
        return connection.recv(4096).startswith(b"HTTP/1.1 204")
    return False


def is_closed(connection):
    with contextlib.suppress(ConnectionError):
        return connection.recv(4096) == b""
    return True


def test_a_new_connection_replaces_the_one_that_has_been_idle_longest(listener):
    connections = [listener.connect() for _ in range(4)]
    assert all(map(is_served, [*connections, connections[0]]))
    assert is_served(listener.connect())
    assert list(map(is_served, connections)) == [True, False, True, True]


def test_an_idle_connection_is_closed_and_a_trickle_counts_as_idle(listener):
    idle, trickling, busy = (listener.connect() for _ in range(3))
    trickling.sendall(UNFINISHED)
    until(lambda: len(listener.connections) == 3 and listener.pending_bytes, "the connections")
    listener.clock.now, pending = 6, listener.pending_bytes
    trickling.sendall(b"a")
    until(lambda: listener.pending_bytes > pending, "the trickle")
    assert is_served(busy)
    listener.clock.now = 12
    until(lambda: len(listener.connections) == 1, "two connections to be closed")
    assert is_served(busy)
    assert (is_closed(idle), is_closed(trickling)) == (True, True)


def test_unfinished_requests_share_one_limit_and_the_largest_goes(listener):
    large, small, busy = (listener.connect() for _ in range(3))
    assert all(is_served(busy) for _ in range(200))  # answered requests do not add up
    large.sendall(UNFINISHED + b"a" * 80_000)
    until(lambda: listener.pending_bytes > 80_000, "the large request to be read")
    small.sendall(UNFINISHED + b"a" * 30_000)
    assert (is_closed(large), is_served(busy), len(listener.connections)) == (True, True, 2)
    small.close()
    until(lambda: listener.pending_bytes == 0, "its bytes to be given back")


def test_a_malformed_request_is_refused_and_not_logged(listener, caplog):
    connection = listener.connect()
    connection.sendall(b"GET / HTTP/1.1\r\nAuthorization: Bearer secret\0\r\n\r\n")
    assert (connection.recv(4096).split()[1], caplog.text) == (b"400", "")


def test_the_probes_answer_while_the_event_loop_that_started_them_is_stuck():
    (port,) = free_ports(1)

    async def stuck():
        health = serve_health(settings_with({"worker.listen": port, "worker.stuck_seconds": 1}))
        health.beat("consumer")
        time.sleep(1.1)
        with Client(port) as client:
            return [client.ask(Request(url=path)) for path in ("/healthz", "/readyz", "/metrics")]

    answers = asyncio.run(stuck())
    assert [answer.status for answer in answers] == [503, 503, 200]
    assert b"the consumer has made no progress" in answers[0].body


def peak_mib(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


def test_forty_unfinished_requests_of_30_mb_take_little_memory_on_any_port_of_watch(tmp_path):
    (tmp_path / "access.log").write_bytes(line() + b"\n")
    (decisions, console), filling = free_ports(2), b"a" * 30_000_000
    options = f"--set=edge.decisions_listen={decisions}", f"--set=edge.decisions_keys={'k' * 16}"
    url, header, body = b"GET /", b"GET / HTTP/1.1\r\nA: ", UNFINISHED.replace(b"900000", b"31000000")
    with watching(tmp_path, *options, f"--set=console.listen={console}") as watch:
        before = peak_mib(watch)
        cases = itertools.product([watch.port, watch.probes, decisions, console], [url, header])
        for port, start in [*cases, (watch.port, body), (console, body)]:
            with contextlib.ExitStack() as stack:
                for _ in range(40):
                    connection = stack.enter_context(socket.create_connection((HOST, port), 30))
                    with contextlib.suppress(ConnectionError):
                        connection.sendall(start)
                        connection.sendall(filling)
                assert peak_mib(watch) - before < 250, (port, start)
        with Client(watch.port) as client:
            assert client.ask(Request(url="/auth-request")).status == 204


def test_watch_outlasts_more_idle_connections_than_it_may_have_files(tmp_path):
    (tmp_path / "access.log").write_bytes(line() + b"\n")
    (decisions,), limits = free_ports(1), resource.getrlimit(resource.RLIMIT_NOFILE)
    options = f"--set=edge.decisions_listen={decisions}", f"--set=edge.decisions_keys={'k' * 16}"
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))  # watch inherits it
        watch = stack.enter_context(watching(tmp_path, *options))
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, limits[1]))
        for port in [watch.port, decisions] * 1100:
            stack.enter_context(socket.create_connection((HOST, port), 60))
        with (tmp_path / "access.log").open("ab") as log:
            log.write(line() + b"\n")
        until(lambda: b"tailsift_requests_total 2.0" in watch.probe("/metrics").body, "the new line")
        with Client(watch.port) as client:
            assert client.ask(Request(url="/auth-request")).status == 204
    assert (watch.returncode, "open files" in (tmp_path / "watch.out").read_text()) == (0, False)
