"""Puts rules on this machine's clock when a live log's clock is fast or slow.

The engine dates rules by the log, and whatever enforces them goes by the time of day. So `watch` and a worker
measure each site's *offset*, the time of day less the time in its log, and move the rules that they publish
by it. Nothing here changes the engine.

Lines cannot come from the future, so a log that is ahead is believed at once. A log that is behind may just
be old. It is believed once it keeps pace with the time of day, which one that is being caught up on does not.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from tailsift.edge.rulebook import DRIFT
from tailsift.engine import Engine
from tailsift.engine.review.incidents import SiteCampaigns, moment
from tailsift.engine.sites import OVERFLOW, OVERFLOW_NAME
from tailsift.records import Rule
from tailsift.service import log

_HARMLESS_SECONDS = 20  # A rule is renewed at least 30 seconds before it would lapse.
# A log keeps pace if its lag has changed by no more than this share of the time since two earlier readings.
_PACE, _READINGS_TO_AGREE = 0.25, 2
_SHORTEST_SPAN, _LONGEST_SPAN = 10, 900  # seconds since such a reading
_READINGS_KEPT = 64


class _Site(NamedTuple):
    key: str
    time: float  # by its log
    shift: float  # This grows whenever the log's time goes back.
    known: SiteCampaigns


@dataclass
class _Clock:
    time: float  # by the log, at the latest reading
    shift: float = 0
    lags: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_READINGS_KEPT))

    def keeps_pace(self, now: float, lag: float) -> bool:
        spans = ((now - then, abs(lag - earlier)) for then, earlier in self.lags)
        agreeing = (
            _SHORTEST_SPAN <= span <= _LONGEST_SPAN and change <= _PACE * span for span, change in spans
        )
        return sum(agreeing) >= _READINGS_TO_AGREE


class LogClocks:
    """The clocks of one engine's sites. Make it after the engine's state has been restored."""

    def __init__(self, engine: Engine, offsets: dict[str, float] | None = None) -> None:
        self._engine = engine
        self.offsets = offsets or {}  # in seconds, of the sites whose clocks are off
        self._clocks = {site.key: _Clock(site.time) for site in self._sites()}

    def offset(self, site: str, shard: int) -> float:
        return self.offsets.get(site if site in self._clocks else f"{OVERFLOW_NAME} {shard}", 0)

    def dated(self, rules: Iterable[Rule]) -> list[Rule]:
        return [_moved(rule, self.offsets.get(rule.site, 0)) for rule in rules]

    def read(self, now: float) -> list[Rule]:
        """Call it when all input so far has been scored. Returns the rules that need new dates."""
        sites, rules = list(self._sites()), []
        self._clocks = {site.key: self._clocks.get(site.key) or _Clock(0) for site in sites}
        self.offsets = {key: offset for key, offset in self.offsets.items() if key in self._clocks}
        for site in sites:
            if abs(site.time - self._clocks[site.key].time) >= 1:
                rules += self._read_site(site, self._clocks[site.key], now)
        return self._engine.amended(rules)

    def _read_site(self, site: _Site, clock: _Clock, now: float) -> list[Rule]:
        lag, was = now - site.time, self.offsets.get(site.key, 0)
        clock.time = site.time
        clock.lags.append((now, lag))
        if abs(lag) <= _HARMLESS_SECONDS:
            offset = 0.0
        elif abs(lag - was) <= _HARMLESS_SECONDS:
            offset = was
        elif lag < was or clock.keeps_pace(now, lag):
            offset = round(lag)
        else:
            return []
        if offset == was and site.shift == clock.shift:
            return []
        clock.shift, self.offsets[site.key] = site.shift, offset
        if offset != was:
            _report(site.known.name, offset)
        return list(_dated_again(site, was, offset, now))

    def _sites(self) -> Iterator[_Site]:
        for number, shard in self._engine.shards.items():
            records = shard.state.sites[["requests", "clock", "shift"]].tolist()
            for index, known in shard.campaigns_by_site.items():
                requests, clock, shift = records[index]
                if requests:
                    key = f"{OVERFLOW_NAME} {number}" if index == OVERFLOW else known.name
                    yield _Site(key, clock - shift, shift, known)


def _moved(rule: Rule, offset: float) -> Rule:
    """Where the offset may be drift, the rule also holds on the web server whose clock has drifted."""
    if not offset or rule.since == rule.until:
        return rule
    later = 0 if -DRIFT.total_seconds() <= offset < 0 else offset
    since, until = rule.since.timestamp() + min(offset, 0), rule.until.timestamp() + later
    return replace(rule, since=moment(since), until=moment(until))


def _dated_again(site: _Site, was: float, offset: float, now: float) -> Iterator[Rule]:
    """The site's present rules, and withdrawals of past ones whose earlier dates have yet to pass."""
    present = moment(site.time)
    for campaign in site.known.campaigns.values():
        for rule in () if campaign.dismissal else campaign.rules:
            if rule.until > present:
                # It is dated ahead if it was decided before the log's time went back.
                yield _moved(replace(rule, since=min(rule.since, present)), offset)
            elif _moved(rule, was).until.timestamp() > now:
                yield replace(rule, since=rule.until)


def _report(site: str, offset: float) -> None:
    whose = f"the log of {site}" if site else "the log"
    if offset:
        message = "%s is %d s %s this machine's clock, and rules are dated to allow for that"
        log.warning(message, whose, abs(offset), "behind" if offset > 0 else "ahead of")
    else:
        log.info("%s agrees with this machine's clock again", whose)
