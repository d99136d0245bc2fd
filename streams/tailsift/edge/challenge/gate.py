"""Answers a challenged request, and a proof. The inline check's port and the middleware both use it."""

import re
import time
from typing import NamedTuple
from urllib.parse import parse_qsl

from tailsift.edge.challenge.page import Page
from tailsift.edge.challenge.passes import WAIT_SECONDS, Pass, Passes, Refusal
from tailsift.edge.challenge.references import reference_to
from tailsift.edge.challenge.visitors import Headers, visitor_reader
from tailsift.settings import Settings
from tailsift.settings.allowlists import CLIMBING_PATH

HTML, TEXT = "text/html; charset=utf-8", "text/plain; charset=utf-8"
_COOKIE = re.compile(rb"(?<![^;, ])tailsift_pass=([0-9a-f.]+)")
_MOST_COOKIES = 4  # A neighbouring host can set one of the same name.
_EXEMPT = re.compile(rb"/robots\.txt\Z|/\.well-known/|/\.tailsift/")
_CLIMBS = re.compile(CLIMBING_PATH.encode())
_RETRY_SECONDS = 60
_SHORT = "This site is checking its visitors. Open it in a browser, or try again later. Reference: {}"
_AGAIN = "Go back, reload the page, and ask again."
_REFUSALS: dict[Refusal, str] = {
    "invalid": f"This proof is wrong, or is another visitor's. {_AGAIN}",
    "expired": f"This challenge is too old. {_AGAIN}",
    "spent": "This challenge has already been answered. Go back, and reload the page.",
    "early": f"That was too soon. Go back, wait {WAIT_SECONDS} seconds, and ask again.",
    "no-quota": "No more passes can be given without JavaScript just now. Try again in ten minutes.",
}


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes = b""


class Gate:
    def __init__(self, secret: str, settings: Settings) -> None:
        self.passes, self._page = Passes(secret, settings.edge), Page(settings.edge)
        self._visitor_of = visitor_reader(settings.proxies)

    def challenge(self, headers: Headers, extra_bits: int) -> Answer | None:
        """None if the request is to be served after all."""
        path = headers.get(b"x-forwarded-uri", b"").partition(b"?")[0]
        if _EXEMPT.match(path) and not _CLIMBS.search(path):
            return None
        visitor = self._visitor_of(headers)
        for held in _COOKIE.findall(headers.get(b"cookie", b""))[:_MOST_COOKIES]:
            if self.passes.is_valid(visitor, held.decode()):
                return None
        reference = reference_to(visitor.address, time.time())
        if _shows_pages(headers):
            kind, body = HTML, self._page.render(self.passes.puzzle(visitor, extra_bits), reference)
        else:
            kind, body = TEXT, _SHORT.format(reference).encode()
        return Answer(429, _headers(kind) | {"Retry-After": str(_RETRY_SECONDS)}, body)

    def redeem(self, method: bytes, query: bytes, headers: Headers) -> Answer:
        """The status is 204 only if a pass is given, since that is how the engine learns of one."""
        if method != b"POST":
            return Answer(405, _headers(TEXT) | {"Allow": "POST"})
        given = dict(parse_qsl(query[:200].decode("ascii", "replace")))
        result = self.passes.redeem(self._visitor_of(headers), given.get("puzzle", ""), given.get("answer"))
        if not isinstance(result, Pass):
            return Answer(400, _headers(TEXT), _REFUSALS[result].encode())
        cookie = f"tailsift_pass={result.text}; Max-Age={result.seconds}; Path=/; HttpOnly; SameSite=Lax"
        return Answer(204, {"Set-Cookie": cookie, "Cache-Control": "no-store"})


def _headers(kind: str) -> dict[str, str]:
    return {"Content-Type": kind, "Cache-Control": "no-store"}


def _shows_pages(headers: Headers) -> bool:
    if headers.get(b"sec-fetch-mode") == b"cors" or headers.get(b"x-requested-with") == b"XMLHttpRequest":
        return False
    # Feed readers list HTML too, but not first. A proxy may have dropped the header.
    if accepted := headers.get(b"accept"):
        return accepted.startswith(b"text/html")
    return headers.get(b"user-agent", b"").startswith(b"Mozilla/")
