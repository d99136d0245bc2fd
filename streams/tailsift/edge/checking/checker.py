"""Finds the site under which a request's line will be counted, and asks whoever has that site's state."""

import time
from collections.abc import Callable
from functools import partial

from tailsift.edge.checking.batches import Batches
from tailsift.edge.checking.local_checker import LATE, UNKNOWN_SITE
from tailsift.edge.checking.messages import CheckAnswer, CheckRequest, OnAnswer, Site
from tailsift.engine import shard_of
from tailsift.formats.inline_requests import sites_of
from tailsift.settings import Settings

# How long a host's site is cached. A site that is new to the log may wait this long to be checked.
_REMEMBER_SECONDS = 5


class Checker:
    """A web server always knows the host, but many logs do not. So a host that the log has never named is
    judged as the unnamed site, whose rules also hold for every host."""

    def __init__(self, settings: Settings, ask: Callable[[CheckRequest, OnAnswer], None]) -> None:
        self._settings, self._ask = settings, ask
        (self._unnamed,) = self._sites_of([b""])
        self._lookups = Batches[bytes, Site | None](
            self._look_up, settings.edge.check_ms / 1000, if_late=None, if_failed=None
        )
        self._sites: dict[bytes, Site] = {}  # emptied now and then, because senders make hosts up
        self._forget_at = 0.0

    def check(self, host: bytes, values: list[bytes], on_answer: OnAnswer) -> None:
        if (now := time.monotonic()) > self._forget_at:
            self._sites, self._forget_at = {}, now + _REMEMBER_SECONDS
        if site := self._sites.get(host):
            self._check_at(host, values, on_answer, site)
        else:
            self._lookups.ask(host, partial(self._check_at, host, values, on_answer))

    def _check_at(self, host: bytes, values: list[bytes], on_answer: OnAnswer, site: Site | None) -> None:
        def as_named(answer: CheckAnswer) -> None:
            if answer == UNKNOWN_SITE:
                self._ask(CheckRequest(values, self._unnamed), as_unnamed)
            else:
                on_answer(answer)

        def as_unnamed(answer: CheckAnswer) -> None:
            if answer.result in ("allow", "challenge", "block"):
                self._sites[host] = self._unnamed
            on_answer(answer)

        if site is None:
            on_answer(LATE)
        else:
            self._sites[host] = site
            self._ask(CheckRequest(values, site), as_named if site.name else on_answer)

    async def _look_up(self, hosts: list[bytes]) -> list[Site]:
        return self._sites_of(hosts)

    def _sites_of(self, hosts: list[bytes]) -> list[Site]:
        names = sites_of(hosts, self._settings)
        return list(map(Site, names.to_list(), shard_of(names, self._settings.state.shards).tolist()))
