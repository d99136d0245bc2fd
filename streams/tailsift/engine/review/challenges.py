"""Measures how many of each incident's and each rule's challenges are passed.

The log does not say what refused a request, so the sampled refusals are matched against the rules.
"""

import functools
from collections.abc import Callable

import numpy as np

from tailsift.clauses import clause_of, value_test
from tailsift.engine.judge.samples import texts_of
from tailsift.engine.layout import Action, Records, Sample, State
from tailsift.engine.review.context import Review
from tailsift.engine.review.incidents import Campaign, Request
from tailsift.engine.review.sampled_views import Mask, column, pick
from tailsift.engine.terms.slots import Slot, slots_of
from tailsift.records import Condition, Rule

SOLVING_SECONDS = 20  # that a client is given to pass, and to show what it does next
_SLOTS = {slot.field: slots_of(slot.field)[0] for slot in Slot if slot.listed and slot.field != "url"}
_SLOTS |= {"path": Slot.PATH, "query": Slot.URL}


def requests_of(state: State, views: Records) -> list[Request]:
    """The fields that rules test. A query lacks its tracking parameters, and an IPv6 address is a /64."""
    texts = {
        field: [text or "" for text in texts_of(state, column(views, slot))] for field, slot in _SLOTS.items()
    }
    texts["ip"] = [text.partition("/")[0] for text in texts["ip"]]
    texts["query"] = [text.partition("?")[2] for text in texts["query"]]
    return [dict(zip(texts, values, strict=True)) for values in zip(*texts.values(), strict=True)]


def matching(match: list[Condition], requests: list[Request]) -> Mask:
    rows = list(range(len(requests)))
    for each in match:
        if rows:
            holds = _test(each.field, each.op, tuple(each.values), each.negated)
            rows = [row for row in rows if holds(requests[row][each.field]) != each.negated]
    matches = np.zeros(len(requests), np.bool_)
    matches[rows] = True
    return matches


@functools.lru_cache(256)
def _test(field: str, op: str, values: tuple[str, ...], negated: bool) -> Callable[[str], bool]:
    return value_test(clause_of(Condition(field, op, list(values), negated)))  # type: ignore[arg-type]


def live_rules(review: Review, campaign: Campaign, action: str) -> list[Rule]:
    now = review.now
    return [rule for rule in campaign.rules if rule.action == action and rule.until > now]


def challenges_of(
    review: Review, campaign: Campaign, views: Records, requests: list[Request]
) -> dict[str, Mask]:
    """Which refusals were challenges by each of the campaign's rules, by id. Under "" are all of its own."""
    could_pass = np.ones(len(views), np.bool_)
    for rule in live_rules(review, campaign, "block"):
        could_pass &= ~matching(rule.match, requests) | views["passed"]
    found = {
        rule.id: matching(rule.match, requests) & could_pass & (views["time"] >= campaign.onset)
        for rule in live_rules(review, campaign, "challenge")
    }
    by_verdict = (views["campaign_serial"] == campaign.serial) & (views["action"] == Action.CHALLENGE.value)
    return found | {"": np.logical_or.reduce([by_verdict & could_pass, *found.values()])}


def count_challenges(review: Review) -> None:
    """Add the refusals whose outcome is now known to their campaigns' counts."""
    site, known = review.site, review.known
    taken = int(site.record["sampled"][Sample.CHALLENGED.value])
    if taken == known.counted:
        return
    places = site.places(Sample.CHALLENGED)[known.counted - taken :]
    if not (site.record["passed_at"] or 429 in site.rings[Sample.CHALLENGED.value]["status"][places]):
        known.counted = taken  # They are all the site's own refusals, as in any log without enforcement.
        return
    views = pick(site.rings[Sample.CHALLENGED], places)
    is_settled = views["time"] <= site.clock - SOLVING_SECONDS
    known.counted = taken - int((~is_settled).sum())
    # Until someone has passed, a refusal is most likely the site's own, unless it is a 429 for a verdict.
    is_ours = (views["action"] > 0) & (views["status"] == 429)
    views = pick(views, is_settled & (is_ours | bool(site.record["passed_at"])))
    if not len(views):
        return
    requests, serials = requests_of(review.state, views), set(views["campaign_serial"].tolist())
    for campaign in review.open_campaigns():
        if campaign.serial in serials or site.record["passed_at"]:
            for name, hit in challenges_of(review, campaign, views, requests).items():
                if hit.any():
                    weights, (challenges, passed) = views["weight"][hit], campaign.passes.get(name, (0, 0))
                    campaign.passes[name] = (
                        challenges + float(weights.sum()),
                        passed + float(weights[views["passed"][hit]].sum()),
                    )
