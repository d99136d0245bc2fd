"""The robots that declare themselves, from the crawler-user-agents list."""

import functools
import itertools
import re
from typing import NamedTuple

import crawleruseragents

# A user agent that contains one of these is a robot's, even if the list does not have it.
ROBOT_HINTS = ("bot/", "Bot/", "bot;", "Bot;", "bot)", "Bot)", "rawler", "pider", "http://", "https://")

_CHOICE = re.compile(r"(?<!\\)\[(\w+)\]|(?<!\\)\(([^()]*)\)")
_LITERAL = re.compile(r"\^?(?:[^\\\[\]()*+?|^$]|\\\W)+\$?")
_PLAIN = re.compile(r"(?:[\w -]++|\\[/.])+")
_MORE_SPELLINGS = {"Feedfetcher-Google": ["FeedFetcher-Google"]}  # as its owner now documents it


class Robot(NamedTuple):
    name: str
    kinds: list[str]  # the main one first
    spellings: list[str]  # what its user agent contains; "^" ties one to the start


@functools.cache
def known_robots() -> list[Robot]:
    robots: dict[str, Robot] = {}
    for entry in crawleruseragents.CRAWLER_USER_AGENTS_DATA:
        if spellings := _spellings(entry["pattern"]):
            name = _name(spellings, entry.get("instances", []))
            robot = robots.setdefault(name.lower(), Robot(name, entry.get("tags") or ["other"], []))
            robot.spellings.extend(spellings + _MORE_SPELLINGS.get(name, []))
    return list(robots.values())


def example_agents() -> list[str]:
    """The user agents that the list has seen its robots send."""
    return [
        each for entry in crawleruseragents.CRAWLER_USER_AGENTS_DATA for each in entry.get("instances", ())
    ]


def _name(spellings: list[str], examples: list[str]) -> str:
    """The first spelling, in the capitals that the list's examples most often put before a version."""
    name = spellings[0]
    if len(spellings) > 1:
        alike = (spelling for spelling in spellings if spelling.lower() == spellings[0].lower())
        name = max(alike, key=lambda spelling: " ".join(examples).count(f"{spelling}/"))
    return name.partition(" (")[0].strip("^/ -;)")


def _spellings(pattern: str) -> list[str]:
    """The plain strings that a pattern matches. A handful with wildcards have none."""
    if _PLAIN.fullmatch(pattern):  # as most are
        return [pattern.replace("\\", "")]
    parts = _CHOICE.split(pattern)
    choices = [[parts[0]]]
    for letters, words, between in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        choices += [list(letters) if letters else words.split("|"), [between]]
    options = (option for pieces in itertools.product(*choices) for option in "".join(pieces).split("|"))
    return [option.rstrip("$").replace("\\", "") for option in options if _LITERAL.fullmatch(option)]
