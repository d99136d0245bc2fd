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

_REMEMBER_SECONDS = 5  # which site a host is; a site that is new to the log waits that long to be checked


class Checker:
    """A server always knows the host, and many logs do not. A host that the log has never named is judged as
    the unnamed site, as a rule of that site holds for every host."""

    def __init__(self, settings: Settings, ask: Callable[[CheckRequest, OnAnswer], None]) -> None:
        self._settings, self._ask = settings, ask
        (self._unnamed,) = self._sites_of([b""])
        self._naming = Batches[bytes, Site | None](
            self._name, settings.edge.check_ms / 1000, if_late=None, if_failed=None
        )
        self._sites: dict[bytes, Site] = {}  # emptied now and then, because senders make hosts up
        self._forget_at = 0.0

    def check(self, host: bytes, values: list[bytes], then: OnAnswer) -> None:
        if (now := time.monotonic()) > self._forget_at:
            self._sites, self._forget_at = {}, now + _REMEMBER_SECONDS
        if site := self._sites.get(host):
            self._check_at(host, values, then, site)
        else:
            self._naming.ask(host, partial(self._check_at, host, values, then))

    def _check_at(self, host: bytes, values: list[bytes], then: OnAnswer, site: Site | None) -> None:
        def as_named(ruling: CheckAnswer) -> None:
            if ruling == UNKNOWN_SITE:
                self._ask(CheckRequest(values, self._unnamed), as_unnamed)
            else:
                then(ruling)

        def as_unnamed(ruling: CheckAnswer) -> None:
            if ruling.result in ("allow", "challenge", "block"):
                self._sites[host] = self._unnamed
            then(ruling)

        if site is None:
            then(LATE)
        else:
            self._sites[host] = site
            self._ask(CheckRequest(values, site), as_named if site.name else then)

    async def _name(self, hosts: list[bytes]) -> list[Site]:
        return self._sites_of(hosts)

    def _sites_of(self, hosts: list[bytes]) -> list[Site]:
        names = sites_of(hosts, self._settings)
        return list(map(Site, names.to_list(), shard_of(names, self._settings.state.shards).tolist()))
