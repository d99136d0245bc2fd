"""Turns a campaign's drafted rules into those that are published, by what has come of challenges."""

from collections import defaultdict
from datetime import UTC, datetime

from msgspec.structs import replace

from tailsift.engine.judge.passes import LOOK_SECONDS, TERM
from tailsift.engine.layout import DAY, Action, Records, Sample
from tailsift.engine.review.challenges import SOLVING_SECONDS, matching, requests_of
from tailsift.engine.review.conditions import exact_texts, listing
from tailsift.engine.review.context import Review
from tailsift.engine.review.incidents import Campaign
from tailsift.engine.review.pardons import is_barred, is_pardoned
from tailsift.engine.review.sampled_views import column, join, pick
from tailsift.engine.sender_policies import spared_conditions
from tailsift.engine.sites import OVERFLOW_NAME
from tailsift.engine.terms.slots import Slot
from tailsift.records import Condition, Rule

_Texts = list[str | None]

MOST_RULES = 3  # from weights; those from convictions are numbered after them
NO_CONDITION = "no condition that a web server can check tells it from people"
_PARDONED = "people pass its challenges"
_MOST_SOLVERS, _MOST_EXACT_RULES = 1024, 8
_NEVER = datetime.fromtimestamp(0, UTC)


def adopt(review: Review, campaign: Campaign, rules: list[Rule], otherwise: str) -> None:
    """Make these the campaign's rules. If there are none, its incident gives `otherwise` as the reason."""
    if review.site.record["passed_at"]:
        campaign.drafts, rules = rules, _amended(review, campaign, rules)
        otherwise = _PARDONED if campaign.drafts or review.record(campaign)["is_pardoned"] else otherwise
    if review.known.name == OVERFLOW_NAME:
        rules, otherwise = [], "it is on one of several small sites"
    review.set_rules(campaign, rules)
    campaign.no_rule = None if rules else otherwise


def readopt(review: Review, campaign: Campaign) -> bool:
    """Amend the same drafts again. True if that changes the campaign's rules."""
    before, reason = campaign.rules, campaign.no_rule
    adopt(review, campaign, campaign.drafted, reason if reason and reason != _PARDONED else NO_CONDITION)
    return campaign.rules != before


def rule_id(campaign: Campaign, number: int) -> str:
    return f"{campaign.id}-{number + 1}"


def new_rule(
    review: Review,
    campaign: Campaign,
    number: int,
    match: list[Condition],
    coverage: float,
    collateral: float,
) -> Rule:
    return Rule(
        id=rule_id(campaign, number),
        incident=campaign.id,
        site=review.known.name,
        action="challenge",
        since=_NEVER,
        until=_NEVER,
        match=match,
        coverage=round(coverage, 4),
        collateral=round(collateral, 5),
    )


def _amended(review: Review, campaign: Campaign, drafts: list[Rule]) -> list[Rule]:
    record = review.record(campaign)
    if record["of_solvers"]:
        return _solver_rules(review, campaign)
    record["is_pardoned"] = is_pardoned(review, campaign, drafts)
    if record["is_pardoned"]:
        return []
    rules = [_softened(review, rule) for rule in drafts]
    if record["is_escalated"]:
        weighed = [rule_id(campaign, number) for number in range(MOST_RULES)]
        strict = campaign.strict + [rule for rule in rules if rule.id not in weighed]
        spared = _addresses_to_spare(review, campaign)
        rules += [
            replace(rule, id=f"{rule.id}-block", action="block", match=rule.match + spared)
            for rule in strict
            if rule.action == "challenge"
        ]
    return [replace(rule, since=_NEVER, until=_NEVER) for rule in rules if not is_barred(review, rule)]


def _passers(review: Review) -> Records:
    site = review.site
    challenged = site.unordered(Sample.CHALLENGED)
    passers = join(site.unordered(Sample.PASSED), pick(challenged, challenged["passed"]))
    return pick(passers, passers["time"] > site.clock - DAY)


def _softened(review: Review, rule: Rule) -> Rule:
    """A block of an address becomes a challenge if it would meet a client that has passed one."""
    if rule.action != "block":
        return rule
    sender = [each for each in rule.match if each.field in ("ip", "user_agent")]
    meets_one = matching(sender, requests_of(review.state, _passers(review))).any()
    return replace(rule, action="challenge") if meets_one else rule


def _addresses_to_spare(review: Review, campaign: Campaign) -> list[Condition]:
    """Those that have passed, and those that were still solving when the blocks began."""
    challenged = review.site.unordered(Sample.CHALLENGED)
    waited = campaign.escalated_at - challenged["time"]
    is_solving = (waited >= 0) & (waited <= SOLVING_SECONDS)
    is_solving &= review.site.clock - campaign.escalated_at <= SOLVING_SECONDS + LOOK_SECONDS
    texts = exact_texts(review.state, column(join(_passers(review), pick(challenged, is_solving)), Slot.IP))
    return [replace(each, negated=True) for each in listing(Slot.IP, list(set(texts)))]


def _clients(review: Review, views: Records) -> list[tuple[str | None, str | None]]:
    addresses, agents = (
        exact_texts(review.state, column(views, slot), slot) for slot in (Slot.IP, Slot.USER_AGENT)
    )
    return list(zip(addresses, agents, strict=True))


def _solver_rules(review: Review, campaign: Campaign) -> list[Rule]:
    """One rule lists the blocked solvers' addresses. Where people are at one, it needs the user agent too."""
    site, passed = review.site, review.site.sample(Sample.PASSED)
    is_blocked = (passed["action"] == Action.BLOCK.value) & (passed["time"] > site.clock - TERM)
    solvers = dict.fromkeys(_clients(review, pick(passed, is_blocked)[-_MOST_SOLVERS:]))
    if not solvers:
        return []
    others = _clients(review, join(_passers(review), site.unordered(Sample.ARRIVALS)))
    shared = {client[0] for client in others if client not in solvers}
    alone, by_agent = _Texts(), defaultdict[str | None, _Texts](list)
    for address, agent in solvers:
        (by_agent[agent] if address in shared else alone).append(address)
    agents = {agent for address, agent in solvers if address not in shared}
    are_listed = all(agents) and len(agents) <= Slot.USER_AGENT.listed
    groups: list[tuple[_Texts, _Texts]] = [(alone, list(agents) if are_listed else [])]
    for agent in [agent for agent in by_agent if agent][-_MOST_EXACT_RULES:]:
        groups.append((by_agent[agent], [agent]))
    rules = []
    for number, (addresses, names) in enumerate(groups):
        if match := listing(Slot.IP, list(set(addresses))):
            match += listing(Slot.USER_AGENT, names) + spared_conditions(review.settings)
            rule = new_rule(review, campaign, number, match, len(addresses) / len(solvers), 0.0)
            rules.append(replace(rule, action="block"))
    return rules
