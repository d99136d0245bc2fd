"""Rules that a web server can apply before it serves a request, with what they would hit."""

import itertools
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.layout import Rarity, Records, Sample
from tailsift.engine.review.campaign import Campaign
from tailsift.engine.review.case import Case
from tailsift.engine.review.conditions import BROWSERS_ONLY, Test, tests_for
from tailsift.engine.review.model import Model, Stakes
from tailsift.engine.review.strata import is_overhit, strata
from tailsift.engine.review.views import Floats, Mask, join, pick, share, visit_starts
from tailsift.engine.senders import PREFETCH_PROXY, spared_conditions
from tailsift.engine.sites import OVERFLOW_NAME
from tailsift.engine.terms.layout import ORIGIN_SLOTS, Slot
from tailsift.engine.terms.paths import ASSET_PATTERN
from tailsift.records import Condition, Rule

MOST_RULES, _MOST_TESTS, _TESTS_TRIED = 3, 3, 12
_SETS = np.arange(1, 1 << _TESTS_TRIED, dtype=np.uint16)  # of tests, as bits
_OPTIONS = _SETS[np.bitwise_count(_SETS) <= _MOST_TESTS]
_LEAST_COVERAGE = (0.3, 0.06)  # of the first rule, and what a further one must add
_TEST_COST = 0.005  # in coverage, so that the shorter of two rules wins
_HARM_COST = 2
_ADDRESS_RISK = 1e-5  # that a visit comes from one of a list of addresses which no visitor has used
_NEVER = datetime.fromtimestamp(0, UTC)

NO_ASSETS = Condition("path", "regex", [ASSET_PATTERN], negated=True)
NO_PREFETCH = Condition("ip", "cidr", list(PREFETCH_PROXY), negated=True)
NO_CONDITION = "no condition that a web server can check tells it from people"


def campaign_rules(case: Case, campaign: Campaign, model: Model, views: Records, stakes: Stakes) -> None:
    """Each rule is the few tests that cover the most of what is left, within the allowance of harm."""
    members = pick(views, model.membership > 0.5)
    numbered = [rule_id(campaign, number) for number in range(MOST_RULES)]
    people, weights = _bystanders(case, campaign, model)
    rules: list[Rule] = []
    if len(members):
        tests = tests_for(case.state, members, people)
        # Assets are let through, for they are not among the samples.
        left, reach = members["path"] != Rarity.ASSET.value, people["path"] != Rarity.ASSET.value
        pages, allowance, starts = left, stakes.allowance, visit_starts(people)
        groups, met = strata(pick(people, starts)), np.zeros(len(starts), np.bool_)
        while len(rules) < MOST_RULES:
            chosen = _best(
                tests, left, people["visit"], weights * reach, allowance, _LEAST_COVERAGE[bool(rules)]
            )
            parts = [test.conditions() for test in chosen]
            if not (parts and all(parts)):
                break
            covered = np.logical_and.reduce([pages, *(test.members for test in chosen)])
            hit = np.logical_and.reduce([reach, *(test.people for test in chosen)])
            met |= np.logical_or.reduceat(hit, starts)
            if any(is_overhit(met, group, stakes.limit) for group in groups):
                break
            collateral = _share_of_visits(people["visit"][hit], weights[hit])
            match = [*itertools.chain(*parts), *_guards(case, chosen)]
            rules.append(new_rule(case, campaign, len(rules), match, share(covered), collateral))
            left, allowance = left & ~covered, allowance - collateral
    adopt(case, campaign, rules + [rule for rule in campaign.rules if rule.id not in numbered], NO_CONDITION)


def adopt(case: Case, campaign: Campaign, rules: list[Rule], otherwise: str) -> None:
    """`otherwise` says why there are none."""
    if case.book.name == OVERFLOW_NAME:
        rules, otherwise = [], "it is on one of several small sites"
    case.set_rules(campaign, rules)
    campaign.no_rule = None if rules else otherwise


def rule_id(campaign: Campaign, number: int) -> str:
    return f"{campaign.id}-{number + 1}"


def new_rule(
    case: Case, campaign: Campaign, number: int, match: list[Condition], coverage: float, collateral: float
) -> Rule:
    return Rule(
        id=rule_id(campaign, number),
        incident=campaign.id,
        site=case.book.name,
        action="challenge",
        since=_NEVER,
        until=_NEVER,
        match=match,
        coverage=round(coverage, 4),
        collateral=round(collateral, 5),
    )


def _bystanders(case: Case, campaign: Campaign, model: Model) -> tuple[Records, Floats]:
    """All that a rule would meet of people's visits, by visit, and each view's share of the visits."""
    site, arrivals = case.site, model.people.views
    end = campaign.onset if case.model(campaign)["loads_assets"] else site.clock + 1
    browsing = pick(site.sample(Sample.BROWSING), site.sample(Sample.BROWSING)["time"] < end)
    visits = float(arrivals["weight"][arrivals["rank"] == 0].sum()) + 1
    spans = [max(end - site.start_of(sample), 1) for sample in (Sample.ARRIVALS, Sample.BROWSING)]
    views = join(arrivals, browsing)
    weights = np.append(arrivals["weight"] / visits, browsing["weight"] / (visits * spans[1] / spans[0]))
    order = np.argsort(views["visit"], kind="stable")
    return pick(views, order), weights[order].astype(np.float64)


def _best(
    tests: list[Test], left: Mask, visits: NDArray[np.uint32], weights: Floats, allowance: float, least: float
) -> list[Test]:
    tests = sorted(tests, key=lambda test: share(test.people) - share(test.members & left))[:_TESTS_TRIED]
    if not tests:
        return []
    bits = 1 << np.arange(len(tests), dtype=np.uint16)
    options = _OPTIONS[1 << len(tests) > _OPTIONS]

    def passes(masks: list[Mask]) -> NDArray[np.uint16]:
        return (bits[:, None] * np.array(masks)).sum(axis=0, dtype=np.uint16)  # type: ignore[no-any-return]

    def totals(passed: NDArray[np.uint16], amounts: Floats) -> Floats:
        sums = np.bincount(passed, amounts).astype(np.float64)  # with no views it gives integers
        kinds = sums.nonzero()[0].astype(np.uint16)
        return ((kinds & options[:, None] == options[:, None]) * sums[kinds]).sum(axis=1)  # type: ignore[no-any-return]

    coverage = totals(passes([test.members for test in tests]), left / len(left))
    passed = passes([test.people for test in tests])
    firsts = np.unique(visits.astype(np.int64) << _TESTS_TRIED | passed, return_index=True)[1]
    harm = totals(passed[firsts], weights[firsts])
    visit_count = np.count_nonzero(visits[1:] != visits[:-1]) + bool(len(visits))
    harm += _unseen_harm(tests, options[:, None] & bits > 0, int(visit_count))
    worth = coverage - _HARM_COST * harm - _TEST_COST * np.bitwise_count(options)
    worth[(harm > allowance) | (coverage < least)] = 0
    best = options[worth.argmax()] if worth.max() > 0 else 0
    return [test for bit, test in zip(bits.tolist(), tests, strict=True) if best & bit]


def _unseen_harm(tests: list[Test], uses: Mask, visits: int) -> Floats:
    """A sample with no hit shows little, so each option is charged up to one visit beyond those seen.

    Tests on the campaign's own values earn a discount, as do the others with them, for they seldom coincide.
    """
    one = 1 / (visits + 1)
    own = np.array([test.is_own for test in tests])
    chances = np.array(
        [
            _ADDRESS_RISK if test.is_own and test.slot == Slot.IP else share(test.people) + one / 2
            for test in tests
        ]
    )
    used = np.where(uses, chances, 1)
    return np.where(
        (uses & own).any(axis=1), np.minimum(np.sqrt(used.prod(axis=1) * used.min(axis=1)), one), one
    )


def _share_of_visits(visits: NDArray[np.uint32], weights: Floats) -> float:
    return float(weights[np.unique(visits, return_index=True)[1]].sum())


def _guards(case: Case, chosen: list[Test]) -> list[Condition]:
    """Conditions that keep a rule off the traffic which its collateral was not measured on."""
    slots = {test.slot for test in chosen}
    guards = [] if Slot.PATH in slots else [NO_ASSETS]
    guards += [] if Slot.USER_AGENT in slots else BROWSERS_ONLY
    guards += [] if slots.intersection(ORIGIN_SLOTS[:2]) else [NO_PREFETCH]
    return guards + spared_conditions(case.settings)
