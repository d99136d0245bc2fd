"""Incidents that an operator has said are wrong.

A dismissed campaign goes on gathering its traffic, so that this raises no new alarm, but its requests are
allowed and nothing of it is published. Its members also leave a profile. A later campaign that fits the
profile is dismissed as it opens, and a dismissed one that stops fitting it is an incident again.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tailsift.engine.judge.behaviours import fails, knocks, probes
from tailsift.engine.layout import FIRST_CAMPAIGN, Records
from tailsift.engine.review.context import Review
from tailsift.engine.review.incidents import Campaign, Dismissal, Profile, Stage, report
from tailsift.engine.review.sampled_views import Floats, Keys, among, column, distinct, share
from tailsift.engine.terms.slots import Slot
from tailsift.records import Correction, Incident, Rule

_SENDER = (Slot.IP, Slot.USER_AGENT)
_REST = (Slot.NETWORK, Slot.ASN, Slot.JA4, Slot.SECTION, Slot.QUERY_KEY, Slot.REFERER_HOST)
_GRAVE_HARMS = 1 << probes | 1 << knocks | 1 << fails
_FEWEST_MEMBERS, _MOST_MEMBERS = 4, 512
_STEADY = 0.95  # The share of the later members whose value the earlier ones had too.
_STRAY = 0.02  # A rarer value may be that of a person who was taken for a member.
_FITTING = 0.7  # The share of a campaign's members that must fit a profile.
# A sender stands out with this share of a campaign, and this multiple of the dismissed one's busiest.
_LARGE_SHARE, _BUSIER = 0.25, 3


def set_dismissals(review: Review, wanted: Sequence[Correction]) -> list[Incident]:
    """Make the site's dismissals those of `wanted` that name one of its incidents."""
    known, ids = review.known, {each.id for each in wanted}
    known.dismissals = [each for each in known.dismissals if each.id in ids]
    new = {each.incident: each.id for each in wanted if each.id not in {old.id for old in known.dismissals}}
    incidents = []
    for place, campaign in known.campaigns.items():
        dismissal = campaign.dismissal if campaign.dismissal in ids else ""
        if campaign.id in new and place >= FIRST_CAMPAIGN:
            dismissal = new[campaign.id]
            known.dismissals.append(Dismissal(dismissal, _profile(review, campaign)))
        was_dismissed, campaign.dismissal = bool(campaign.dismissal), dismissal
        if was_dismissed != bool(dismissal) and _is_open(review, campaign):
            incidents.append(_report(review, campaign, "close" if dismissal else "open"))
    return incidents


def screen(review: Review, published: list[Incident | Rule]) -> list[Incident | Rule]:
    """What to publish after a review of a site that has dismissals."""
    dismissals = {each.id: each for each in review.known.dismissals}
    opened = {each.id for each in published if isinstance(each, Incident) and each.state == "open"}
    with_rules = {each.incident for each in published if isinstance(each, Rule)}
    hidden, added, now = set[str](), list[Incident | Rule](), review.now
    for place, campaign in review.known.campaigns.items():
        live_rules = [rule for rule in campaign.rules if rule.until > now]
        is_new = campaign.id in opened or (campaign.id in with_rules and not _is_open(review, campaign))
        if campaign.dismissal:
            hidden.add(campaign.id)
            if _is_open(review, campaign) and _has_changed(review, campaign, dismissals[campaign.dismissal]):
                campaign.dismissal = ""
                added += [*live_rules, _report(review, campaign, "open")]
        elif is_new and place >= FIRST_CAMPAIGN and not review.record(campaign)["is_crowd"]:
            members = review.members(campaign, _MOST_MEMBERS)
            fitting = (each.id for each in dismissals.values() if _fits(members, each.profile))
            if dismissal := next(fitting, ""):
                campaign.dismissal = dismissal
                hidden.add(campaign.id)
                added += [replace(rule, since=now, until=now) for rule in live_rules]
    kept = [
        each for each in published if (each.incident if isinstance(each, Rule) else each.id) not in hidden
    ]
    return kept + added


def _is_open(review: Review, campaign: Campaign) -> bool:
    record = review.record(campaign)
    return bool(record["is_open"] and record["serial"] == campaign.serial)


def _report(review: Review, campaign: Campaign, state: Stage) -> Incident:
    now = review.now
    incident = report(review.known, campaign, review.record(campaign), now, state)
    return replace(incident, rules=[], no_rule="it was dismissed") if campaign.dismissal else incident


def _has_changed(review: Review, campaign: Campaign, dismissal: Dismissal) -> bool:
    # The members of an old incident have left the samples, so its profile is made when it returns.
    dismissal.profile = dismissal.profile or _profile(review, campaign)
    members = review.members(campaign, _MOST_MEMBERS)
    return len(members) >= _FEWEST_MEMBERS and not _fits(members, dismissal.profile)


def _profile(review: Review, campaign: Campaign) -> Profile | None:
    members = review.members(campaign, _MOST_MEMBERS)
    if len(members) < _FEWEST_MEMBERS:
        return None
    profile = Profile(harms=int(np.bitwise_or.reduce(members["marks"])) & _GRAVE_HARMS)
    senders = _SENDER[1:] if members["from_proxy"].any() else _SENDER
    for slot in (*senders, Slot.METHOD, *_REST):
        if slot in _REST and Slot.IP.kind in profile.values:
            break  # Known addresses may go on to other pages.
        earlier, later = np.array_split(keys := column(members, slot), 2)
        values, counts = distinct(keys)
        values = values[(counts >= _STRAY * len(keys)) | (slot in senders)]
        if share(among(later, np.sort(earlier)) & among(later, values)) >= _STEADY:
            profile.values[slot.kind] = values.tolist()
        elif slot in senders:
            profile.busiest[slot.kind] = float(_views_by_value(members, keys).max())
    return profile


def _fits(members: Records, profile: Profile | None) -> bool:
    if not (profile and len(members)):
        return False
    fits, total = members["marks"] & (_GRAVE_HARMS & ~profile.harms) == 0, float(members["weight"].sum())
    for slot in (*_SENDER, Slot.METHOD, *_REST):
        keys = column(members, slot)
        if slot.kind in profile.values:
            fits &= among(keys, np.array(profile.values[slot.kind], np.uint32))
        elif slot.kind in profile.busiest:
            most = max(_BUSIER * profile.busiest[slot.kind], _LARGE_SHARE * total)
            fits &= _views_by_value(members, keys) <= most
    return float(members["weight"][fits].sum()) >= _FITTING * total


def _views_by_value(members: Records, keys: Keys) -> Floats:
    """For each member, the views that those with its value stand for."""
    groups = np.unique(keys, return_inverse=True)[1]
    return np.bincount(groups, members["weight"])[groups].astype(np.float64)
