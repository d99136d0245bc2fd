"""Checks a robot's name against the addresses that its maker publishes."""

import functools
import re

import numpy as np
from numpy.typing import NDArray

from tailsift.crawler_lists import CRAWLER_LISTS, CrawlerList
from tailsift.engine.terms.known_robots import known_robots
from tailsift.kernels.addresses import Ranges
from tailsift.settings.allowlists import RobotSettings


@functools.cache
def crawler_lists() -> list[CrawlerList | None]:
    """For each known robot, the list of addresses that vouches for it."""
    by_group = {f"list{place}": each for place, each in enumerate(CRAWLER_LISTS)}
    any_list = re.compile("|".join(f"(?P<{group}>{each.robots})" for group, each in by_group.items()))
    matches = (any_list.search(robot.name.lower()) for robot in known_robots())
    return [by_group[str(each.lastgroup)] if each else None for each in matches]


@functools.lru_cache(4 * len(CRAWLER_LISTS))
def _ranges(networks: tuple[str, ...]) -> Ranges:
    return Ranges(networks)


class Verifier:
    def __init__(self, settings: RobotSettings) -> None:
        self._networks = [settings.ranges_of(each) for each in CRAWLER_LISTS]
        # A search engine's list is known even if it is set to nothing: then nobody passes for its robots.
        places = {
            each.name: place
            for place, each in enumerate(CRAWLER_LISTS)
            if self._networks[place] or each.is_welcome
        }
        self._lists = np.array([places.get(each.name, -1) if each else -1 for each in crawler_lists()])
        self.has_list: NDArray[np.bool_] = self._lists >= 0  # by robot

    def verifies(self, facts: NDArray[np.void], rows: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Which of these rows of `FACTS`, all of known robots, come from an address on the robot's list."""
        lists, is_verified = self._lists[facts["robot"][rows]], np.zeros(len(rows), np.bool_)
        for place in np.flatnonzero(np.bincount(lists + 1)[1:]).tolist():
            claims = np.flatnonzero(lists == place)
            is_verified[claims] = _ranges(self._networks[place]).hold(facts["address"][rows[claims]])
        return is_verified

    def networks(self, robot: int) -> tuple[str, ...]:
        return self._networks[self._lists[robot]] if self.has_list[robot] else ()

    def can_refresh(self, robot: int) -> bool:
        """Whether its list is not known, but could be fetched."""
        published = crawler_lists()[robot]
        return bool(published and published.urls and not self.has_list[robot])
