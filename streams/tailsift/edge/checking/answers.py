"""What web servers are told. `X-Tailsift-Result` says what was found, and the status says what to do."""

import re
from collections.abc import Callable
from functools import cache

from tailsift.edge import log
from tailsift.edge.challenge.gate import HTML, Gate
from tailsift.edge.challenge.page import PASS_PATH
from tailsift.edge.checking.messages import HEADERS, CheckAnswer
from tailsift.edge.checking.protocol import Reply, Request, Route, response

Respond = Callable[[Gate, Request, CheckAnswer], bytes]  # to a request that is to be refused
_ADDRESS_COOKIE = re.compile(rb"tailsift=(.+)")


def gate_routes(gate: Gate) -> dict[bytes, Route]:
    """The routes that need no engine."""

    def redeem(request: Request, reply: Reply) -> None:
        reply(response(*gate.redeem(request.method, request.query, request.headers)))

    def rules_only(request: Request, reply: Reply) -> None:
        reply(by_rule(gate, request) or status(204, "allow"))

    return {PASS_PATH.encode(): redeem, b"/rules-only": rules_only}


def by_rule(gate: Gate, request: Request) -> bytes | None:
    """The answer, if the web server says that one of its exported rules challenges the request."""
    if request.headers.get(b"x-tailsift-action") != b"challenge":
        return None
    given = request.headers.get(b"x-tailsift-extra-bits", b"")
    extra_bits = int(given) if given in (b"1", b"2", b"3") else 0
    return for_nginx(gate, request, CheckAnswer("challenge", extra_bits=extra_bits))


def for_nginx(gate: Gate, request: Request, ruling: CheckAnswer) -> bytes:
    """It takes only 401 and 403 for refusals, and reads no body, so the page goes in a header."""
    if ruling.result == "block":
        return status(403, "block")
    wants_page = b"x-tailsift-page" in request.headers
    if not wants_page and request.headers.get(b"host") == b"tailsift":
        return _for_released_nginx_files(request, ruling)
    if not (answer := gate.challenge(request.headers, ruling.extra_bits)):
        return status(204, "passed")
    if not wants_page:
        return status(401, "challenge")
    name = "X-Tailsift-Page" if answer.headers["Content-Type"] == HTML else "X-Tailsift-Text"
    return response(401, {"X-Tailsift-Result": "challenge", name: answer.body.decode()})


def for_the_client(gate: Gate, request: Request, ruling: CheckAnswer) -> bytes:
    if ruling.result == "block":
        return status(403, "block")
    if not (answer := gate.challenge(request.headers, ruling.extra_bits)):
        return status(204, "passed")
    return response(answer.status, answer.headers | {"X-Tailsift-Result": "challenge"}, answer.body)


def forwarded_proof(gate: Gate, request: Request) -> bytes | None:
    """The answer, if forward authentication asks about a proof.

    With a 204 the server would go on to the site and drop the cookie, so it gets 303, and makes that a 204.
    """
    path, _, query = request.headers.get(HEADERS["url"], b"").partition(b"?")
    if path != PASS_PATH.encode():
        return None
    code, headers, body = gate.redeem(request.headers.get(HEADERS["method"], b""), query, request.headers)
    if code == 204:
        code, body = 303, b"You have a pass. Go back, and reload the page."
    return response(code, {"Content-Type": "text/plain", **headers, "X-Tailsift-Result": "proof"}, body)


@cache
def status(code: int, result: str) -> bytes:
    return response(code, {"X-Tailsift-Result": result})


def _for_released_nginx_files(request: Request, ruling: CheckAnswer) -> bytes:
    """Those of 0.1.0 can show only their own page, so to refuse its cookie would lock people out."""
    _warn_of_released_files()
    held = _ADDRESS_COOKIE.fullmatch(request.headers.get(b"cookie", b""))
    peer = request.headers.get(HEADERS["ip"], b"").rpartition(b",")[2].strip()
    return status(204, "passed") if held and held[1] in (peer, ruling.client) else status(401, "challenge")


@cache
def _warn_of_released_files() -> None:
    log.warning(
        "nginx has the files of tailsift 0.1.0, whose challenge any scraper can pass."
        " Replace them with today's: see docs/challenge.md"
    )
