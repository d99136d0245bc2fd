"""Applies what the operator has said about senders, and verifies search engines by address."""

import re

import numpy as np
import polars as pl

from tailsift.engine.terms.known_robots import Robot, known_robots
from tailsift.engine.terms.slots import Policy, Sender, Slot, Terms
from tailsift.engine.verification import Verifier, crawler_lists
from tailsift.errors import TailsiftError
from tailsift.kernels.addresses import Ranges
from tailsift.records import Condition
from tailsift.settings import Settings
from tailsift.settings.allowlists import CLIMBING_PATH

_HEADLESS = re.compile(r"headless|phantomjs|playwright|puppeteer|selenium", re.I)
_SENDERS = {"search-engine": Sender.SEARCH_ENGINE, "http-library": Sender.APP, "scanner": Sender.APP}
# Chrome's prefetch proxy fetches pages for people who see them among Google's results, and no assets.
PREFETCH_PROXY = ("72.14.201.0/24", "193.186.4.0/24", "162.120.184.0/23")
_MILDEST_FIRST = (Policy.ALLOW, Policy.CHALLENGE, Policy.BLOCK)
# Parsing masks secrets, and cuts a URL at 2,048 bytes. Either may hide the dots with which a path climbs.
_MAY_CLIMB = f"{CLIMBING_PATH}|(=|%3d)masked-"
_LONGEST_ALLOWED_PATH = 2000


class Senders:
    def __init__(self, settings: Settings) -> None:
        robots, ranges = known_robots(), settings.robots
        self._allow, self._allowed_addresses = settings.allow, Ranges(settings.allow.addresses)
        self._senders = np.array([_sender_of(robot) for robot in robots])
        self._policies = np.array(robot_policies(settings, robots))
        self._verifier = Verifier(ranges)
        self._is_welcome = np.array([bool(each and each.is_welcome) for each in crawler_lists()])
        self._needs_address = self._verifier.has_list & ~self._is_welcome & (self._policies == Policy.ALLOW)
        self._any_engine = Ranges(ranges.google_ranges + ranges.bing_ranges)
        self._prefetch_proxy = Ranges(PREFETCH_PROXY)

    def settle(self, requests: pl.DataFrame, terms: Terms) -> None:
        """Fill in each request's sender and policy."""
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

        allow, policy = self._allow, facts["policy"]
        policy[self.is_prefetch(terms)] = Policy.ALLOW
        if allow.addresses:
            policy[self._allowed_addresses.hold(facts["address"])] = Policy.ALLOW
        if allow.user_agents:
            policy[
                requests["user_agent"].str.contains_any(list(allow.user_agents)).fill_null(False).to_numpy()
            ] = Policy.ALLOW
        if allow.paths:
            paths = requests["url"].str.extract("^[^?]*", 0)
            is_under = pl.select(
                pl.any_horizontal(paths.str.starts_with(prefix) for prefix in allow.paths)
            ).to_series()
            may_climb = paths.str.contains(_MAY_CLIMB) | (paths.str.len_bytes() > _LONGEST_ALLOWED_PATH)
            policy[(is_under & ~may_climb).to_numpy()] = Policy.ALLOW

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
    addresses = allow.addresses + (robots.google_ranges + robots.bing_ranges if search_engines else ())
    names = list(allow.user_agents)
    if robots.allow:
        verifier, policies = Verifier(robots), robot_policies(settings, known_robots())
        for number, (robot, published) in enumerate(zip(known_robots(), crawler_lists(), strict=True)):
            if policies[number] != Policy.ALLOW or (published and published.is_welcome):
                continue
            if verifier.has_list[number]:  # Sparing its name would spare whoever borrows it.
                addresses = tuple(dict.fromkeys(addresses + verifier.networks(number)))
            else:
                names += [spelling.removeprefix("^") for spelling in robot.spellings]
    conditions = [
        Condition("ip", "cidr", list(addresses), negated=True),
        Condition("path", "prefix", list(allow.paths), negated=True),
        Condition("user_agent", "contains", names, negated=True),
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
