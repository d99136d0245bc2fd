"""What `watch` and each of a worker's tasks report about themselves."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

import msgspec

from tailsift.records import IncidentKind

Enforcement = Literal["on", "paused", "count-only"]
_BUSY_SECONDS, _IDLE_SECONDS = 2, 5  # between reports
_SILENCE = timedelta(seconds=20)


class SiteStatus(msgspec.Struct):
    name: str
    requests: int
    latest: datetime  # its latest line's time, by its log
    lag_seconds: float  # how old that line was at the report, allowing for the log's clock


class IncidentStatus(msgspec.Struct):
    id: str
    site: str
    kind: IncidentKind
    is_open: bool
    start: datetime
    requests: int
    description: str
    can_be_dismissed: bool


class Status(msgspec.Struct, kw_only=True):
    time: datetime
    is_running: bool = True
    enforcement: Enforcement
    corrected: int  # It has applied this many records of the log of corrections.
    backlog: int | None = None  # records that wait in Kafka
    silent_partitions: list[int] = []
    sites: list[SiteStatus]
    incidents: list[IncidentStatus]  # those that are open, and the latest that have closed


class Heartbeat:
    """Says when the next report is due."""

    def __init__(self) -> None:
        self._at, self._progress, self._urgent = 0.0, object(), object()

    def is_due(self, progress: object, urgent: object) -> bool:
        """A change of `urgent` is reported at once, because a command may be waiting for it."""
        wait = _IDLE_SECONDS if progress == self._progress else _BUSY_SECONDS
        if urgent == self._urgent and time.monotonic() < self._at + wait:
            return False
        self._at, self._progress, self._urgent = time.monotonic(), progress, urgent
        return True


def combined(reports: Sequence[Status | None]) -> Status | None:
    """One status from the last report of each partition, or from that of a `watch`."""
    if not (found := [each for each in reports if each]):
        return None
    now, newest = datetime.now(UTC), max(found, key=lambda each: each.time)
    are_live = [bool(each and each.is_running and now - each.time < _SILENCE) for each in reports]
    sites: dict[str, SiteStatus] = {}
    # A site that is split, and the overflow site, are in several reports.
    for site in sorted((site for each in found for site in each.sites), key=lambda site: site.latest):
        earlier = sites[site.name].requests if site.name in sites else 0
        sites[site.name] = msgspec.structs.replace(site, requests=site.requests + earlier)
    backlogs = [each.backlog for each in found if each.backlog is not None]
    return Status(
        time=newest.time,
        is_running=any(are_live),
        # It is off only when it is off everywhere.
        enforcement="on" if any(each.enforcement == "on" for each in found) else newest.enforcement,
        corrected=min(each.corrected if each else 0 for each in reports),
        backlog=sum(backlogs) if backlogs else None,
        silent_partitions=[
            number for number, is_live in enumerate(are_live) if any(are_live) and not is_live
        ],
        sites=sorted(sites.values(), key=lambda site: -site.requests),
        incidents=sorted((one for each in found for one in each.incidents), key=lambda one: -one.requests),
    )
