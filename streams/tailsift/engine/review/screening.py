"""Challenges every new visit while a campaign's first requests are just like people's.

No test of such a request stops more of the campaign than of people, but only people go on to pass. It
challenges all of them, so it runs only for as long as keeps a day's visits within `judge.harm`.
"""

from tailsift.engine.judge.evidence import SWARM
from tailsift.engine.judge.passes import LOOK_SECONDS, TERM
from tailsift.engine.layout import DAY, DAYS, Records, Sample
from tailsift.engine.review.context import Review
from tailsift.engine.review.incidents import Campaign
from tailsift.engine.review.outcomes import LEAST_SPAN
from tailsift.engine.review.sampled_views import pick, share
from tailsift.engine.windows.clock import IN_FULL
from tailsift.engine.windows.tallies import SETTLING

_LEAST_SERVED = 20  # views within `LEAST_SPAN`
_MISSED_VISITS = 10  # that should have come and passed
_USABLE = 0.8  # of `judge.harm`, since the rate of visits is an estimate
_HOUR = 3600


def charge_harm(review: Review) -> None:
    """Count the visits that are taken to have been challenged since the last look."""
    known, clock = review.known, review.site.clock
    seconds, known.charged_at = min(clock - known.charged_at, 2 * LEAST_SPAN), clock
    hit = 1.0 if review.records["is_screened"].any() else sum(each.harm for each in review.open_campaigns())
    hour = int(clock // _HOUR)
    known.harm_by_hour = {old: visits for old, visits in known.harm_by_hour.items() if old >= hour - 24}
    known.harm_by_hour[hour] = known.harm_by_hour.get(hour, 0) + hit * seconds * review.site.visit_rate


def should_screen(review: Review, campaign: Campaign) -> bool:
    site, record = review.site, review.record(campaign)
    if campaign.model < 0 or record["is_crowd"] or site.clock < campaign.screens_from:
        return False
    views = pick(site.rings[Sample.RECENT], site.places(Sample.RECENT, site.clock - LEAST_SPAN))
    views = pick(views, (views["campaign_serial"] == campaign.serial) & views["is_counted"])
    views = pick(views, ~views["followed"] & (views["time"] <= site.clock - SETTLING))
    visits, seconds = site.visit_rate * LEAST_SPAN, _affordable_seconds(review)
    if not record["is_screened"]:
        served = float(views["weight"][(views["action"] == 0) & (views["rank"] == 0)].sum())
        is_worthwhile = served >= max(SWARM * visits, _LEAST_SERVED) and seconds >= 2 * LEAST_SPAN
        campaign.screened_at = site.clock
        return is_worthwhile and _is_enforced(views) and _people_pass(review, site.clock - DAY)
    silence = max(_MISSED_VISITS / site.visit_rate, LEAST_SPAN)
    is_untested = site.clock - campaign.screened_at < silence
    if not (_is_enforced(views) and (is_untested or _people_pass(review, site.clock - silence))):
        campaign.screens_from = site.clock + TERM
        return False
    # People's own refused views are among its members now.
    return float(views["weight"].sum()) >= (SWARM - 1) * visits and seconds >= LOOK_SECONDS


def _is_enforced(views: Records) -> bool:
    """A server that has only the rules serves what the verdicts alone would stop."""
    return share(views["status"][views["action"] > 0] < 400) <= 0.5


def _people_pass(review: Review, since: float) -> bool:
    passers = review.site.unordered(Sample.PASSED)
    return bool((passers["followed"] & (passers["time"] >= since)).any())


def _affordable_seconds(review: Review) -> float:
    site = review.site.record
    visits = float(site["arrivals"][DAYS]) * min(DAY / (float(site["seconds"][IN_FULL, DAYS]) + 1), 1)
    left = _USABLE * review.settings.judge.harm * visits - sum(review.known.harm_by_hour.values())
    return left / review.site.visit_rate
