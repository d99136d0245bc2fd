"""Follows campaigns as they open, grow and stop, and schedules each one's next review."""

import math

import numpy as np

from tailsift.engine.judge.behaviours import fails, knocks, probes
from tailsift.engine.judge.segment_tests import CROWD
from tailsift.engine.layout import DAY, FIRST_CAMPAIGN, HORIZONS, ROBOT_POLICY, SAMPLE_SIZE, Sample
from tailsift.engine.review.context import Review
from tailsift.engine.review.descriptions import describe
from tailsift.engine.review.feedback import follow_passes
from tailsift.engine.review.incidents import Campaign
from tailsift.engine.review.members import is_stale, refit
from tailsift.engine.review.refused_robots import adopt_policy
from tailsift.engine.review.rules import MEMBERS_FOR_A_RULE, conviction_rules
from tailsift.engine.review.searches import due_places, find_uncounted

ATTACK, LASTING_ATTACK = 300, 500  # requests in one run, and in all; a scanner needs twice the second
_GROWTH = 4  # in members, between looks at a campaign without weights
_COST = 1500  # of such a look, in requests
_LONGEST_CROWD = 6 * 3600  # after that it is the site's new normal
_NEWS_SECONDS = 10
_LATEST = 256  # members that such a look reads


def on_due(review: Review) -> None:
    follow_passes(review)
    for place in due_places(review.records, review.site.clock):
        record = review.records[place]
        if record["is_due"] and not record["has_model"]:
            _look_at_convictions(review, place)
            continue
        campaign = review.known.campaigns[place]
        if not record["is_due"] and _winds_down(review, campaign):
            continue
        if record["is_pardoned"]:  # Its weights stay as they are, or a few decoys could retrain them.
            record["due_members"] = record["due_load"] = math.inf
        elif record["has_model"] and is_stale(review, campaign) and not refit(review, campaign):
            continue
        record["has_news"] &= ~record["has_model"]
        _grade_and_schedule(review, campaign)


def _look_at_convictions(review: Review, place: int) -> None:
    site, record = review.site, review.records[place]
    campaign = _begin(review, place)
    has_grown = record["members"] >= record["due_members"]
    if place < FIRST_CAMPAIGN:
        campaign.no_rule = "it follows from a setting"
        if place == ROBOT_POLICY:
            adopt_policy(review, campaign)
    elif len(members := review.members(campaign, _LATEST)):
        if (
            not campaign.samples
            or (has_grown and not review.is_over_budget)
            or _is_newly_large(review, campaign)
        ):
            describe(review, campaign, members, site.unordered(Sample.ARRIVALS))
        conviction_rules(review, campaign, members)
    review.spend(_COST)
    # A new conviction gets its rule at once, unless they come so fast that it would be most of the work.
    record["has_news"] = False
    record["news_at"] = site.clock + (max(campaign.patience, DAY) if review.is_over_budget else _NEWS_SECONDS)
    if has_grown:
        in_run = sum(record["requests"].tolist()) - campaign.earlier
        steps = [
            size - in_run
            for size in (ATTACK, LASTING_ATTACK, 2 * LASTING_ATTACK)
            if size > in_run and not campaign.is_attack
        ]
        growth = _GROWTH ** (1 + (review.is_over_budget and not campaign.is_attack))
        step = min([max((growth - 1) * record["members"], MEMBERS_FOR_A_RULE), *steps])
        record["due_members"] = record["members"] + step
    _grade_and_schedule(review, campaign)


def _begin(review: Review, place: int) -> Campaign:
    """A new campaign takes in the sampled views that led to its conviction."""
    site, record, known = review.site, review.records[place], review.known.campaigns.get(place)
    if place < FIRST_CAMPAIGN or (known and known.serial == record["serial"]):
        return review.begin(place, site.clock)
    (ring, taken), places = site.recent(record), np.empty(SAMPLE_SIZE, np.intp)
    since = site.clock - float(HORIZONS[record["horizon"]])
    places = places[find_uncounted(ring, taken, since, record, places) :]
    campaign = review.begin(place, float(ring["time"][places[0]]) if len(places) else site.clock)
    review.enlist(campaign, places)
    return campaign


def _is_newly_large(review: Review, campaign: Campaign) -> bool:
    record = review.record(campaign)
    requests = sum(record["requests"].tolist())
    only_scans = record["marks"] & (1 << probes | 1 << fails) and not record["marks"] >> knocks & 1
    is_large = requests >= LASTING_ATTACK * (1 + bool(only_scans))
    is_large |= not only_scans and requests - campaign.earlier >= ATTACK
    # Weights are only fitted to a campaign that rivals the site's visits.
    return not campaign.is_attack and (is_large or (campaign.model >= 0 and requests >= CROWD))


def _grade_and_schedule(review: Review, campaign: Campaign) -> None:
    """Promote a scan to an attack if it has grown enough, and report that at once."""
    is_news = not campaign.is_attack and (
        campaign.place < FIRST_CAMPAIGN or _is_newly_large(review, campaign)
    )
    is_news &= campaign.place != ROBOT_POLICY  # A policy on robots, or an operator's block, needs no alert.
    campaign.is_attack |= is_news
    review.schedule(campaign, must_report=is_news)


def _winds_down(review: Review, campaign: Campaign) -> bool:
    """True if it has not run since the last look. Its rules then end, and after a while it closes."""
    record, clock = review.record(campaign), review.site.clock
    silence = clock - float(record["running_at"])
    if silence >= campaign.patience or (record["is_crowd"] and clock - campaign.onset > _LONGEST_CROWD):
        review.close(campaign)
        return True
    if silence < (max(2 * float(record["memory"]), 60) if campaign.model >= 0 else campaign.patience / 2):
        return False
    if campaign.model >= 0:
        review.withdraw_rules(campaign)
    record["due_at"] = math.ceil(float(record["running_at"]) + campaign.patience)
    record["has_news"], record["news_at"] = True, 0  # so that its rules are renewed if it comes back
    return True
