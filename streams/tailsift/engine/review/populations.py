"""What a campaign is weighed against: the site's people, and its usual traffic."""

import math

import numpy as np

from tailsift.engine.judge.behaviours import HARMS
from tailsift.engine.judge.visits import ENOUGH_PEOPLE
from tailsift.engine.layout import SAMPLE_SIZE, Client, Records, Sample
from tailsift.engine.review.campaign import Campaign
from tailsift.engine.review.model import Population
from tailsift.engine.review.views import SiteViews, among, join, pick

_ONSET_DOUBT = 30  # seconds
_LEAST_USUAL, _MOST_USUAL = 100, 1024  # views
_EARLIEST = 40  # of the people, for whom every page and browser was still rare
_WARM_CACHES = 4  # one visit in so many


def usual_traffic(site: SiteViews, campaign: Campaign) -> Population:
    """The views from before it. Once those are gone, it is all that no campaign explains."""
    ring, places = site.rings[Sample.PAST], site.places(Sample.PAST)
    seconds, before = site.seconds_since(Sample.PAST, -math.inf), campaign.onset - _ONSET_DOUBT
    count = len(places) - len(site.places(Sample.PAST, before))
    if not campaign.is_standing and count >= min(len(places) // 2, _LEAST_USUAL):
        places, seconds = places[:count], max(seconds - (site.clock - before), 1.0)
    places = places[ring["weight"][places] > 0]
    return Population(pick(ring, places[-_MOST_USUAL:]), (float(ring["weight"][places].sum()) + 1) / seconds)


def people_until(
    site: SiteViews, until: float, visit_rate: float, recent: Records, walks: bool
) -> Population:
    """With `walks`, for a campaign that goes from page to page, as people with warm caches do."""
    views = site.before(Sample.ARRIVALS, until)
    views = views if len(views) >= ENOUGH_PEOPLE else site.sample(Sample.ARRIVALS)
    if site.record["sampled"][Sample.ARRIVALS] <= SAMPLE_SIZE:
        views = views[max(min(len(views) // 4, len(views) - ENOUGH_PEOPLE, _EARLIEST), 0) :]
    more = []
    if walks:
        later = site.unordered(Sample.BROWSING)
        later = pick(later, (later["visit"] % _WARM_CACHES == 0) & (later["client"] == Client.BROWSING.value))
        more.append(pick(later, among(later["visit"], np.sort(views["visit"]))))
    if site.has_assets:  # those who sign in with a warm cache are in no sample, and yet must be spared
        more.append(pick(recent, recent["went_on"] & ~recent["followed"] & (recent["marks"] & HARMS == 0)))
    if any(map(len, more)):
        views = join(views, *more)
        views = pick(views, np.argsort(views["visit"], kind="stable"))
    return Population(views, visit_rate * len(views) / max(int((views["rank"] == 0).sum()), 1))
