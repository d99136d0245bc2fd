"""Looks at what has come of a site's challenges, and withdraws, escalates or screens its campaigns."""

from tailsift.engine.judge.passes import LOOK_SECONDS, TERM
from tailsift.engine.layout import FIRST_CAMPAIGN, Records, Sample
from tailsift.engine.review import pardons
from tailsift.engine.review.adoption import readopt
from tailsift.engine.review.challenges import (
    SOLVING_SECONDS,
    challenges_of,
    count_challenges,
    live_rules,
    requests_of,
)
from tailsift.engine.review.context import PATIENCE, Review
from tailsift.engine.review.incidents import OUTCOMES, Campaign
from tailsift.engine.review.outcomes import LEAST_SPAN, is_a_fleet
from tailsift.engine.review.sampled_views import pick
from tailsift.engine.review.screening import charge_harm, should_screen


def follow_passes(review: Review) -> None:
    site, records, counted = review.site, review.records, review.known.counted_for_looks
    count_challenges(review)
    if not site.record["passed_at"] or site.record["look_at"] > site.clock:
        return
    charge_harm(review)
    places = (review.are_watched | records["is_pardoned"]).nonzero()[0].tolist()
    campaigns = [review.known.campaigns[place] for place in places]
    flags = [[bool(review.record(campaign)[flag]) for flag in OUTCOMES] for campaign in campaigns]
    if review.known.counted != counted:
        review.known.counted_for_looks = review.known.counted
        _weigh_outcomes(review, [each for each in campaigns if _is_stoppable(review, each)])
    pardons.revoke_outgrown(review)
    for campaign, before in zip(campaigns, flags, strict=True):
        record = review.record(campaign)
        has_changed = _is_stoppable(review, campaign) and _amend(review, campaign)
        if record["is_open"]:
            review.publish_changes(campaign, has_changed or before != [record[flag] for flag in OUTCOMES])

    site.record["has_fleet"] = records["is_escalated"].any()
    solvers = review.known.campaigns.get(int(site.record["solvers"]))
    is_busy = (
        site.record["models"]
        or site.record["has_fleet"]
        or site.record["sampled"][Sample.CHALLENGED.value] > review.known.counted
        or pardons.in_force(review)
        or (solvers and live_rules(review, solvers, "block"))
    )
    site.record["look_at"] = site.clock + LOOK_SECONDS if is_busy else 0


def _is_stoppable(review: Review, campaign: Campaign) -> bool:
    """What the operator's settings stop is measured, and never changed."""
    return campaign.place >= FIRST_CAMPAIGN and not review.record(campaign)["is_crowd"]


def _weigh_outcomes(review: Review, campaigns: list[Campaign]) -> None:
    site = review.site
    until = site.clock - SOLVING_SECONDS
    views = pick(site.rings[Sample.CHALLENGED], site.places(Sample.CHALLENGED, until - PATIENCE))
    views = pick(views, views["time"] <= until)
    # Most campaigns have no passes, which the few passed challenges are enough to show.
    passed = pick(views, views["passed"])
    some, requests = requests_of(review.state, passed), None
    for campaign in campaigns:
        if (
            review.record(campaign)["of_solvers"]
            or not challenges_of(review, campaign, passed, some)[""].any()
        ):
            continue
        requests = requests or requests_of(review.state, views)
        hits = challenges_of(review, campaign, views, requests)
        for rule in [None, *live_rules(review, campaign, "challenge")]:
            pardons.consider(review, campaign, rule, pick(views, hits[rule.id if rule else ""]), until)
        _consider_escalating(review, campaign, pick(views, hits[""]), until)


def _consider_escalating(review: Review, campaign: Campaign, views: Records, until: float) -> None:
    site, record = review.site, review.record(campaign)
    # Nobody can pass a block, so each escalation needs evidence from after the last one.
    views = pick(views, views["time"] > campaign.escalated_at + TERM)
    if not record["is_escalated"] and is_a_fleet(views, until, site.visit_rate, site.has_assets):
        record["is_escalated"], campaign.escalated_at = True, site.clock
        if campaign.model >= 0:  # A new fit finds the threshold and the rules that are safe for a block.
            record["is_due"], record["due_members"] = True, 0


def _amend(review: Review, campaign: Campaign) -> bool:
    """True if its rules have changed."""
    record = review.record(campaign)
    was_pardoned = bool(record["is_pardoned"])
    record["is_pardoned"] = not record["of_solvers"] and pardons.is_pardoned(
        review, campaign, campaign.drafted
    )
    if was_pardoned and not record["is_pardoned"] and campaign.model >= 0:
        record["is_due"], record["due_members"] = True, 0
    record["is_escalated"] &= review.site.clock < campaign.escalated_at + TERM and not record["is_pardoned"]
    if record["is_pardoned"]:  # What is served under a pardon is no sign that the weights fail.
        campaign.screens_from = review.site.clock + LEAST_SPAN + LOOK_SECONDS
    record["is_screened"] = not record["is_escalated"] and should_screen(review, campaign)
    has_wound_down = campaign.rules and campaign.rules[0].until <= review.now
    return bool(record["is_open"] and not has_wound_down and readopt(review, campaign))
