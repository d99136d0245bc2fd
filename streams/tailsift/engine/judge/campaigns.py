"""Opens campaigns, and counts their members and their cost."""

import math

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.judge.behaviours import COUNTERS
from tailsift.engine.layout import FIRST_CAMPAIGN, HORIZONS, HOURS, SKETCH_SIZE, Records
from tailsift.engine.terms.slots import Slot
from tailsift.kernels.compiler import short_kernel, step
from tailsift.kernels.hashing import combine
from tailsift.kernels.intrinsics import clear_record
from tailsift.kernels.text import Bytes, Record

_WORTH_OF_A_MEMBER = 600  # seconds of recency, when a closed campaign must make room


@step
def is_current(holder: Record, campaigns: Records) -> bool:
    """Whether the campaign that a tally or a client points to has not been replaced since."""
    return bool(holder.campaign_serial and campaigns[holder.campaign].serial == holder.campaign_serial)


@step
def open_campaign(site: Record, campaigns: Records, finding: Record, of_others: bool) -> int:
    """Return the new campaign's index, or -1 if the site's table is full of open ones."""
    place, least = -1, math.inf
    for other in range(FIRST_CAMPAIGN, len(campaigns)):
        worth = campaigns[other].seen_at + _WORTH_OF_A_MEMBER * campaigns[other].members
        if worth < least and not (campaigns[other].is_open or campaigns[other].has_model):
            place, least = other, worth
    if place >= 0:
        campaign = campaigns[place]
        clear_record(campaign)
        campaign.incident = incident_of(campaign, site, place)
        number_campaign(campaign, site)
        campaign.segment, campaign.key, campaign.of_others = finding.segment, finding.key, of_others
        campaign.marks, campaign.horizon = finding.marks, finding.horizon
        for part in range(3):
            campaign.slots[part], campaign.halves[part] = finding.slots[part], finding.halves[part]
        for counter in range(COUNTERS):
            campaign.scores[counter] = finding.scores[counter]
    return place


@short_kernel
def open_for_review(sites: Records, index: int, campaigns: Records, findings: Records) -> int:
    return open_campaign(sites[index], campaigns, findings[-1], False)


@step
def number_campaign(campaign: Record, site: Record) -> None:
    site.opened += 1
    campaign.serial, campaign.seen_at, campaign.memory = site.opened, site.clock, HORIZONS[HOURS]
    campaign.due_load = math.inf


@step
def incident_of(campaign: Record, site: Record, place: int) -> np.uint64:
    if campaign.incident:
        return campaign.incident  # type: ignore[no-any-return]
    # The count of requests tells apart the parts of a site that is split among workers.
    return combine(
        combine(site.salt + np.uint64(place), np.uint64(site.clock * 1000)), np.uint64(site.requests)
    )


@step
def count_member(campaign: Record, site: Record, membership: float, is_stopped: bool) -> bool:
    """True if the review must now look at the campaign."""
    if site.clock != campaign.seen_at:
        campaign.recent *= math.exp((campaign.seen_at - site.clock) / HORIZONS[HOURS])
    campaign.load = load_of(campaign, site.clock) + membership
    campaign.members, campaign.recent = campaign.members + membership, campaign.recent + membership
    campaign.seen_at = site.clock
    if campaign.load < campaign.least_load or membership < 0.5:
        return False
    campaign.running_at = site.clock
    has_grown = campaign.members >= campaign.due_members or campaign.load >= campaign.due_load
    campaign.is_due |= (
        has_grown
        or (is_stopped and not campaign.is_open)
        or (campaign.has_news and site.clock >= campaign.news_at)
    )
    return bool(campaign.is_due)


@step
def load_of(campaign: Record, clock: float) -> float:
    passed = clock - campaign.seen_at
    return campaign.load * math.exp(-passed / campaign.memory) if passed else campaign.load  # type: ignore[no-any-return]


@step
def count_cost(campaign: Record, action: int, requests: float, size: float, duration_ms: float) -> None:
    campaign.requests[action] += requests
    campaign.bytes += size
    campaign.duration_ms += duration_ms


@short_kernel
def count_views(campaigns: Records, place: int, ring: Records, places: NDArray[np.intp]) -> None:
    """Add sampled views to a campaign's size. Each counts for as many views as it represents."""
    campaign = campaigns[place]
    for held in places:
        view = ring[held]
        if not view.is_counted:
            view.is_counted, view.campaign_serial = True, campaign.serial
            requests = round(view.weight * view.requests)
            count_cost(
                campaign, view.action, requests, view.weight * view.bytes, view.weight * view.duration_ms
            )
            count_sender(campaign, view)


@step
def count_sender(campaign: Record, view: Record) -> None:
    for sketch in range(2):
        short = view.keys[Slot.USER_AGENT.value if sketch else Slot.IP.value]
        key = combine(np.uint64(short), np.uint64(sketch))
        register, rank = key % np.uint64(SKETCH_SIZE), 1
        while rank < 40 and not key >> np.uint64(64 - rank):
            rank += 1
        campaign.sketches[sketch, register] = max(campaign.sketches[sketch, register], rank)


@short_kernel
def distinct_senders(sketch: Bytes) -> int:
    """HyperLogLog's estimate (Flajolet and others, 2007). Its standard error here is 6.5%."""
    total, empty = 0.0, 0
    for rank in sketch:
        total, empty = total + 1 / (1 << rank), empty + (rank == 0)
    estimate = 0.7213 / (1 + 1.079 / SKETCH_SIZE) * SKETCH_SIZE**2 / total
    is_small = empty and estimate <= 2.5 * SKETCH_SIZE
    return round(SKETCH_SIZE * math.log(SKETCH_SIZE / empty) if is_small else estimate)
