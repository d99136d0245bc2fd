"""Answers an alarm: finds where the surge began and who is in it, and gives them a campaign with weights."""

import numpy as np

from tailsift.engine.judge.alarms import CROWD, LEAST_VIEWS
from tailsift.engine.judge.behaviours import HARMS
from tailsift.engine.judge.campaigns import open_for_review
from tailsift.engine.judge.evidence import LEAST_SURGE, SWARM
from tailsift.engine.judge.people import withdraw_views
from tailsift.engine.layout import ALARM, DAYS, HORIZONS, MODELS, VIEWS, Records, Sample, Scratch
from tailsift.engine.review.campaign import Campaign
from tailsift.engine.review.case import Case
from tailsift.engine.review.fitting import WEAK, fit_campaign, renders, unexplained
from tailsift.engine.review.portrait import target_of
from tailsift.engine.review.views import (
    Floats,
    column,
    distinct,
    in_segment,
    lasting,
    pick,
    repeats,
    segment_of,
    share,
)
from tailsift.engine.terms.layout import Slot
from tailsift.kernels.text import Record

_COST = 500  # in requests
_LOOK_BACK = 4  # horizons, within which a surge is taken to have begun
_STOPPED = 0.75  # of a surge's members
_LIVELY = 0.2  # the least share of a crowd that shows life


def on_alarm(case: Case, scratch: Scratch) -> None:
    site, finding, ring = case.site, scratch.findings[ALARM], case.site.rings[Sample.RECENT]
    horizon, is_crowd, segment = int(finding["horizon"]), not finding["is_guilty"], segment_of(finding)
    is_standing = bool(finding["surge"] < LEAST_SURGE)
    views, places = unexplained(case, -np.inf if is_standing else site.clock - _LOOK_BACK * HORIZONS[horizon])
    inside = in_segment(views, segment)
    case.spend(_COST)
    if inside.sum() < LEAST_VIEWS or case.settings.judge.harm == 0:
        return
    # With neither assets nor a past to go by, a lasting crowd differs from a swarm only in doing no harm.
    needs_harm = is_standing and not site.has_assets
    inside &= (views["marks"] & HARMS != 0) | (not needs_harm)
    if not is_standing:
        counts = case.state.tallies.rows[scratch.tally_places[finding["segment"]]]["counts"][
            :, VIEWS
        ].tolist()
        seconds = site.record["seconds"][Sample.RECENT].tolist()
        usual = (max(counts[DAYS] - counts[horizon], 0) + 1) / (seconds[DAYS] - seconds[horizon] + 1)
        inside &= views["time"] >= _onset(pick(views, inside), site.clock, usual)
    elif _single_rate(case, views, inside) < SWARM * site.visit_rate:
        return  # every site has robots, and the harm done in stopping them by weights would never end
    members = pick(views, inside)
    if share(members["action"] > 0) >= _STOPPED and (is_crowd or case.is_in_debt):
        return  # convictions have it in hand, so it is no crowd, and weights would add little
    if is_crowd and (len(members) < CROWD / 2 or share(members["marks"] & HARMS == 0) < _LIVELY):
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
        _campaign_for(case, scratch, pick(views, inside), onset) if inside.sum() >= LEAST_VIEWS else None
    )
    if campaign is None:
        return

    if not campaign.peak_rate:
        campaign.is_standing, case.record(campaign)["is_crowd"] = is_standing, is_crowd
    case.model(campaign)["loads_assets"] |= loads_assets
    site.record["has_crowd"] |= is_crowd
    campaign.segment = lasting(segment, members[:1])
    if path := target_of(members):
        campaign.segment.append((Slot.PATH.value, path))
    ring["membership"][places[inside]], ring["campaign_serial"][places[inside]] = 0.9, campaign.serial
    if campaign.is_standing:  # it is all through the past, which must show what is usual without it
        past = site.unordered(Sample.PAST)
        is_swarm = in_segment(past, segment) & (~past["followed"] | loads_assets)
        past["weight"][is_swarm & ~(needs_harm & (past["marks"] & HARMS == 0))] = 0
    if fit_campaign(case, campaign, rounds=2):
        case.record(campaign)["is_due"] = True
        is_ours = (ring["campaign_serial"] == campaign.serial) & (ring["membership"] > 0.5) & (not is_crowd)
        withdraw_views(case.state, case.index, scratch, is_ours.nonzero()[0])


def _single_rate(case: Case, views: Records, inside: np.ndarray) -> float:
    """Of the views whose address sent no other, a second."""
    is_single = (repeats(column(views, Slot.IP)) == 1) | views["from_proxy"]
    seconds = case.site.seconds_since(Sample.RECENT, float(views["time"][0]))
    return float(views["weight"][inside & is_single].sum()) / seconds


def _onset(views: Records, clock: float, usual_rate: float) -> float:
    """The time since which the views are least likely at their usual rate."""
    counts: Floats = np.cumsum(views["vote"][::-1].astype(np.float64))[::-1] + 1e-3
    expected = 1.5 * usual_rate * (clock - views["time"] + 1)
    surprise = np.where(counts > expected, counts * np.log(counts / expected) - counts + expected, 0)
    return float(views["time"][surprise.argmax()])


def _campaign_for(case: Case, scratch: Scratch, members: Records, onset: float) -> Campaign | None:
    """One that it resumes or is part of, or else a new one; with a model either way."""
    records, site, place = case.records, case.site.record, _kin(case, scratch.findings[ALARM], members)
    if place >= 0 and records["has_model"][place]:
        return case.book.campaigns[place]
    free = [number for number in range(MODELS) if not site["models"] >> number & 1]
    if not free:
        weighed = [each for each in case.open_campaigns() if each.model >= 0]
        weakest = min(weighed, key=lambda each: case.record(each)["load"] / case.record(each)["memory"])
        free = [weakest.model]
        case.close(weakest)
    if place < 0 and (place := open_for_review(case.state.sites, case.index, records, scratch.findings)) < 0:
        return None
    campaign = case.begin(place, onset)
    campaign.model, campaign.onset, campaign.visit_rate = free[0], onset, case.site.visit_rate
    campaign.start = min(campaign.start, case.real_time(onset))
    case.state.models[case.index, free[0]] = np.zeros((), case.state.models.dtype)
    case.model(campaign)["campaign"], records["has_model"][place] = place, True
    site["models"] |= 1 << free[0]
    return campaign


def _kin(case: Case, finding: Record, members: Records) -> int:
    """A campaign with the same harm, and the same members, segment, user agent or target; or -1."""
    records = case.records
    is_kin = records["key"] == finding["key"]
    if finding["slots"][0] == Slot.USER_AGENT.value:
        is_kin |= records["halves"][:, 0] == finding["halves"][0]
    serials, counts = distinct(members["campaign_serial"][members["membership"] > 0.05])
    if counts.sum() > len(members) / 2:
        is_kin |= records["serial"] == serials[counts.argmax()]
    path = target_of(members) or -1
    for place, campaign in case.book.campaigns.items():
        is_kin[place] |= campaign.path == path and campaign.serial == records["serial"][place]
    is_kin &= ~records["of_others"] & (records["serial"] > 0) & (records["is_crowd"] != finding["is_guilty"])
    is_kin &= (records["marks"] & finding["marks"] & HARMS != 0) | records["is_crowd"]
    return int((is_kin * (1 + records["has_model"])).argmax()) if is_kin.any() else -1
