"""What a campaign is weighed against: the site's people, and its usual traffic."""

import math
from typing import NamedTuple

import numpy as np

from tailsift.engine.judge.behaviours import HARMS
from tailsift.engine.judge.traits import update_traits
from tailsift.engine.judge.visits import ENOUGH_PEOPLE
from tailsift.engine.layout import SAMPLE_SIZE, Records, Sample
from tailsift.engine.review.incidents import Campaign
from tailsift.engine.review.sampled_views import Mask, SiteViews, among, distinct, join, pick, share
from tailsift.engine.terms.slots import Client, Slot

_ONSET_DOUBT = 30  # seconds
_LEAST_USUAL, _MOST_USUAL = 100, 1024  # views
_EARLIEST = 40  # of the people, for whom every page and browser was still rare
_WARM_CACHES = 4  # one visit in so many
_PERIODS = 8
_LEAST_PART = 30  # visits
_DEVIATIONS = 2.5
_NEAR_LIMIT, _SURPRISE = 0.7, 2  # times `judge.harm`, and times the estimate
_SHARED = np.array([Slot.WIDE_NETWORK, Slot.VERSION, Slot.TEMPLATE, Slot.PATH, Slot.REFERER_HOST])


class Population(NamedTuple):
    """A sample of views, and the rate of such views per second."""

    views: Records
    rate: float


def usual_traffic(site: SiteViews, campaign: Campaign) -> Population:
    """The sampled views from before the campaign. Once those are gone, all that no campaign explains."""
    ring, places = site.rings[Sample.PAST], site.places(Sample.PAST)
    seconds, before = site.seconds_since(Sample.PAST, -math.inf), campaign.onset - _ONSET_DOUBT
    count = len(places) - len(site.places(Sample.PAST, before))
    if not campaign.is_standing and count >= min(len(places) // 2, _LEAST_USUAL):
        places, seconds = places[:count], max(seconds - (site.clock - before), 1.0)
    places = places[ring["weight"][places] > 0]
    views = pick(ring, places[-_MOST_USUAL:])
    update_traits(site.state, site.index, views)
    return Population(views, (float(ring["weight"][places].sum()) + 1) / seconds)


def people_until(
    site: SiteViews, until: float, visit_rate: float, recent: Records, walks: bool
) -> Population:
    """The sample of people up to a time.

    If the campaign `walks` from page to page, later views are added, to stand for people with warm caches.
    """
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


def strata(firsts: Records) -> Mask:
    """Divide visits, given their first views, into parts in each of which the limit on harm must hold.

    A sender can fill the sample with fake visits, which would hide the harm done to real ones. But fakes
    come at some time or have something in common. So each period is a part, and so are all the visits that
    lack the commonest value of a term, and one of these is nearly free of fakes. Each part is a row.
    """
    if len(firsts) <= _LEAST_PART:
        return np.zeros((0, len(firsts)), np.bool_)
    times = firsts["time"] - firsts["time"].min()
    periods = (times * (_PERIODS / (times.max() + 1))).astype(np.intp)
    # The first is left out: pages and browsers were still rare when its visits came, so it always looks odd.
    rows = [periods == np.arange(1, _PERIODS)[:, None]]
    for values in firsts["keys"].T[_SHARED]:
        keys, counts = distinct(values)
        rows.append(values != keys[counts.argmax()])
    parts = np.vstack(rows)
    return parts[parts.sum(axis=1) >= _LEAST_PART]  # type: ignore[no-any-return]


def is_overhit(hit: Mask, parts: Mask, limit: float) -> bool:
    """Whether any part has more hits than chance explains, at the sample's rate or half the limit."""
    if not hit.any():
        return False
    usual = max(limit / 2, share(hit)) * parts.sum(axis=-1)
    return bool((parts[..., hit].sum(axis=-1) > usual + _DEVIATIONS * np.sqrt(usual)).any())


def is_underestimated(firsts: Records, hit: Mask, onset: float, limit: float) -> bool:
    """Whether the people who came since `onset` were in fact stopped near the limit, and far more than `hit`.

    The estimate of harm comes from a sample that a sender can distort, and this is the outcome itself.
    """
    stopped = firsts["action"][firsts["time"] >= onset] > 0
    too_many = max(_NEAR_LIMIT * limit, _SURPRISE * share(hit))
    return int(stopped.sum()) > too_many * max(len(stopped), 2 * _LEAST_PART)
