"""Adds up what each sender takes, in bounded memory."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.engine import Outcome
from tailsift.engine.layout import Records
from tailsift.engine.review.sampled_views import distinct
from tailsift.engine.terms.known_robots import known_robots
from tailsift.engine.terms.slots import Sender
from tailsift.engine.verification import Verifier
from tailsift.kernels.compiler import fixed_kernel
from tailsift.records import Incident
from tailsift.settings import Settings
from tailsift.usage.records import CampaignUsage, Cost, GroupUsage, RobotUsage, Usage
from tailsift.usage.robots_txt import RobotsTxt

Sums = NDArray[np.float64]  # a row for each sender, with a column for each field of a `Cost`

# Those who bear no known robot's name. In the table of sums, the robots follow them.
GROUPS = ("people", "campaigns", "other robots and apps", "no user agent")
_PEOPLE, _CAMPAIGNS, _OTHERS, _NAMELESS = range(len(GROUPS))
_COSTS = len(Cost.__struct_fields__)
_MOST_CAMPAIGNS = 5000  # Past twice this, the smaller ones lose their own rows.


class UsageCounter:
    def __init__(
        self, settings: Settings, robots_txt: Path | None = None, since: datetime | None = None
    ) -> None:
        self._verifier, self._robots_txt = (
            Verifier(settings.robots),
            RobotsTxt(robots_txt) if robots_txt else None,
        )
        self._since = since.timestamp() if since else None
        self._start, self._end = math.inf, -math.inf
        robots = len(known_robots())
        self._sums: Sums = np.zeros((len(GROUPS) + robots, _COSTS))
        self._verified, self._unverified, self._disallowed, self._disallowed_verified = np.zeros(
            (4, robots), np.int64
        )
        self._examples: dict[int, str] = {}
        self._campaigns: dict[str, Sums] = {}
        self._described: dict[str, tuple[str, str]] = {}
        self._has_times = False

    def add(self, requests: pl.DataFrame, outcome: Outcome) -> None:
        start = 0
        for facts, verdicts in outcome.chunks:
            self.count(requests.slice(start, len(facts)), facts, verdicts)
            start += len(facts)
        self.add_incidents(outcome.incidents)

    def add_incidents(self, incidents: Iterable[Incident]) -> None:
        self._described.update((each.id, (each.kind, each.description)) for each in incidents)
        if max(len(self._campaigns), len(self._described)) > 2 * _MOST_CAMPAIGNS:
            kept = self._largest_campaigns()[:_MOST_CAMPAIGNS]
            self._campaigns = {each: self._campaigns[each] for each in kept}
            self._described = {each: self._described[each] for each in kept if each in self._described}

    def count(self, requests: pl.DataFrame, facts: Records, verdicts: Records) -> None:
        """Add requests, given the engine's `FACTS` and `VERDICT` records for them."""
        if self._since is not None and not (is_wanted := facts["time"] >= self._since).all():
            requests, facts, verdicts = requests.filter(is_wanted), facts[is_wanted], verdicts[is_wanted]
        if not len(facts):
            return
        self._start, self._end = min(self._start, facts["time"].min()), max(self._end, facts["time"].max())
        self._has_times |= requests["duration_ms"].null_count() < len(requests)
        robots, is_flagged = facts["robot"].astype(np.intp), verdicts["action"] > 0
        senders, named = groups_of(requests, facts["sender"], is_flagged), np.flatnonzero(robots >= 0)
        senders[named] = len(GROUPS) + robots[named]
        incidents, _ = distinct(verdicts["incident"][is_flagged])
        by_incident = np.zeros((len(incidents), _COSTS))
        _add_costs(facts, verdicts, senders, self._sums, incidents, by_incident)
        for incident, row in zip(map("{:016x}".format, incidents.tolist()), by_incident, strict=True):
            self._campaigns[incident] = self._campaigns.get(incident, 0) + row
        if len(named):
            self._check_robots(requests, facts, named)

    def usage(self, most_campaigns: int | None = None) -> Usage:
        start, end = (
            datetime.fromtimestamp(each, UTC) if math.isfinite(each) else None
            for each in (self._start, self._end)
        )
        groups = [
            GroupUsage(group=name, **self._cost(sums))
            for name, sums in zip(GROUPS, self._sums, strict=False)
            if sums[0] or name == GROUPS[_PEOPLE]
        ]
        robots = [self._robot(number) for number in np.flatnonzero(self._sums[len(GROUPS) :, 0]).tolist()]
        total = Cost(**self._cost(self._sums.sum(axis=0)))
        robots.sort(key=lambda each: (-_largest_share(each, total), each.robot))
        campaigns = []
        for incident in self._largest_campaigns()[:most_campaigns]:
            kind, description = self._described.get(incident, ("campaign", ""))
            cost = self._cost(self._campaigns[incident])
            campaigns.append(CampaignUsage(incident=incident, kind=kind, description=description, **cost))
        return Usage(start, end, total, groups, robots, campaigns)

    def _check_robots(self, requests: pl.DataFrame, facts: Records, rows: NDArray[np.intp]) -> None:
        robots, size = facts["robot"][rows], len(self._verified)
        is_verified = self._verifier.verifies(facts, rows)
        self._verified += np.bincount(robots[is_verified], minlength=size)
        self._unverified += np.bincount(robots[~is_verified & ~facts["from_proxy"][rows]], minlength=size)
        if self._robots_txt:
            is_disallowed = self._robots_txt.disallows(requests.select("user_agent", "url")[rows]).to_numpy()
            self._disallowed += np.bincount(robots[is_disallowed], minlength=size)
            self._disallowed_verified += np.bincount(robots[is_disallowed & is_verified], minlength=size)
            offenders, firsts = np.unique(robots[is_disallowed], return_index=True)
            urls = requests["url"].gather(rows[is_disallowed][firsts])
            self._examples = dict(zip(offenders.tolist(), urls, strict=True)) | self._examples

    def _largest_campaigns(self) -> list[str]:
        return sorted(self._campaigns, key=lambda each: (-self._campaigns[each][0], each))

    def _robot(self, number: int) -> RobotUsage:
        robot, has_list = known_robots()[number], self._verifier.has_list[number]
        return RobotUsage(
            robot=robot.name,
            kinds=robot.kinds,
            verified=int(self._verified[number]) if has_list else None,
            unverified=int(self._unverified[number]) if has_list else None,
            can_refresh=self._verifier.can_refresh(number),
            disallowed=int(self._disallowed[number]) if self._robots_txt else None,
            disallowed_verified=int(self._disallowed_verified[number])
            if self._robots_txt and has_list
            else None,
            disallowed_example=self._examples.get(number),
            **self._cost(self._sums[len(GROUPS) + number]),
        )

    def _cost(self, sums: Sums) -> dict[str, Any]:
        cost = dict(zip(Cost.__struct_fields__, map(round, sums.tolist()), strict=True))
        return cost if self._has_times else cost | {"server_ms": None}


def groups_of(
    requests: pl.DataFrame, senders: NDArray[Any], is_flagged: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """Each request's position in `GROUPS`, unless it bears a known robot's name."""
    groups = np.where(senders == Sender.BROWSER.value, _PEOPLE, _OTHERS)
    if requests["user_agent"].has_nulls():
        groups[requests["user_agent"].is_null().to_numpy()] = _NAMELESS
    groups[is_flagged] = _CAMPAIGNS
    return groups


def _largest_share(cost: Cost, total: Cost) -> float:
    pairs = (cost.requests, total.requests), (cost.bytes, total.bytes), (cost.server_ms, total.server_ms)
    return max((part or 0) / whole for part, whole in pairs if whole)


@fixed_kernel
def _add_costs(
    facts: Records,
    verdicts: Records,
    senders: NDArray[np.intp],
    by_sender: Sums,
    incidents: NDArray[np.uint64],
    by_incident: Sums,
) -> None:
    """`incidents` are those of the flagged requests, in order."""
    for row in range(len(facts)):
        request, is_flagged = facts[row], verdicts[row].action > 0
        cost = 1.0, request.bytes, request.duration_ms, 1.0 * (request.status >= 400), 1.0 * is_flagged
        place = np.searchsorted(incidents, verdicts[row].incident) if is_flagged else -1
        for field, amount in enumerate(cost):
            by_sender[senders[row], field] += amount
            if is_flagged:
                by_incident[place, field] += amount
