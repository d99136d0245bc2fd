"""Rules that list the convicted segments of a campaign."""

import msgspec
import numpy as np

from tailsift.engine.layout import Action, Records, Sample
from tailsift.engine.review.campaign import Campaign
from tailsift.engine.review.conditions import BROWSERS_ONLY, NO_REFERER, exact_texts, listing
from tailsift.engine.review.context import Review
from tailsift.engine.review.rules import (
    MOST_RULES,
    NO_ASSETS,
    NO_CONDITION,
    NO_PREFETCH,
    adopt,
    new_rule,
    rule_id,
)
from tailsift.engine.review.views import Keys, among, column, distinct, pick, share
from tailsift.engine.senders import spared_conditions
from tailsift.engine.terms.slots import ORIGIN_SLOTS, Rarity, Sender, Slot
from tailsift.engine.windows.tallies import ADDRESS, PARTS
from tailsift.records import Condition

MEMBERS_FOR_A_RULE = 12  # before one names anything but addresses
_MOST_LISTED = 8  # user agents or methods that narrow a rule
_LISTED = [[Slot(slot) for slot in parts if slot >= 0 and Slot(slot).listed] for parts in PARTS.tolist()]


def conviction_rules(review: Review, campaign: Campaign, members: Records) -> None:
    """Make one rule for each kind of convicted segment, unless it would match a sampled person."""
    record = review.record(campaign)
    otherwise = NO_CONDITION
    rules = {rule.id: rule for rule in campaign.rules}
    segments = set(members["convicted"].tolist()) - {-1}
    for segment in sorted(segments if record["members"] >= MEMBERS_FOR_A_RULE else segments & {ADDRESS}):
        views, number = pick(members, members["convicted"] == segment), MOST_RULES + segment
        is_hidden = segment == ADDRESS and views["from_proxy"].any()
        rules.pop(rule_id(campaign, number), None)
        if not is_hidden and (match := _match(review, views, segment, bool(record["of_others"]))):
            rule = new_rule(review, campaign, number, match, _coverage(members, views, segment), 0.0)
            is_blocked = (
                segment == ADDRESS and len(match[0].values) == 1 and views["action"][-1] == Action.BLOCK
            )
            rules[rule.id] = msgspec.structs.replace(rule, action="block") if is_blocked else rule
        elif segment == ADDRESS:
            otherwise = (
                "its address is a proxy's" if is_hidden else "people share its address and its user agent"
            )
    adopt(review, campaign, list(rules.values()), otherwise)


def _coverage(members: Records, views: Records, segment: int) -> float:
    """The share of the members in these views' segments, with those that came before the conviction."""
    inside = np.ones(len(members), np.bool_)
    for slot in _LISTED[segment] or [Slot.PATH]:
        inside &= among(column(members, slot), np.sort(column(views, slot)))
    return share(inside)


def _match(review: Review, views: Records, segment: int, of_others: bool) -> list[Condition]:
    """A server does not know whom the judge trusts, so the rule names all that the views have in common."""
    own = _LISTED[segment] or [Slot.PATH] * bool((views["page"] == Rarity.PROBE.value).all())
    is_bare = segment != ADDRESS and not column(views, Slot.REFERER).any()
    # A rule on a browser's user agent alone would match people. So would one on a page that has links to it.
    is_by_sender = bool(own) and (own[0] in ORIGIN_SLOTS or own == [Slot.USER_AGENT, Slot.PATH])
    if not (is_by_sender or (own and of_others) or (is_bare and Slot.PATH in own)):
        return []
    match, lists = list[Condition](), dict[Slot, Keys]()
    for slot in dict.fromkeys([*own, Slot.USER_AGENT, Slot.METHOD]):
        latest = list(dict.fromkeys(column(views, slot)[::-1].tolist()))
        if slot not in own and len(latest) > _MOST_LISTED:
            continue
        keys = np.array(sorted(latest[: slot.listed]), np.uint32)
        texts = exact_texts(review.state, keys)
        # Every visitor sends GETs, so to list them spares nobody, and would let the sender's posts through.
        if slot in own or (all(texts) and not (slot == Slot.METHOD and "GET" in texts)):
            if not (conditions := listing(slot, texts)):
                return []
            match, lists[slot] = match + conditions, keys
    if segment != ADDRESS and Slot.USER_AGENT not in lists:
        if of_others:
            return []
        match += BROWSERS_ONLY
    if not of_others and _meets_people(review, views, lists, is_bare):
        return []
    if segment != ADDRESS and not of_others:
        match += [NO_ASSETS] * (Slot.PATH not in own) + [NO_PREFETCH] * (own[0] != Slot.NETWORK)
    is_impostor = segment != ADDRESS and bool((views["sender"] == Sender.UNVERIFIED.value).any())
    return match + NO_REFERER * is_bare + spared_conditions(review.settings, search_engines=is_impostor)


def _meets_people(review: Review, views: Records, lists: dict[Slot, Keys], is_bare: bool) -> bool:
    for sample in (Sample.ARRIVALS, Sample.BROWSING):
        people = review.site.unordered(sample)
        for slot, keys in lists.items():
            people = pick(people, among(column(people, slot), keys)) if len(people) else people
        if len(people):  # a sender that loads assets may itself have passed for a person
            is_other = ~among(people["visit"], distinct(views["visit"])[0])
            if (is_other & ((column(people, Slot.REFERER) == 0) | (not is_bare))).any():
                return True
    return False
