"""Rules that a web server can apply before it serves a request, with what they would hit.

A campaign with weights gets the conditions that cover most of it. One without gets lists of its convictions.
"""

import itertools

import msgspec
import numpy as np
from numpy.typing import NDArray

from tailsift.engine.layout import Action, Records, Sample
from tailsift.engine.review.adoption import MOST_RULES, NO_CONDITION, adopt, new_rule, rule_id
from tailsift.engine.review.conditions import (
    BROWSERS_ONLY,
    NO_REFERER,
    Candidate,
    candidates_for,
    exact_texts,
    listing,
)
from tailsift.engine.review.context import Review
from tailsift.engine.review.incidents import Campaign
from tailsift.engine.review.populations import is_overhit, strata
from tailsift.engine.review.sampled_views import (
    Floats,
    Keys,
    Mask,
    column,
    distinct,
    join,
    pick,
    share,
    visit_starts,
)
from tailsift.engine.review.searches import with_keys
from tailsift.engine.review.thresholds import HarmBudget, Model
from tailsift.engine.sender_policies import PREFETCH_PROXY, spared_conditions
from tailsift.engine.terms.slots import ORIGIN_SLOTS, Rarity, Sender, Slot
from tailsift.engine.terms.urls import ASSET_PATTERN
from tailsift.engine.windows.tallies import ADDRESS, PARTS
from tailsift.records import Condition, Rule

_MOST_CONDITIONS, _CANDIDATES_TRIED = 3, 12
_SETS = np.arange(1, 1 << _CANDIDATES_TRIED, dtype=np.uint16)  # of candidates, as bits
_OPTIONS = _SETS[np.bitwise_count(_SETS) <= _MOST_CONDITIONS]
_LEAST_COVERAGE = (0.3, 0.06)  # of the first rule, and what a further one must add
_LENGTH_COST = 0.005  # in coverage, so that the shorter of two rules wins
_HARM_COST = 2
_ADDRESS_RISK = 1e-5  # that a visit comes from one of a list of addresses which no visitor has used

NO_ASSETS = Condition("path", "regex", [ASSET_PATTERN], negated=True)
NO_PREFETCH = Condition("ip", "cidr", list(PREFETCH_PROXY), negated=True)
MEMBERS_FOR_A_RULE = 12  # before one names anything but addresses
_MOST_LISTED = 8  # user agents or methods that narrow a rule
_LISTED = [[Slot(slot) for slot in parts if slot >= 0 and Slot(slot).listed] for parts in PARTS.tolist()]


def campaign_rules(
    review: Review, campaign: Campaign, model: Model, views: Records, budget: HarmBudget
) -> None:
    members = pick(views, model.membership > 0.5)
    rules = _choose_rules(review, campaign, model, members, budget)
    if review.record(campaign)["is_escalated"]:
        # The allowance covers what `_unseen_harm` charges, and no visit beyond that.
        allowance = min(budget.allowance, 1.01 / (len(visit_starts(model.people.views)) + 1))
        strict = _choose_rules(review, campaign, model, members, budget._replace(allowance=allowance))
        campaign.strict = [rule for rule in strict if rule.collateral == 0]
    numbered = [rule_id(campaign, number) for number in range(MOST_RULES)]
    adopt(
        review, campaign, rules + [rule for rule in campaign.drafted if rule.id not in numbered], NO_CONDITION
    )


def _choose_rules(
    review: Review, campaign: Campaign, model: Model, members: Records, budget: HarmBudget
) -> list[Rule]:
    """Each rule is the few candidates that cover the most of what is left, within the allowance of harm."""
    people, weights = _bystanders(review, campaign, model)
    rules: list[Rule] = []
    if len(members):
        candidates = candidates_for(review.state, members, people)
        # Assets are let through, for they are not among the samples.
        left, reach = members["path"] != Rarity.ASSET.value, people["path"] != Rarity.ASSET.value
        pages, allowance, starts = left, budget.allowance, visit_starts(people)
        groups, met = strata(pick(people, starts)), np.zeros(len(starts), np.bool_)
        while len(rules) < MOST_RULES and share(left) >= _LEAST_COVERAGE[bool(rules)]:
            chosen = _best(
                candidates, left, people["visit"], weights * reach, allowance, _LEAST_COVERAGE[bool(rules)]
            )
            parts = [candidate.conditions() for candidate in chosen]
            if not (parts and all(parts)):
                break
            covered = np.logical_and.reduce([pages, *(candidate.members for candidate in chosen)])
            hit = np.logical_and.reduce([reach, *(candidate.people for candidate in chosen)])
            met |= np.logical_or.reduceat(hit, starts)
            if is_overhit(met, groups, budget.limit):
                break
            collateral = _share_of_visits(people["visit"][hit], weights[hit])
            match = [*itertools.chain(*parts), *_guards(review, chosen)]
            rules.append(new_rule(review, campaign, len(rules), match, share(covered), collateral))
            left, allowance = left & ~covered, allowance - collateral
    return rules


def _bystanders(review: Review, campaign: Campaign, model: Model) -> tuple[Records, Floats]:
    """The sampled views of people, in order of visit, and the share of all visits that each represents."""
    site, arrivals = review.site, model.people.views
    end = campaign.onset if review.model(campaign)["loads_assets"] or campaign.is_passed else site.clock + 1
    browsing = pick(site.sample(Sample.BROWSING), site.sample(Sample.BROWSING)["time"] < end)
    visits = float(arrivals["weight"][arrivals["rank"] == 0].sum()) + 1
    spans = [max(end - site.start_of(sample), 1) for sample in (Sample.ARRIVALS, Sample.BROWSING)]
    views = join(arrivals, browsing)
    weights = np.append(arrivals["weight"] / visits, browsing["weight"] / (visits * spans[1] / spans[0]))
    order = np.argsort(views["visit"], kind="stable")
    return pick(views, order), weights[order].astype(np.float64)


def _best(
    candidates: list[Candidate],
    left: Mask,
    visits: NDArray[np.uint32],
    weights: Floats,
    allowance: float,
    least: float,
) -> list[Candidate]:
    candidates = sorted(candidates, key=lambda candidate: candidate.reach - share(candidate.members & left))[
        :_CANDIDATES_TRIED
    ]
    if not candidates:
        return []
    bits = 1 << np.arange(len(candidates), dtype=np.uint16)
    options = _OPTIONS[1 << len(candidates) > _OPTIONS]

    def passes(masks: list[Mask]) -> NDArray[np.uint16]:
        return (bits[:, None] * np.array(masks)).sum(axis=0, dtype=np.uint16)  # type: ignore[no-any-return]

    def totals(passed: NDArray[np.uint16], amounts: Floats) -> Floats:
        sums = np.bincount(passed, amounts).astype(np.float64)  # with no views it gives integers
        kinds = sums.nonzero()[0].astype(np.uint16)
        return ((kinds & options[:, None] == options[:, None]) * sums[kinds]).sum(axis=1)  # type: ignore[no-any-return]

    coverage = totals(passes([candidate.members for candidate in candidates]), left / len(left))
    passed = passes([candidate.people for candidate in candidates])
    firsts = np.unique(visits.astype(np.int64) << _CANDIDATES_TRIED | passed, return_index=True)[1]
    harm = totals(passed[firsts], weights[firsts])
    visit_count = np.count_nonzero(visits[1:] != visits[:-1]) + bool(len(visits))
    harm += _unseen_harm(candidates, options[:, None] & bits > 0, int(visit_count))
    worth = coverage - _HARM_COST * harm - _LENGTH_COST * np.bitwise_count(options)
    worth[(harm > allowance) | (coverage < least)] = 0
    best = options[worth.argmax()] if worth.max() > 0 else 0
    return [candidate for bit, candidate in zip(bits.tolist(), candidates, strict=True) if best & bit]


def _unseen_harm(candidates: list[Candidate], uses: Mask, visits: int) -> Floats:
    """A sample with no hit shows little, so each option is charged up to one visit beyond those seen.

    Lists of the campaign's own values earn a discount, as do the others with them, for they seldom coincide.
    """
    one = 1 / (visits + 1)
    own = np.array([candidate.is_own for candidate in candidates])
    chances = np.array(
        [
            _ADDRESS_RISK if candidate.is_own and candidate.slot == Slot.IP else candidate.reach + one / 2
            for candidate in candidates
        ]
    )
    used = np.where(uses, chances, 1)
    return np.where(
        (uses & own).any(axis=1), np.minimum(np.sqrt(used.prod(axis=1) * used.min(axis=1)), one), one
    )


def _share_of_visits(visits: NDArray[np.uint32], weights: Floats) -> float:
    return float(weights[np.unique(visits, return_index=True)[1]].sum())


def _guards(review: Review, chosen: list[Candidate]) -> list[Condition]:
    """Conditions that keep a rule off the traffic which its collateral was not measured on."""
    slots = {candidate.slot for candidate in chosen}
    guards = [] if Slot.PATH in slots else [NO_ASSETS]
    guards += [] if Slot.USER_AGENT in slots else BROWSERS_ONLY
    guards += [] if slots.intersection(ORIGIN_SLOTS[:2]) else [NO_PREFETCH]
    return guards + spared_conditions(review.settings)


def conviction_rules(review: Review, campaign: Campaign, members: Records) -> None:
    """Make one rule for each kind of convicted segment, unless it would match a sampled person."""
    record = review.record(campaign)
    otherwise = NO_CONDITION
    rules = {rule.id: rule for rule in campaign.drafted}
    convicted = members["convicted"]
    segments = set(convicted.tolist()) - {-1}
    for segment in sorted(segments if record["members"] >= MEMBERS_FOR_A_RULE else segments & {ADDRESS}):
        views, number = pick(members, convicted == segment), MOST_RULES + segment
        is_hidden = segment == ADDRESS and any(views["from_proxy"].tolist())
        rules.pop(rule_id(campaign, number), None)
        if not is_hidden and (match := _match(review, views, segment, bool(record["of_others"]))):
            is_blocked = (
                segment == ADDRESS and len(match[0].values) == 1 and views["action"][-1] == Action.BLOCK
            )
            if segment == ADDRESS and not is_blocked and _may_match_browsers(match, record["of_others"]):
                match.append(NO_ASSETS)
            rule = new_rule(review, campaign, number, match, _coverage(members, views, segment), 0.0)
            rules[rule.id] = msgspec.structs.replace(rule, action="block") if is_blocked else rule
        elif (
            not is_hidden
            and (segment == ADDRESS or record["of_others"])
            and _has_inexact_user_agent(review, views)
        ):
            otherwise = (
                "its user agent is too long or has bytes that are no text, so a server may not match it"
            )
        elif segment == ADDRESS:
            otherwise = (
                "its address is a proxy's" if is_hidden else "people share its address and its user agent"
            )
    adopt(review, campaign, list(rules.values()), otherwise)


def _has_inexact_user_agent(review: Review, views: Records) -> bool:
    keys, _ = distinct(column(views, Slot.USER_AGENT))
    return not all(exact_texts(review.state, keys[keys != 0], Slot.USER_AGENT))


def _may_match_browsers(match: list[Condition], of_others: bool) -> bool:
    """If so, a person at the address would lose any asset that is sent without the challenge's cookie."""
    return not of_others or all(each.field != "user_agent" or each.negated for each in match)


def _coverage(members: Records, views: Records, segment: int) -> float:
    """The share of the members in these views' segments, with those that came before the conviction."""
    inside = members
    for slot in _LISTED[segment] or [Slot.PATH]:
        inside = with_keys(inside, slot, np.sort(column(views, slot)))
    return len(inside) / len(members)


def _match(review: Review, views: Records, segment: int, of_others: bool) -> list[Condition]:
    """A server does not know whom the judge trusts, so the rule names all that the views have in common."""
    own = _LISTED[segment] or [Slot.PATH] * (set(views["page"].tolist()) == {Rarity.PROBE.value})
    is_bare = segment != ADDRESS and not any(column(views, Slot.REFERER).tolist())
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
        texts = exact_texts(review.state, keys, slot)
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
    is_impostor = segment != ADDRESS and Sender.UNVERIFIED.value in views["sender"].tolist()
    return match + NO_REFERER * is_bare + spared_conditions(review.settings, search_engines=is_impostor)


def _meets_people(review: Review, views: Records, lists: dict[Slot, Keys], is_bare: bool) -> bool:
    for sample in (Sample.ARRIVALS, Sample.BROWSING):
        people = review.site.unordered(sample)
        for slot, keys in lists.items():
            people = with_keys(people, slot, keys) if len(people) else people
        if len(people):  # a sender that loads assets may itself have passed for a person
            ours = set(views["visit"].tolist())
            met = zip(people["visit"].tolist(), column(people, Slot.REFERER).tolist(), strict=True)
            if any(visit not in ours and not (is_bare and referer) for visit, referer in met):
                return True
    return False
