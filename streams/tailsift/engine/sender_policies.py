"""Applies what the operator has said about senders, and verifies search engines by address."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.corrections import allowlists
from tailsift.engine.terms.known_robots import Robot, known_robots
from tailsift.engine.terms.slots import Policy, Sender, Slot, Terms
from tailsift.engine.verification import Verifier, crawler_lists
from tailsift.errors import TailsiftError
from tailsift.kernels.addresses import Ranges
from tailsift.path_spellings import MAY_BE_RESPELT, respelling_test
from tailsift.records import Condition, Correction
from tailsift.settings import Settings
from tailsift.settings.allowlists import CLIMBING_PATH, AllowSettings

_HEADLESS = re.compile(r"headless|phantomjs|playwright|puppeteer|selenium", re.I)
_SENDERS = {"search-engine": Sender.SEARCH_ENGINE, "http-library": Sender.APP, "scanner": Sender.APP}
# Chrome's prefetch proxy fetches pages for people who see them among Google's results, and no assets.
PREFETCH_PROXY = ("72.14.201.0/24", "193.186.4.0/24", "162.120.184.0/23")
_MILDEST_FIRST = (Policy.ALLOW, Policy.CHALLENGE, Policy.BLOCK)
# Parsing masks secrets, and cuts a URL at 2,048 bytes. Either may hide the dots with which a path climbs.
_MAY_CLIMB = f"{CLIMBING_PATH}|(=|%3d)masked-"
_LONGEST_ALLOWED_PATH = 2000


Mask = NDArray[np.bool_]


class _Match:
    """A site and conditions that must all hold, as a test of a batch of requests."""

    def __init__(self, site: str, conditions: Sequence[Condition], allows: bool) -> None:
        self._ranges = [Ranges(each.values) for each in conditions if each.field == "ip"]
        self._texts = [each for each in conditions if each.field != "ip"]
        self._texts += [Condition("site", "in", [site])] if site else []
        self._allows = allows
        self._is_respelt = respelling_test(
            value for each in conditions if each.field == "path" for value in each.values
        )
        self.columns = {"url" if each.field == "path" else each.field for each in self._texts}

    def holds(self, requests: pl.DataFrame, terms: Terms) -> Mask:
        masks = [ranges.hold(terms.facts["address"]) for ranges in self._ranges]
        masks += [self._test(each, requests).fill_null(False).to_numpy() for each in self._texts]
        return np.logical_and.reduce(masks)  # type: ignore[no-any-return]

    def _test(self, condition: Condition, requests: pl.DataFrame) -> pl.Series:
        if condition.op == "in":
            return requests[condition.field].cast(pl.String).is_in(condition.values)
        if condition.op == "contains":
            return requests[condition.field].str.contains_any(condition.values)
        paths = requests["url"].str.extract("^[^?]*", 0)
        is_under = pl.select(pl.any_horizontal(map(paths.str.starts_with, condition.values))).to_series()
        if not self._allows:
            # If the prefix is itself an unusual spelling, a plain path may be another.
            is_unusual = any(re.search(MAY_BE_RESPELT, value) for value in condition.values)
            in_doubt = paths.filter(paths.str.contains("^" if is_unusual else MAY_BE_RESPELT)).unique()
            return is_under | paths.is_in(list(filter(self._is_respelt, in_doubt.to_list())))
        return is_under & ~paths.str.contains(_MAY_CLIMB) & (paths.str.len_bytes() <= _LONGEST_ALLOWED_PATH)


def _block_matches(corrections: Sequence[Correction]) -> list[_Match]:
    """Blocks of one condition are joined by site and field, so that many cost no more than one."""
    joined, matches = defaultdict[tuple[str, str, str], list[str]](list), []
    for block in (each for each in corrections if each.kind == "block"):
        if len(block.match) == 1:
            joined[block.site, block.match[0].field, block.match[0].op] += block.match[0].values
        else:
            matches.append(_Match(block.site, block.match, allows=False))
    return matches + [
        _Match(site, [Condition(field, op, values)], allows=False)  # type: ignore[arg-type]
        for (site, field, op), values in joined.items()
    ]


class Senders:
    def __init__(self, settings: Settings, corrections: Sequence[Correction] = ()) -> None:
        robots, ranges = known_robots(), settings.robots
        # By site, what a block's rule must add to leave alone those who are allowed.
        self.guards = {site: _guards(each) for site, each in allowlists(settings.allow, corrections).items()}
        self._allows = [
            _Match(site, [guard], allows=True) for site, guards in self.guards.items() for guard in guards
        ]
        self._blocks = _block_matches(corrections)
        self.has_blocks = bool(self._blocks)
        # The columns that `settle` reads.
        self.columns = {column for match in self._allows + self._blocks for column in match.columns}
        self._senders = np.array([_sender_of(robot) for robot in robots])
        self._policies = np.array(robot_policies(settings, robots))
        self._verifier = Verifier(ranges)
        self._is_welcome = np.array([bool(each and each.is_welcome) for each in crawler_lists()])
        self._needs_address = self._verifier.has_list & ~self._is_welcome & (self._policies == Policy.ALLOW)
        self._any_engine = Ranges(ranges.google_ranges + ranges.bing_ranges)
        self._prefetch_proxy = Ranges(PREFETCH_PROXY)

    def settle(self, requests: pl.DataFrame, terms: Terms) -> Mask:
        """Fill in each request's sender and policy. Returns which an operator's block refuses."""
        facts = terms.facts
        rows = np.flatnonzero(facts["robot"] >= 0)
        robots = facts["robot"][rows]
        senders, policies = self._senders[robots], self._policies[robots]
        if len(claims := np.flatnonzero(self._is_welcome[robots])):
            is_real = self._verifier.verifies(facts, rows[claims])
            # Nothing is gained by posing as a feed reader, and those ranges change more often.
            is_borrowed = senders[claims] == Sender.SEARCH_ENGINE.value
            otherwise = np.where(is_borrowed, Sender.UNVERIFIED.value, Sender.ROBOT.value)
            senders[claims] = np.where(is_real, Sender.VERIFIED.value, otherwise)
            # The real crawler is allowed unless a setting refuses it. An impostor is never allowed.
            refused = policies[claims] * (policies[claims] != Policy.ALLOW.value)
            policies[claims] = np.where(is_real & (refused == 0), Policy.ALLOW.value, refused)
        if len(claims := np.flatnonzero(self._needs_address[robots])):
            policies[claims[~self._verifier.verifies(facts, rows[claims])]] = Policy.JUDGE.value
        facts["sender"][rows], facts["policy"][rows] = senders, policies
        starts, ends = terms.spans[:, Slot.USER_AGENT.value].T
        if len(without_user_agent := np.flatnonzero(starts == ends)):  # as in a log of the common format
            real = without_user_agent[self._any_engine.hold(facts["address"][without_user_agent])]
            facts["sender"][real], facts["policy"][real] = Sender.VERIFIED.value, Policy.ALLOW.value

        policy, is_blocked = facts["policy"], np.zeros(len(facts), np.bool_)
        policy[self.is_prefetch(terms)] = Policy.ALLOW
        for match in self._blocks:
            is_blocked |= match.holds(requests, terms)
        if self._blocks:
            policy[is_blocked] = Policy.BLOCK
        for match in self._allows:
            policy[is_allowed := match.holds(requests, terms)] = Policy.ALLOW
            is_blocked &= ~is_allowed
        return is_blocked

    def is_prefetch(self, terms: Terms) -> np.ndarray:
        """Which requests are a browser's reads through Chrome's prefetch proxy."""
        facts = terms.facts
        is_browser_read = (facts["sender"] == Sender.BROWSER.value) & facts["is_read"]
        return np.asarray(is_browser_read & self._prefetch_proxy.hold(facts["address"]))


def _sender_of(robot: Robot) -> Sender:
    return Sender.HEADLESS if _HEADLESS.search(robot.name) else _SENDERS.get(robot.kinds[0], Sender.ROBOT)


def spared_conditions(settings: Settings, search_engines: bool = False) -> list[Condition]:
    """What a rule must add, to leave alone those whom the settings allow."""
    allow, robots = settings.allow, settings.robots
    addresses, names = robots.google_ranges + robots.bing_ranges if search_engines else (), []
    if robots.allow:
        verifier, policies = Verifier(robots), robot_policies(settings, known_robots())
        for number, (robot, published) in enumerate(zip(known_robots(), crawler_lists(), strict=True)):
            if policies[number] != Policy.ALLOW or (published and published.is_welcome):
                continue
            if verifier.has_list[number]:  # Sparing its name would spare whoever borrows it.
                addresses = tuple(dict.fromkeys(addresses + verifier.networks(number)))
            else:
                names += [spelling.removeprefix("^") for spelling in robot.spellings]
    return _guards(allow, addresses, names)


def _guards(
    allow: AllowSettings, addresses: Sequence[str] = (), names: Sequence[str] = ()
) -> list[Condition]:
    conditions = [
        Condition("ip", "cidr", [*allow.addresses, *addresses], negated=True),
        Condition("path", "prefix", list(allow.paths), negated=True),
        Condition("user_agent", "contains", [*allow.user_agents, *names], negated=True),
    ]
    return [condition for condition in conditions if condition.values]


def robot_policies(settings: Settings, robots: list[Robot]) -> list[Policy]:
    """Each robot's policy: the one given for its name, or else the mildest of those given for its kinds."""
    lists = settings.robots
    given = {
        entry.lower(): policy
        for entries, policy in (
            (lists.block, Policy.BLOCK),
            (lists.challenge, Policy.CHALLENGE),
            (lists.allow, Policy.ALLOW),
        )
        for entry in entries
    }
    if not given:
        return [Policy.JUDGE] * len(robots)
    if unknown := given.keys() - {word.lower() for robot in robots for word in (robot.name, *robot.kinds)}:
        raise TailsiftError(
            f"the settings under [robots] name {min(unknown)!r}, which is no known robot or kind; "
            "`tailsift robots list` lists them"
        )

    def by_kind(robot: Robot) -> Policy:
        policies = (given[kind] for kind in robot.kinds if kind in given)
        return min(policies, key=_MILDEST_FIRST.index, default=Policy.JUDGE)

    return [given.get(robot.name.lower()) or by_kind(robot) for robot in robots]
