"""The CPU that a request costs in the inline check's own HTTP protocol, and in aiohttp. It needs Linux.

Both run behind the same listener. They read nginx's headers and answer 204 in a later turn of the event loop,
as a batched check does, but nothing is judged. The client keeps 8 requests under way, which is about what a
millisecond's batch holds at 5,000 a second. Only the server's thread is timed.

The check's own protocol is worth keeping while aiohttp would add over a fifth of a core at that rate, which
is half of what `bench/check.py` measures for all of `watch`.
"""

import asyncio
import socket
import sys
import time
from functools import partial

from aiohttp import web
from measure import check

from tailsift.edge.checking.messages import HEADERS
from tailsift.edge.checking.protocol import CheckProtocol, Reply, Request, response
from tailsift.service.listeners import Listener

RATE, CONNECTIONS, ROUNDS, REPEATS = 5000, 8, 1000, 5
REQUEST = (
    b"GET /auth-request HTTP/1.1\r\nHost: tailsift\r\nX-Forwarded-For: 192.0.2.1\r\n"
    b"X-Forwarded-Host: example.com\r\nX-Forwarded-Method: GET\r\nX-Forwarded-Uri: /recipes/soup?page=2\r\n"
    b"X-Tailsift-Protocol: HTTP/1.1\r\nReferer: https://example.com/\r\nCookie: tailsift=\r\n"
    b"User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0\r\n\r\n"
)
RESULT = {"X-Tailsift-Result": "allow"}
ANSWER, NAMES = response(204, RESULT), [name.decode() for name in HEADERS.values()]


def own_route(request: Request, reply: Reply) -> None:
    assert any([request.headers.get(name, b"") for name in HEADERS.values()])  # noqa: C419
    asyncio.get_running_loop().call_soon(reply, ANSWER)


async def aiohttp_route(request: web.BaseRequest) -> web.Response:
    assert any([request.headers.get(name, "").encode() for name in NAMES])  # noqa: C419
    await asyncio.sleep(0)
    return web.Response(status=204, headers=RESULT)


def send_requests(port: int) -> None:
    connections = [socket.create_connection(("127.0.0.1", port)) for _ in range(CONNECTIONS)]
    for _ in range(ROUNDS):
        for connection in connections:
            connection.sendall(REQUEST)
        for connection in connections:
            assert connection.recv(4096).startswith(b"HTTP/1.1 204")
    for connection in connections:
        connection.close()


async def microseconds(protocol) -> float:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    serving = asyncio.create_task(Listener(("127.0.0.1", port)).serve(protocol))
    started = time.thread_time()
    await asyncio.to_thread(send_requests, port)
    serving.cancel()
    return 1e6 * (time.thread_time() - started) / (CONNECTIONS * ROUNDS)


async def main() -> bool:
    server = web.Server(aiohttp_route, access_log=None)  # aiohttp at its fastest, with no router
    protocols = partial(CheckProtocol, {b"/auth-request": own_route}), lambda _: server()
    runs = [[await microseconds(each) for each in protocols] for _ in range(REPEATS)]
    own, library = (sorted(costs)[REPEATS // 2] for costs in zip(*runs, strict=True))
    print(f"CPU for a request: {own:.0f} µs in the check's protocol, {library:.0f} µs in aiohttp")
    return check(f"saved at {RATE:,} a second", (library - own) * RATE / 1e4, "% of a core", at_least=20)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
