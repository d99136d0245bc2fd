"""The check over HTTP."""

import re
from functools import partial
from typing import get_args

from prometheus_client import Counter

from tailsift.edge.challenge.gate import Gate
from tailsift.edge.checking.answers import (
    Respond,
    by_rule,
    for_nginx,
    for_the_client,
    forwarded_proof,
    gate_routes,
    status,
)
from tailsift.edge.checking.checker import Checker
from tailsift.edge.checking.messages import HEADERS, CheckAnswer, Result
from tailsift.edge.checking.protocol import Reply, Request, Route
from tailsift.settings import Settings
from tailsift.settings.allowlists import CLIMBING_PATH

CHECKS = Counter("tailsift_checks", "Inline checks answered", ["result"])

_LONGEST_VALUE = 2**13  # more than is kept of any field
_LONGEST_PATH, _NEVER_CUT = 2000, 500  # a URL is cut at 2,048 bytes, and decoding can make four of one
_CLIMBS = re.compile(CLIMBING_PATH.encode())


def check_routes(checker: Checker, gate: Gate, settings: Settings) -> dict[bytes, Route]:
    _, *names = *HEADERS.values(), settings.proxies.client_header.encode()
    counts = {result: CHECKS.labels(result) for result in get_args(Result)}

    def ask(respond: Respond | None, request: Request, reply: Reply) -> None:
        def answer(ruling: CheckAnswer) -> None:
            counts[ruling.result].inc()
            refuses = ruling.result in ("challenge", "block") and ruling.is_enforced
            if respond and refuses:
                reply(respond(gate, request, ruling))
            else:
                # Forward authentication passes on a client's own headers, and has no exported rules.
                by_server = respond is not for_the_client and by_rule(gate, request)
                reply(by_server or status(204, ruling.result))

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

    def forward_auth(request: Request, reply: Reply) -> None:
        if answer := forwarded_proof(gate, request):
            reply(answer)
        else:
            ask(for_the_client, request, reply)

    # Paths, and no parameters, because Caddy passes the client's own query on.
    return gate_routes(gate) | {
        b"/count-only": partial(ask, None),
        b"/auth-request": partial(ask, for_nginx),
        b"/forward-auth": forward_auth,
    }


def _safe_to_cut(url: bytes) -> bytes:
    """Parsing cuts a long URL, and `/aaa….js/../page` would then be an asset. With a `;`, no path is one."""
    path, sign, query = url.partition(b"?")
    if len(path) > _LONGEST_PATH or _CLIMBS.search(path):
        return path[:1] + b";" + path[1:] + sign + query
    return url
