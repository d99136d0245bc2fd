"""Tests requests against a robots.txt."""

import functools
from pathlib import Path

import polars as pl
from protego import Protego

from tailsift.errors import TailsiftError

_MOST_BYTES = 500 * 1024  # RFC 9309 lets a crawler ignore the rest.
_ANSWERS_KEPT, _AGENTS_KEPT = 2**14, 2**14
# A request's target follows this, or the parser would take the start of `//a/b` for a host.
_ORIGIN = "http://site"


class RobotsTxt:
    def __init__(self, file: Path) -> None:
        with file.open("rb") as opened:
            body = opened.read(_MOST_BYTES + 1)
        if len(body) > _MOST_BYTES:
            raise TailsiftError(f"{file} is over 500 KiB, which is more of a robots.txt than crawlers read")
        self._text = body.decode("utf-8-sig", "replace")
        lines = [line.partition("#")[0].strip().lower() for line in self._text.splitlines()]
        if any(lines) and not any(line.startswith(("user-agent", "sitemap")) for line in lines):
            raise TailsiftError(f"{file} has no User-agent line in UTF-8, so it is no robots.txt")
        self._parser, self._agents = Protego.parse(self._text), set[str]()
        self._disallows = functools.lru_cache(_ANSWERS_KEPT)(self._ask)

    def disallows(self, requests: pl.DataFrame) -> pl.Series:
        """Whether the file forbids each request's URL to its user agent."""
        pairs = requests.select("user_agent", "url")
        distinct = pairs.unique()
        answers = pl.Series([self._disallows(*pair) for pair in distinct.iter_rows()], dtype=pl.Boolean)
        answered = distinct.with_columns(answer=answers)
        return pairs.join(answered, on=pairs.columns, how="left", maintain_order="left")["answer"]

    def _ask(self, user_agent: str, url: str) -> bool:
        self._agents.add(user_agent)
        if (
            len(self._agents) > _AGENTS_KEPT
        ):  # The parser remembers every user agent, and senders invent them.
            self._parser, self._agents = Protego.parse(self._text), {user_agent}
        return url.startswith("/") and not self._parser.can_fetch(_ORIGIN + url, user_agent)
