"""Reads a status from an engine's state."""

import heapq
from datetime import UTC, datetime

from tailsift.engine import Engine
from tailsift.engine.layout import FIRST_CAMPAIGN
from tailsift.engine.review.incidents import Campaign, SiteCampaigns, moment, report
from tailsift.kernels.text import Record
from tailsift.service.log_clocks import LogClocks
from tailsift.service.operating.status import IncidentStatus, SiteStatus, Status
from tailsift.service.silences import Silences

# A report must fit in one Kafka record, and is made every few seconds.
_MOST_SITES, _MOST_OPEN, _MOST_CLOSED, _LONGEST_TEXT = 500, 200, 50, 400


def status_of(
    engine: Engine, clocks: LogClocks, silences: Silences, corrected: int, backlog: int | None = None
) -> Status:
    now, sites, campaigns = datetime.now(UTC), [], list[tuple[SiteCampaigns, Campaign, Record, bool]]()
    for number, shard in engine.shards.items():
        for index, known in shard.campaigns_by_site.items():
            if requests := int(shard.state.sites["requests"][index]):
                lag = now.timestamp() - shard.time_at(index) - clocks.offset(known.name, number)
                sites.append(SiteStatus(known.name, requests, moment(shard.time_at(index)), round(lag, 1)))
        for _, known, campaign, record in shard.current_campaigns():
            if campaign.reported:
                is_open = bool(record["is_open"]) and not silences.has_ended(campaign, record)
                campaigns.append((known, campaign, record, is_open))
    still_open = (each for each in campaigns if each[3])
    closed = (each for each in campaigns if not each[3])
    shown = heapq.nlargest(_MOST_OPEN, still_open, key=lambda each: each[1].reported)
    shown += heapq.nlargest(_MOST_CLOSED, closed, key=lambda each: each[1].closed_at)
    return Status(
        time=now,
        enforcement="on"
        if engine.is_enforcing
        else "count-only"
        if engine.settings.judge.count_only
        else "paused",
        corrected=corrected,
        backlog=backlog,
        sites=heapq.nlargest(_MOST_SITES, sites, key=lambda site: site.requests),
        incidents=[_incident(*each, now) for each in shown],
    )


def _incident(
    known: SiteCampaigns, campaign: Campaign, record: Record, is_open: bool, now: datetime
) -> IncidentStatus:
    incident = report(known, campaign, record, now, "update")
    return IncidentStatus(
        id=incident.id,
        site=known.name,
        kind=incident.kind,
        is_open=is_open,
        start=incident.start,
        requests=incident.requests,
        description=incident.description[:_LONGEST_TEXT],
        can_be_dismissed=campaign.place >= FIRST_CAMPAIGN and incident.kind != "crowd",
    )
