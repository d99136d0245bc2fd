"""Looks at campaigns as they open, grow and stop."""

import math

import numpy as np

from tailsift.engine.judge.behaviours import fails, probes
from tailsift.engine.layout import FIRST_CAMPAIGN, HORIZONS, Sample
from tailsift.engine.review.campaign import Campaign
from tailsift.engine.review.case import Case
from tailsift.engine.review.fitting import has_new_examples, refit
from tailsift.engine.review.portrait import portray
from tailsift.engine.review.rules import conviction_rules
from tailsift.engine.review.views import in_segment, segment_of

ATTACK, LASTING_ATTACK = 300, 1000  # requests: in one run; and in all, or in one run of mere scanning
_GROWTH = 3  # in members, between looks at a campaign without weights
_COST = 2000  # of such a look, in requests
_LONGEST_CROWD = 6 * 3600  # after that it is the site's new normal
_NEWS_SECONDS = 10


def on_due(case: Case) -> None:
    records, clock = case.records, case.site.clock
    is_late = (records["is_open"] | records["has_model"]) & (records["due_at"] <= clock)
    for place in (records["is_due"] | is_late).nonzero()[0].tolist():
        record = records[place]
        if record["has_model"]:
            _tend_weights(case, case.book.campaigns[place])
        elif record["is_due"]:
            _tend_convictions(case, place)
        else:
            campaign = case.book.campaigns[place]
            if not _winds_down(case, campaign):
                _grade(case, campaign)
                case.schedule(campaign)


def _tend_weights(case: Case, campaign: Campaign) -> None:
    record, model = case.record(campaign), case.model(campaign)
    has_grown = record["members"] >= record["due_members"] or record["load"] >= record["due_load"]
    if not record["is_due"] and _winds_down(case, campaign):
        return
    if has_grown or model["cleared"] >= model["due_cleared"] or has_new_examples(case, campaign):
        refit(case, campaign)
    if campaign.model >= 0:
        _grade(case, campaign)
        record["has_news"] = False
        case.schedule(campaign)


def _tend_convictions(case: Case, place: int) -> None:
    site, record = case.site, case.records[place]
    known = case.book.campaigns.get(place)
    earlier, onset = np.zeros(0, np.intp), site.clock
    if place >= FIRST_CAMPAIGN and (known is None or known.serial != record["serial"]):
        sample = Sample.RECENT + bool(record["of_others"])
        ring, places = (
            site.rings[sample],
            site.places(sample, site.clock - float(HORIZONS[record["horizon"]])),
        )
        earlier = places[(in_segment(ring, segment_of(record)) & ~ring["is_counted"])[places]]
        onset = float(ring["time"][earlier[0]]) if len(earlier) else onset
    campaign = case.begin(place, onset)
    case.enlist(campaign, earlier)
    was_attack, has_grown = campaign.is_attack, record["members"] >= record["due_members"]
    _grade(case, campaign)
    members = case.members(campaign)
    if place < FIRST_CAMPAIGN:
        campaign.no_rule = "it follows from a setting"
    elif len(members):
        if has_grown or not campaign.samples:
            portray(case, campaign, members, site.unordered(Sample.ARRIVALS))
        conviction_rules(case, campaign, members)
    case.spend(_COST)
    # A new address gets its rule at once, unless they come so fast that it would be most of the work.
    record["has_news"], record["news_at"] = (
        False,
        site.clock + (campaign.patience if case.is_in_debt else _NEWS_SECONDS),
    )
    if has_grown:
        members = float(record["members"])
        steps = [size - int(record["requests"].sum()) + campaign.earlier for size in (ATTACK, LASTING_ATTACK)]
        record["due_members"] = members + min(
            [(_GROWTH - 1) * members + 100, *(step for step in steps if step > 0)]
        )
    case.schedule(campaign)
    if campaign.is_attack and not was_attack and campaign.reported < record["requests"].sum():
        case.report(campaign)


def _grade(case: Case, campaign: Campaign) -> None:
    """Whether it is now an attack, of which someone would want to be told."""
    record = case.record(campaign)
    requests = int(record["requests"].sum())
    only_scans = record["marks"] & (1 << probes | 1 << fails)
    is_large = (
        requests - campaign.earlier >= (LASTING_ATTACK if only_scans else ATTACK)
        or requests >= LASTING_ATTACK
    )
    is_swarm = campaign.model >= 0 and not case.model(campaign)["is_weak"]
    campaign.is_attack |= bool(is_large or is_swarm or campaign.place < FIRST_CAMPAIGN)


def _winds_down(case: Case, campaign: Campaign) -> bool:
    """True if it has not run since the last look. Its rules then lapse, and in the end it closes."""
    record, clock = case.record(campaign), case.site.clock
    silence = clock - float(record["running_at"])
    if silence >= campaign.patience or (record["is_crowd"] and clock - campaign.onset > _LONGEST_CROWD):
        case.close(campaign)
        return True
    if campaign.model >= 0 and silence < max(2 * float(record["memory"]), 60):
        return False
    if campaign.model < 0 and silence < campaign.patience / 2:
        return False
    if campaign.model >= 0:
        case.withdraw_rules(campaign)
    record["due_at"] = campaign.due_at = math.ceil(float(record["running_at"]) + campaign.patience)
    record["has_news"], record["news_at"] = True, 0  # so that its rules are renewed if it comes back
    return True
