"""Chooses the members that a campaign's weights are learned from, and adopts the result."""

import math

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.judge.behaviours import AUTOMATION, HARMS, floods, hurried, knocks, no_assets
from tailsift.engine.judge.evidence import ONE_SOURCE, SWARM
from tailsift.engine.judge.segment_tests import LEAST_VIEWS
from tailsift.engine.judge.visits import FEW_PAGES
from tailsift.engine.layout import HORIZONS, HOURS, WINDOW, Records, Sample
from tailsift.engine.review.context import PATIENCE, Review
from tailsift.engine.review.descriptions import describe
from tailsift.engine.review.incidents import Campaign
from tailsift.engine.review.populations import people_until, usual_traffic
from tailsift.engine.review.rules import campaign_rules
from tailsift.engine.review.sampled_views import (
    Floats,
    Mask,
    SiteViews,
    among,
    column,
    distinct,
    in_segment,
    pages,
    pick,
    repeats,
    share,
)
from tailsift.engine.review.thresholds import HarmBudget, Model, fit, install
from tailsift.engine.terms.slots import Arrival, Slot
from tailsift.engine.windows.tallies import SETTLING

_MOST_VIEWS = 1024
_RATE_MEMBERS = 20  # a campaign's present rate is taken over about this many
_GROWTH, _SLOW_GROWTH, _LEAST_WAIT, _LONGEST_WAIT = 0.6, 3, 8, 50_000  # in members, between fits
_JUMP, _ENDED = 4, 0.1  # multiples of its rate that call for a new fit, and that mean it has stopped
# A campaign's strength is its new addresses for each visit by a person. At 1 it may cost half of
# `judge.harm`, and it may cost the rest as it overwhelms the site.
WEAK, _OVERWHELMING = 0.5, (10, 40)
_LATELY = 5  # times its memory
_VERIFIED = (20, 80)  # the least and the most of its latest members that are checked
_MANY_PEOPLE = 200
_NOTABLE_SHARE = 0.2  # the share of its members that must load assets, or walk, for that to be allowed for
_BROAD = 0.25  # distinct pages for each view
_LEAST_CORE = 0.1  # the least share of its members that its segment is taken to hold
_COST = 10_000  # of a fit, in requests


def unexplained(review: Review, since: float, but: int = 0) -> tuple[Records, NDArray[np.intp]]:
    """The recent views that belong to no campaign with weights, or to the one whose serial is `but`."""
    ring, places = review.site.rings[Sample.RECENT], review.site.places(Sample.RECENT, since)
    records, serials = review.records, ring["campaign_serial"][places]
    is_free = ring["convicted"][places] != 0  # a convicted address needs no weights
    is_free &= ~(ring["is_pardoned"] & ring["followed"])[places]  # they may be decoys
    for serial in records["serial"][records["has_model"] & ~records["is_crowd"]].tolist():
        is_free &= (serials != serial) | (serial == but) | (ring["membership"][places] < 0.5)
    return pick(ring, places[is_free]), places[is_free]


def is_stale(review: Review, campaign: Campaign) -> bool:
    """Whether it has grown or shrunk since its last fit, or more is known about people."""
    record, model = review.record(campaign), review.model(campaign)
    if record["members"] >= record["due_members"] or model["cleared"] >= model["due_cleared"]:
        return True
    if not campaign.fitted_load / _JUMP < record["load"] < record["due_load"]:
        return True
    # On a quiet site, each further person is worth more to a fit than hundreds of members.
    return (
        0 < 1.25 * campaign.examples < min(int(review.site.record["sampled"][Sample.ARRIVALS]), _MANY_PEOPLE)
    )


def renders(site: SiteViews, members: Records, visit_rate: float) -> bool:
    """Whether far more members load assets than people could explain, on too many pages for a crowd."""
    rendering = pick(members, members["followed"])
    people = visit_rate * (site.clock - float(members["time"][0]) + 1)
    is_many = len(rendering) - 2 * people > max(_NOTABLE_SHARE * len(members), LEAST_VIEWS)
    return site.has_assets and is_many and _is_broad(rendering)


def refit(review: Review, campaign: Campaign) -> bool:
    """Fit again, or close the campaign and return False. Weights can drift, so members must still do harm."""
    if review.is_over_budget and review.record(campaign)["load"] <= campaign.fitted_load / _JUMP:
        review.close(campaign)
        return False
    model, members = review.model(campaign), review.members(campaign, 2 * _VERIFIED[1])
    members = pick(members, ~(members["is_pardoned"] & members["followed"]))
    members = pick(members, members["time"] <= review.site.clock - SETTLING)[-_VERIFIED[1] :]
    if len(members) >= _VERIFIED[0] and not review.record(campaign)["is_crowd"]:
        # While it is taken to load assets, nothing clears a person, so that must end as soon as it stops.
        model["loads_assets"] &= share(members["marks"] >> no_assets & 1 == 0) > _NOTABLE_SHARE
        model["loads_assets"] |= renders(review.site, members, campaign.visit_rate)
        is_harmful = (
            _is_broad(members) if model["loads_assets"] else share(members["marks"] & HARMS != 0) > 0.3
        )
        if model["loads_assets"] and not review.record(campaign)["marks"] >> ONE_SOURCE & 1:
            is_harmful &= _show_signs(members, int(review.record(campaign)["marks"]) & AUTOMATION)
        if not is_harmful or _core_share(members, campaign) == 0:
            review.close(campaign)
            return False
    return fit_campaign(review, campaign, rounds=1)


def _show_signs(members: Records, signs: int) -> bool:
    """Whether the members still show the signs of automation by which the campaign was found."""
    if (
        signs >> hurried & 1
        and share((members["rank"] > FEW_PAGES) & (members["marks"] & HARMS != 0)) > _NOTABLE_SHARE
    ):
        return True
    return share(members["marks"][members["rank"] == 0] & signs != 0) > _NOTABLE_SHARE


def fit_campaign(review: Review, campaign: Campaign, rounds: int) -> bool:
    """Fit and install the campaign's weights. If it proves too small, close it and return False."""
    site, record, ring = review.site, review.record(campaign), review.site.rings[Sample.RECENT]
    acts_like_people = bool(review.model(campaign)["loads_assets"] or record["is_crowd"])
    views, places = unexplained(review, campaign.onset, but=campaign.serial)
    lately = max(campaign.onset, site.clock - max(_LATELY * float(record["memory"]), HORIZONS[WINDOW]))
    arrivals = _arrivals(pick(views, views["time"] >= lately), campaign, acts_like_people)
    arrivals /= site.seconds_since(Sample.RECENT, lately)
    if len(views) > _MOST_VIEWS // 2:
        # Of the older views only its members are kept, so that a slow campaign has enough of them.
        is_kept = (views["campaign_serial"] == campaign.serial) & (views["membership"] > 0.3)
        is_kept[-_MOST_VIEWS // 2 :] = True
        kept = np.flatnonzero(is_kept)[-_MOST_VIEWS:]
        views, places = pick(views, kept), places[kept]
    can_belong, membership = _candidates(review, campaign, views)
    review.spend(_COST)
    if membership.sum() >= LEAST_VIEWS:
        seconds = site.seconds_since(Sample.RECENT, float(views["time"][0]))
        # Those who pass join no sample of people, so later people would lack the very ones that it hits.
        is_biased = acts_like_people or campaign.is_passed
        rate, until = (campaign.visit_rate, campaign.onset) if is_biased else (site.visit_rate, site.clock)
        goes_on = (
            can_belong
            & (views["rank"] > 0)
            & among(views["visit"], np.sort(views["visit"][membership > 0.5]))
        )
        walks = bool(goes_on.sum() > _NOTABLE_SHARE * membership.sum())
        if not (walks or acts_like_people):  # then whoever follows a link is a person with a warm cache
            can_belong &= views["arrival"] != Arrival.FETCHED.value
            membership *= can_belong
        people, usual = people_until(site, until, rate, views, walks), usual_traffic(site, campaign)
        model = fit(views, seconds, membership, can_belong, people, usual, rounds)
        membership = model.membership
    if membership.sum() < LEAST_VIEWS or _may_be_readers(review, campaign, pick(views, membership > 0.5)):
        review.close(campaign)
        return False

    is_ours = (views["campaign_serial"] == campaign.serial) | (
        membership > np.minimum(views["membership"], 0.5)
    )
    ring["membership"][places[is_ours]] = membership[is_ours]
    ring["campaign_serial"][places[is_ours]] = campaign.serial
    review.enlist(campaign, places[membership > 0.5])
    # A few busy addresses can be stopped without touching anyone else, so only their number counts.
    uses = np.where(views["from_proxy"], 1, repeats(column(views, Slot.IP)))
    addresses, single = (
        float(membership @ (views["weight"] * part)) / seconds for part in (1 / uses, uses == 1)
    )
    # Weights can drift on to robots that were always there, so only a real rise justifies any challenge.
    before = (
        usual.rate
        * _arrivals(usual.views, campaign, acts_like_people)
        / float(usual.views["weight"].sum() + 1)
    )
    core = max(_core_share(pick(views, membership > 0.5), campaign), _LEAST_CORE)
    strength = min(addresses, 2 * max(arrivals - before, 0) / core) / rate
    # Convictions cannot take over a fleet that loads assets, so it is not dropped for a dip in its strength.
    least = WEAK / 2 if campaign.peak_rate and review.model(campaign)["loads_assets"] else WEAK
    if strength < least or (campaign.is_standing and single < 2 * SWARM * rate):
        review.close(campaign)  # convictions deal with such campaigns, at no risk to people
        return False
    _adopt(review, campaign, model, views, strength)
    return True


def _candidates(review: Review, campaign: Campaign, views: Records) -> tuple[Mask, Floats]:
    """Which views may be members, and the membership that each starts from."""
    record, model = review.record(campaign), review.model(campaign)
    is_ours, can_belong = views["campaign_serial"] == campaign.serial, np.ones(len(views), np.bool_)
    if not record["is_crowd"]:  # two attacks at once stay apart if their harms differ
        can_belong &= views["risks"] >> knocks & 1 == 1 if record["marks"] >> knocks & 1 else views["is_read"]
    harms = int(record["marks"]) & HARMS
    if harms and not (harms & ~AUTOMATION or record["is_crowd"]):  # nor is a scan joined by mere readers
        can_belong &= views["risks"] & harms != 0
    if not (record["is_crowd"] or model["loads_assets"]):
        may_stay = is_ours & ~views["went_on"] & (review.site.has_assets or not campaign.is_standing)
        can_belong &= ~views["followed"] & ((views["marks"] & HARMS != 0) | may_stay)
    membership = views["membership"].astype(np.float64) * is_ours
    if campaign.is_standing and review.site.has_assets and not model["loads_assets"]:
        # There is no past to tell it from, so it is taken to be all that arrives as a swarm does.
        membership = np.maximum(membership, 0.9 * _are_strangers(views))
        past = review.site.unordered(Sample.PAST)
        past["weight"][_are_strangers(past)] = 0
    return can_belong, membership * can_belong


def _are_strangers(views: Records) -> Mask:
    """A swarm sends one view from each address, and loads nothing."""
    is_dead_end = (views["rank"] == 0) & (views["marks"] >> floods & 1 == 1)
    return is_dead_end & (repeats(column(views, Slot.IP)) == 1)  # type: ignore[no-any-return]


def _may_be_readers(review: Review, campaign: Campaign, members: Records) -> bool:
    """Without assets in the log, people who follow a mail's few links look like a flood from nowhere."""
    record, members = review.record(campaign), members[-_VERIFIED[1] :]
    if review.site.has_assets or record["is_crowd"] or record["marks"] >> ONE_SOURCE & 1:
        return False
    return share(members["marks"] & HARMS & AUTOMATION != 0) < _NOTABLE_SHARE and not _is_broad(
        members, 2 * _BROAD
    )


def _is_broad(views: Records, least: float = _BROAD) -> bool:
    return len(distinct(pages(views))[0]) > least * min(len(views), _VERIFIED[1])


def _arrivals(views: Records, campaign: Campaign, with_people: bool) -> float:
    """Count the views in the campaign's segment. Each further view of a visit counts for less."""
    views = pick(views, in_segment(views, campaign.segment) & (~views["followed"] | with_people))
    return float(views["weight"] @ np.where(views["from_proxy"], 1, 1 / (views["rank"] + 1.0)))


def _core_share(members: Records, campaign: Campaign) -> float:
    """The share of its views, or of its visits if more, that are in the segment which raised the alarm."""
    inside = in_segment(members, campaign.segment)
    return max(share(inside), share(inside[members["rank"] == 0]))


def _adopt(review: Review, campaign: Campaign, model: Model, views: Records, addresses: float) -> None:
    record, installed, harm = review.record(campaign), review.model(campaign), review.settings.judge.harm
    strength, acts = min(addresses, 1) ** 2, not record["is_crowd"]
    spent = sum(other.harm for other in review.open_campaigns() if other is not campaign)
    earned = strength * float(np.interp(addresses, _OVERWHELMING, (0.5, 1)))
    budget = HarmBudget(min(harm * earned, max(harm - spent, 0)), harm, strength)
    installed["due_cleared"] = 1.5 * installed["cleared"] + 3
    install(
        model, campaign, installed, review.state.terms, budget if acts else None, bool(record["is_escalated"])
    )
    is_blind = campaign.is_standing and not review.site.has_assets
    if is_blind or (installed["loads_assets"] and not record["marks"] >> ONE_SOURCE & 1):
        installed["block_weight"] = math.inf  # nothing would clear a person who was taken for it

    memory = max(_RATE_MEMBERS / model.rate, 10)
    if campaign.peak_rate:
        record["load"] *= memory / record["memory"]
    else:
        record["members"] = model.membership.sum()
        record["load"] = model.rate * memory
        record["running_at"] = review.site.clock
    record["memory"], campaign.peak_rate = memory, max(campaign.peak_rate, model.rate)
    # Its peak may have been a burst. While it rivals the site's visits, an attack has not ended.
    least_rate = _ENDED * campaign.peak_rate
    record["least_load"] = memory * (min(least_rate, max(model.people.rate, 0.05)) if acts else least_rate)
    campaign.patience = min(max(PATIENCE, 10 * memory), 2.0 * HORIZONS[HOURS])
    growth = _GROWTH if acts and not review.is_over_budget else _SLOW_GROWTH
    record["due_members"] = record["members"] + min(
        max(growth * record["members"], _LEAST_WAIT), _LONGEST_WAIT
    )
    campaign.fitted_load = model.rate * memory
    record["due_load"] = _JUMP * max(record["load"], model.rate * memory)
    campaign.examples = (
        0 if review.is_over_budget or not acts else int(review.site.record["sampled"][Sample.ARRIVALS])
    )

    describe(
        review, campaign, pick(views, model.membership >= model.membership.max() / 2), model.people.views
    )
    if acts:
        campaign_rules(review, campaign, model, views, budget)
