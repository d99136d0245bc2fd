"""The `[robots]` policy as rules, which refuse by user agent what the engine refuses by name."""

import functools
from collections import defaultdict
from datetime import datetime

import numpy as np
import polars as pl

from tailsift.engine.sender_policies import robot_policies, spared_conditions
from tailsift.engine.terms.extract import terms_of
from tailsift.engine.terms.known_robots import example_agents, known_robots
from tailsift.engine.terms.slots import FACTS, Policy
from tailsift.kernels.text import Text
from tailsift.records import Condition, Rule
from tailsift.settings import Settings

_MARK = "-robots-"  # in a rule's id
_MOST_NAMES = 50  # in one rule, so that it fits in one of Cloudflare's expressions


def robot_rules(settings: Settings, incident: str, site: str, since: datetime, until: datetime) -> list[Rule]:
    if not (settings.robots.block or settings.robots.challenge):
        return []
    policies = tuple(robot_policies(settings, known_robots()))
    # Only the allowlists outrank the policy. An allowed robot may share its addresses with a refused one.
    guards = spared_conditions(Settings(allow=settings.allow))
    return [
        Rule(
            id=f"{incident}{_MARK}{action}-{number}",
            incident=incident,
            site=site,
            action=action,
            since=since,
            until=until,
            match=match + guards,
            coverage=1.0,
            collateral=0.0,
        )
        for action in ("block", "challenge")
        for number, match in enumerate(_matches(policies, Policy[action.upper()]), 1)
    ]


def is_robot_rule(rule: Rule) -> bool:
    return _MARK in rule.id


@functools.lru_cache(8)
def _matches(policies: tuple[Policy, ...], refusal: Policy) -> list[list[Condition]]:
    """The longest name in a user agent decides, so each name is guarded against those that outrank it."""
    robots = known_robots()
    is_milder = [policy not in (refusal, Policy.BLOCK) for policy in policies]
    milder = [each for robot, mild in zip(robots, is_milder, strict=True) if mild for each in robot.spellings]
    spared_examples = [(agent, number) for agent, number in _examples() if number < 0 or is_milder[number]]
    groups = defaultdict[tuple[bool, tuple[str, ...]], list[str]](list)
    for robot in (robot for robot, policy in zip(robots, policies, strict=True) if policy == refusal):
        for spelling in robot.spellings:
            text = spelling.removeprefix("^")
            outranking = {each for each in milder if text in each}
            for agent, number in spared_examples:
                if _bears(agent, spelling) and f"like {text}" in agent:
                    outranking.add(f"like {text}")
                elif _bears(agent, spelling):
                    outranking.update(each for each in robots[number].spellings if _bears(agent, each))
            groups[spelling != text, tuple(sorted(outranking))].append(spelling)
    return [
        _conditions(spellings[start : start + _MOST_NAMES], False) + _conditions(list(guards), True)
        for (_, guards), spellings in sorted(groups.items())
        for start in range(0, len(spellings), _MOST_NAMES)
    ]


def _bears(agent: str, spelling: str) -> bool:
    return agent.startswith(spelling[1:]) if spelling.startswith("^") else spelling in agent


def _conditions(spellings: list[str], negated: bool) -> list[Condition]:
    conditions = [
        Condition("user_agent", "prefix", [each[1:] for each in spellings if each[0] == "^"], negated),
        Condition("user_agent", "contains", [each for each in spellings if each[0] != "^"], negated),
    ]
    return [each for each in conditions if each.values]


@functools.cache
def _examples() -> list[tuple[str, int]]:
    """Real user agents, each with the robot that the engine takes it for, or -1. Many bear two names."""
    agents = example_agents()
    blank = Text.of(pl.Series([""] * len(agents)))
    texts = {"ip": blank, "url": blank, "user_agent": Text.of(pl.Series(agents))}
    facts = terms_of(texts, np.zeros(len(agents), FACTS), np.uint64(0)).facts
    return list(zip(agents, facts["robot"].tolist(), strict=True))
