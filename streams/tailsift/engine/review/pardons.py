"""Withdraws a rule or a campaign whose challenges people pass, for as long as its traffic stays theirs.

A pardon covers the traffic that was seen to pass, and a few times as much. So a sender gains nothing by
solving a few challenges: once the rest of its campaign comes, the pardon is revoked.
"""

import numpy as np
from msgspec.structs import replace

from tailsift.engine.judge.passes import TERM
from tailsift.engine.layout import DAY, Records, Sample
from tailsift.engine.review.challenges import matching, requests_of
from tailsift.engine.review.context import PATIENCE, Review
from tailsift.engine.review.incidents import Campaign, Pardon
from tailsift.engine.review.outcomes import TAKING, passed_by_people, span_of
from tailsift.engine.review.sampled_views import Mask, in_segment, join, pick, segment_of, share
from tailsift.engine.windows.tallies import SETTLING
from tailsift.records import Rule

_GROWTH, _SLACK = 3, 10  # a multiple of the rate that was pardoned, and views beyond that
_MOST_KEPT = 32  # pardons of a site, and requests of a pardon


def consider(review: Review, campaign: Campaign, rule: Rule | None, views: Records, until: float) -> None:
    """Pardon the rule, or with none the whole campaign, if its challenges among `views` call for that."""
    name, clock = rule.id if rule else campaign.id, review.site.clock
    last = review.known.pardons.get(name)
    trusts_assets = campaign.model < 0 or not review.model(campaign)["loads_assets"]
    views = pick(views, views["time"] > (last.until if last else 0))
    latest = passed_by_people(views, until, review.site.visit_rate, trusts_assets)
    if not len(latest):
        return
    term = min(2 * last.term, DAY) if last and last.term else TERM
    pardon = Pardon(
        since=clock,
        until=clock + term,
        term=term,
        trusts_assets=trusts_assets,
        serial=0 if rule else campaign.serial,
        newest=int(review.site.record["opened"]),
        segment=list(campaign.segment) or segment_of(review.record(campaign)),
        match=rule.match if rule else [],
        requests=requests_of(review.state, pick(latest, latest["passed"])[-_MOST_KEPT:]),
    )
    # It also covers the members that were being served already, for they will look the same from now on.
    seconds = span_of(latest, until)
    served = _covered(review, pardon, until - seconds, until)
    served = pick(served, (served["action"] == 0) & (served["status"] < 400))
    both = join(latest, served)
    pardon.rates = [float(both["weight"] @ doubtful) / seconds for doubtful in _doubts(both, trusts_assets)]
    _keep(review, name, pardon)


def in_force(review: Review) -> list[Pardon]:
    return [pardon for pardon in review.known.pardons.values() if pardon.until > review.site.clock]


def revoke_outgrown(review: Review) -> None:
    clock = review.site.clock
    for pardon in in_force(review):
        views = _covered(review, pardon, max(pardon.since, clock - PATIENCE), clock - SETTLING)
        for rate, doubtful in zip(pardon.rates, _doubts(views, pardon.trusts_assets), strict=True):
            # A crowd may grow, so each two views that are beyond doubt excuse one that is not.
            excess = np.cumsum((views["weight"] * np.where(doubtful, 1, -0.5))[::-1])[::-1]
            if (excess > _GROWTH * rate * (clock - views["time"]) + _SLACK).any():
                pardon.until, pardon.term = clock, 0


def is_pardoned(review: Review, campaign: Campaign, drafts: list[Rule]) -> bool:
    """The same people may be found again as a new campaign, which then gets a copy of their pardon."""
    if own := review.known.pardons.get(campaign.id):
        return own.until > review.site.clock
    for pardon in in_force(review):
        if pardon.serial and campaign.serial > pardon.newest:
            members = review.members(campaign, _MOST_KEPT)
            is_inside = pardon.segment and share(in_segment(members, pardon.segment)) > 0.5
            if is_inside or any(_meets_its_people(rule, pardon) for rule in drafts):
                _keep(review, campaign.id, replace(pardon, serial=campaign.serial))
                return True
    return False


def is_barred(review: Review, rule: Rule) -> bool:
    """Whether it would do again what a withdrawn rule did."""
    return any(_meets_its_people(rule, pardon) for pardon in in_force(review) if pardon.match)


def _meets_its_people(rule: Rule, pardon: Pardon) -> bool:
    return share(matching(rule.match, pardon.requests)) > 0.5


def _keep(review: Review, name: str, pardon: Pardon) -> None:
    pardons = review.known.pardons
    pardons[name] = pardon
    if len(pardons) > _MOST_KEPT:
        del pardons[min(pardons, key=lambda each: pardons[each].until)]


def _covered(review: Review, pardon: Pardon, since: float, until: float) -> Records:
    """The members of the pardon's campaign, or those of any that its rule matches, oldest first."""
    site = review.site
    views = join(
        *(pick(site.rings[each], site.places(each, since)) for each in (Sample.RECENT, Sample.RECENT_OTHERS))
    )
    views = pick(views, views["is_counted"] & (views["time"] <= until))
    if pardon.match:
        views = pick(views, matching(pardon.match, requests_of(review.state, views)))
    else:
        views = pick(views, views["campaign_serial"] == pardon.serial)
    return pick(views, np.argsort(views["time"], kind="stable"))


def _doubts(views: Records, trusts_assets: bool) -> tuple[Mask, Mask]:
    """The views whose clients have not acted like people, and those of them that do harm."""
    is_doubtful = ~((views["followed"] & trusts_assets) | (views["went_on"] & (views["marks"] & TAKING == 0)))
    return is_doubtful, is_doubtful & (views["marks"] & TAKING != 0)
