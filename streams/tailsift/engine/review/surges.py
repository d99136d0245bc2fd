"""Answers an alarm: finds where the surge began and who is in it, and gives them a campaign with weights."""

import numpy as np

from tailsift.engine.judge.behaviours import HARMS, VIEWS, floods, rare_pages
from tailsift.engine.judge.campaigns import open_for_review
from tailsift.engine.judge.evidence import LEAST_SURGE, SWARM
from tailsift.engine.judge.people import withdraw_views
from tailsift.engine.judge.segment_tests import CROWD, LEAST_VIEWS
from tailsift.engine.layout import ALARM, DAYS, HORIZONS, MODELS, Records, Sample, Scratch
from tailsift.engine.review.context import Review
from tailsift.engine.review.descriptions import target_of
from tailsift.engine.review.incidents import Campaign
from tailsift.engine.review.members import WEAK, fit_campaign, renders, unexplained
from tailsift.engine.review.sampled_views import (
    Floats,
    column,
    distinct,
    in_segment,
    pages,
    pick,
    repeats,
    segment_of,
    share,
    widened,
)
from tailsift.engine.terms.slots import Slot
from tailsift.kernels.text import Record

_COST = 500  # in requests
_LOOK_BACK = 4  # horizons, within which a surge is taken to have begun
_STOPPED = 0.75  # of a surge's members
_NOTABLE_SHARE = 0.2  # the least share of a crowd's views that do no harm


def on_alarm(review: Review, scratch: Scratch) -> None:
    site, finding, ring = review.site, scratch.findings[ALARM], review.site.rings[Sample.RECENT]
    horizon, is_crowd, segment = int(finding["horizon"]), not finding["is_guilty"], segment_of(finding)
    is_standing = bool(finding["surge"] < LEAST_SURGE)
    if review.settings.judge.harm == 0:
        return
    views, places = unexplained(
        review, -np.inf if is_standing else site.clock - _LOOK_BACK * HORIZONS[horizon]
    )
    inside = in_segment(views, segment)
    review.spend(_COST)
    if inside.sum() < LEAST_VIEWS:
        return
    # With neither assets nor a past to go by, a lasting crowd differs from a swarm only in doing no harm.
    needs_harm = is_standing and not site.has_assets
    inside &= (views["marks"] & HARMS != 0) | (not needs_harm)
    if not is_standing:
        inside &= views["time"] >= _onset(pick(views, inside), site.clock, _usual_rate(review, scratch))
    elif _single_rate(review, views, inside) < SWARM * site.visit_rate:
        return  # every site has robots, and weights against them would challenge people for ever
    members = pick(views, inside)
    if share(members["action"] > 0) >= _STOPPED and (is_crowd or review.is_over_budget):
        return  # convictions stop most of it, so it is no crowd, and weights would add little
    if not (is_crowd or _do_the_harm(members, int(finding["marks"]) & HARMS)):
        return
    if is_crowd and (len(members) < CROWD / 2 or share(members["marks"] & HARMS == 0) < _NOTABLE_SHARE):
        return
    addresses = (
        len(distinct(column(members, Slot.IP))[0]) if not members["from_proxy"].any() else len(members)
    )
    if addresses * members["weight"].mean() < WEAK * site.visit_rate * (site.clock - members["time"][0]):
        return
    onset = float(members["time"][0])
    # The segment's own people load assets too, and must not be taken for a fleet of browsers.
    theirs = 0.25 if is_standing else share(in_segment(site.before(Sample.ARRIVALS, onset), segment))
    loads_assets = not is_crowd and renders(site, members, site.visit_rate * theirs)
    inside &= ~views["followed"] | is_crowd | loads_assets
    campaign = (
        _campaign_for(review, scratch, pick(views, inside), onset) if inside.sum() >= LEAST_VIEWS else None
    )
    if campaign is None:
        return

    if not campaign.peak_rate:
        campaign.is_standing, review.record(campaign)["is_crowd"] = is_standing, is_crowd
    review.model(campaign)["loads_assets"] |= loads_assets
    site.record["has_crowd"] |= is_crowd
    campaign.segment = widened(segment, members[:1])
    if path := target_of(members):
        campaign.segment.append((Slot.PATH.value, path))
    ring["membership"][places[inside]], ring["campaign_serial"][places[inside]] = 0.9, campaign.serial
    if campaign.is_standing:  # it fills the sample of usual traffic, so take it out of that
        past = site.unordered(Sample.PAST)
        is_swarm = in_segment(past, segment) & (~past["followed"] | loads_assets)
        past["weight"][is_swarm & ~(needs_harm & (past["marks"] & HARMS == 0))] = 0
    if fit_campaign(review, campaign, rounds=2):
        review.record(campaign)["is_due"] = True
        is_ours = (ring["campaign_serial"] == campaign.serial) & (ring["membership"] > 0.5) & (not is_crowd)
        withdraw_views(review.state, review.index, scratch, is_ours.nonzero()[0])


def _do_the_harm(members: Records, harms: int) -> bool:
    """Whether the harm that was found in a segment is the surge's own, and not that of others in it."""
    if harms >> floods & 1:
        return True
    if share(members["marks"] & harms != 0) < _NOTABLE_SHARE:
        return False
    # A page's first few readers each find it rare, but a crawl takes many pages.
    return harms != 1 << rare_pages or bool(2 * distinct(pages(members))[1].max() <= len(members))


def _usual_rate(review: Review, scratch: Scratch) -> float:
    """The segment's views per second before the horizon at which it surged."""
    finding = scratch.findings[ALARM]
    tally = review.state.tallies.rows[scratch.tally_places[finding["segment"]]]
    horizon = int(finding["horizon"])
    counts: list[float] = tally["counts"][:, VIEWS].tolist()
    seconds: list[float] = review.site.record["seconds"][Sample.RECENT].tolist()
    return (max(counts[DAYS] - counts[horizon], 0) + 1) / (seconds[DAYS] - seconds[horizon] + 1)


def _single_rate(review: Review, views: Records, inside: np.ndarray) -> float:
    """Views per second from addresses that sent only one."""
    is_single = (repeats(column(views, Slot.IP)) == 1) | views["from_proxy"]
    seconds = review.site.seconds_since(Sample.RECENT, float(views["time"][0]))
    return float(views["weight"][inside & is_single].sum()) / seconds


def _onset(views: Records, clock: float, usual_rate: float) -> float:
    """The time since which the views are least likely at their usual rate."""
    counts: Floats = np.cumsum(views["vote"][::-1].astype(np.float64))[::-1] + 1e-3
    expected = 1.5 * usual_rate * (clock - views["time"] + 1)
    surprise = np.where(counts > expected, counts * np.log(counts / expected) - counts + expected, 0)
    return float(views["time"][surprise.argmax()])


def _campaign_for(review: Review, scratch: Scratch, members: Records, onset: float) -> Campaign | None:
    """The campaign that the surge resumes or is part of, or else a new one. It is given a model."""
    records = review.records
    site = review.site.record
    place = _related_campaign(review, scratch.findings[ALARM], members)
    if place >= 0 and records["has_model"][place]:
        return review.known.campaigns[place]
    free = [number for number in range(MODELS) if not site["models"] >> number & 1]
    if not free:
        weighed = [each for each in review.open_campaigns() if each.model >= 0]
        weakest = min(weighed, key=lambda each: review.record(each)["load"] / review.record(each)["memory"])
        free = [weakest.model]
        review.close(weakest)
    if (
        place < 0
        and (place := open_for_review(review.state.sites, review.index, records, scratch.findings)) < 0
    ):
        return None
    campaign = review.begin(place, onset)
    campaign.model, campaign.onset, campaign.visit_rate = free[0], onset, review.site.visit_rate
    campaign.start = min(campaign.start, review.real_time(onset))
    review.state.models[review.index, free[0]] = np.zeros((), review.state.models.dtype)
    review.model(campaign)["campaign"], records["has_model"][place] = place, True
    site["models"] |= 1 << free[0]
    return campaign


def _related_campaign(review: Review, finding: Record, members: Records) -> int:
    """A campaign with the same harm, and the same members, segment, user agent or target; or -1."""
    records = review.records
    is_related = records["key"] == finding["key"]
    if finding["slots"][0] == Slot.USER_AGENT.value:
        is_related |= records["halves"][:, 0] == finding["halves"][0]
    serials, counts = distinct(members["campaign_serial"][members["membership"] > 0.05])
    if counts.sum() > len(members) / 2:
        is_related |= records["serial"] == serials[counts.argmax()]
    path = target_of(members) or -1
    for place, campaign in review.known.campaigns.items():
        is_related[place] |= campaign.path == path and campaign.serial == records["serial"][place]
    is_related &= (
        ~records["of_others"] & (records["serial"] > 0) & (records["is_crowd"] != finding["is_guilty"])
    )
    is_related &= (records["marks"] & finding["marks"] & HARMS != 0) | records["is_crowd"]
    return int((is_related * (1 + records["has_model"])).argmax()) if is_related.any() else -1
