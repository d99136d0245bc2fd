"""What the middleware adds to a request in a Starlette app and in a Flask app.

    python bench/middleware.py RULES [--check PORT]

RULES is a file that `replay --rules` wrote. Its rules are taken at the moment when most were in force. The
check is that of a running `tailsift watch`. Each app is called directly, one request at a time, with a
request that is allowed and so meets every rule. The figures are medians.
"""

import argparse
import asyncio
import statistics
import time
from datetime import UTC, datetime
from pathlib import Path

import flask
from measure import check
from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from werkzeug.test import EnvironBuilder

import tailsift
from tailsift.edge.rulebook import decode_rule

CALLS, CLIENT = 1000, "192.0.2.1"
HEADERS = {
    "host": "example.com",
    "user-agent": "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "referer": "https://example.com/about",
    "cookie": "session=0123456789abcdef",
}


async def in_starlette(source) -> float:
    async def page(_):
        return PlainTextResponse("served")

    async def send(message):
        assert message.get("status", 200) == 200

    app, times = Starlette(routes=[Route("/", page)]), []
    if source:
        app.add_middleware(tailsift.ASGIMiddleware, source)
    scope = {"type": "http", "method": "GET", "path": "/", "raw_path": b"/", "client": (CLIENT, 1)}
    scope["headers"] = [(name.encode(), value.encode()) for name, value in HEADERS.items()]
    for _ in range(CALLS):
        started = time.perf_counter()
        await app(dict(scope), None, send)
        times.append(time.perf_counter() - started)
    return 1e6 * statistics.median(times)


async def in_flask(source) -> float:
    app, times = flask.Flask(__name__), []
    app.get("/")(lambda: "served")
    if source:
        app.wsgi_app = tailsift.WSGIMiddleware(app.wsgi_app, source)
    environ = EnvironBuilder(headers=HEADERS, environ_base={"REMOTE_ADDR": CLIENT}).get_environ()
    for _ in range(CALLS):
        started = time.perf_counter()
        assert list(app(dict(environ), lambda *_: None)) == [b"served"]
        times.append(time.perf_counter() - started)
    return 1e6 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rules", type=Path)
    parser.add_argument("--check", metavar="PORT")
    given = parser.parse_args()
    records = list(map(decode_rule, given.rules.read_bytes().splitlines()))
    most = max((tailsift.Rules(records, at=each.since).in_force() for each in records), key=len)
    rules = tailsift.Rules(replace(each, until=datetime.max.replace(tzinfo=UTC)) for each in most)
    sources = {f"{len(most)} rules": (rules, 100)}
    if given.check:
        sources["the check"] = tailsift.InlineCheck(given.check), 5000
    met = []
    for name, run in {"Starlette": in_starlette, "Flask": in_flask}.items():
        print(f"{name} alone: {(bare := asyncio.run(run(None))):.0f} µs")
        for label, (source, limit) in sources.items():
            met.append(check(f"  added by {label}", asyncio.run(run(source)) - bare, "µs", at_most=limit))
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
