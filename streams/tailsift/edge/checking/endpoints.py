"""The check over HTTP. `X-Tailsift-Result` says what was found, and the status says what to do."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import get_args

from prometheus_client import Counter

from tailsift.edge.challenge import challenge_page, has_passed
from tailsift.edge.checking.checker import Checker
from tailsift.edge.checking.messages import HEADERS, CheckAnswer, Result
from tailsift.edge.checking.protocol import Reply, Request, Route, response
from tailsift.settings import Settings
from tailsift.settings.allowlists import CLIMBING_PATH

CHECKS = Counter("tailsift_checks", "Inline checks answered", ["result"])

_Respond = Callable[[Request, CheckAnswer], bytes]  # to a request that is to be refused
_LONGEST_VALUE = 2**13  # more than is kept of any field
_LONGEST_PATH, _NEVER_CUT = 2000, 500  # a URL is cut at 2,048 bytes, and decoding can make four of one
_CLIMBS = re.compile(CLIMBING_PATH.encode())


def check_routes(checker: Checker, settings: Settings) -> dict[bytes, Route]:
    _, *names = *HEADERS.values(), settings.proxies.client_header.encode()
    counts = {result: CHECKS.labels(result) for result in get_args(Result)}

    def ask(respond: _Respond, request: Request, reply: Reply) -> None:
        def answer(ruling: CheckAnswer) -> None:
            counts[ruling.result].inc()
            refuses = ruling.result in ("challenge", "block") and not settings.judge.count_only
            reply(respond(request, ruling) if refuses else _status(204, ruling.result))

        header = request.headers.get
        # The end of the list of addresses counts, and the start of anything else.
        values = [header(HEADERS["ip"], b"")[-_LONGEST_VALUE:]]
        values += [header(name, b"")[:_LONGEST_VALUE] for name in names]
        if len(values[1]) > _NEVER_CUT:
            values[1] = _safe_to_cut(values[1])
        if values[0] and values[1]:
            checker.check(header(b"x-forwarded-host", b"")[:255], values, answer)
        else:
            answer(CheckAnswer("incomplete"))

    # Paths, and no parameters, because Caddy passes the client's own query on.
    return {
        b"/count-only": partial(ask, lambda _, ruling: _status(204, ruling.result)),
        b"/auth-request": partial(ask, _for_nginx),
        b"/forward-auth": partial(ask, _for_the_client),
    }


def _safe_to_cut(url: bytes) -> bytes:
    """Parsing cuts a long URL, and `/aaa….js/../page` would then be an asset. With a `;`, no path is one."""
    path, sign, query = url.partition(b"?")
    if len(path) > _LONGEST_PATH or _CLIMBS.search(path):
        return path[:1] + b";" + path[1:] + sign + query
    return url


def _for_nginx(request: Request, ruling: CheckAnswer) -> bytes:
    """It takes only 401 and 403 for refusals, and shows pages of its own."""
    if ruling.result == "block":
        return _status(403, "block")
    return _status(204, "passed") if _has_passed(request, ruling) else _status(401, "challenge")


def _for_the_client(request: Request, ruling: CheckAnswer) -> bytes:
    if ruling.result == "block" or _has_passed(request, ruling):
        return _for_nginx(request, ruling)
    headers = {"X-Tailsift-Result": "challenge", "Content-Type": "text/html", "Cache-Control": "no-store"}
    return response(429, headers, challenge_page(ruling.client))


@cache
def _status(status: int, result: str) -> bytes:
    return response(status, {"X-Tailsift-Result": result})


def _has_passed(request: Request, ruling: CheckAnswer) -> bool:
    """nginx's own page puts its peer in the cookie, which is the client only if nginx has been told so."""
    peer = request.headers[HEADERS["ip"]].rpartition(b",")[2].strip()
    return has_passed(request.headers.get(b"cookie", b""), ruling.client, peer)
