"""The incident of the robots that the settings refuse: which they are, and the rules that refuse them."""

from collections import Counter
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.layout import ROBOT_POLICY, Output, State
from tailsift.engine.review.context import LONGEST_PATIENCE, Review
from tailsift.engine.review.incidents import Campaign, SiteCampaigns
from tailsift.engine.robot_rules import robot_rules
from tailsift.engine.sender_policies import robot_policies
from tailsift.engine.sites import OVERFLOW_NAME
from tailsift.engine.terms.known_robots import known_robots
from tailsift.engine.terms.slots import Policy, Terms
from tailsift.records import Rule
from tailsift.settings import Settings

_NEVER = datetime.fromtimestamp(0, UTC)


class RefusalCounter:
    """Counts, for each site, the requests of the robots that the settings refuse."""

    def __init__(self, settings: Settings) -> None:
        self.settings, policies = settings, robot_policies(settings, known_robots())
        # The last is for the -1 of a request that names no robot.
        self._is_refused = np.array([*(each in (Policy.CHALLENGE, Policy.BLOCK) for each in policies), False])
        self._has_policy = bool(self._is_refused.any())

    def count(
        self,
        state: State,
        sites: dict[int, SiteCampaigns],
        terms: Terms,
        out: Output,
        rows: NDArray[np.int64],
    ) -> None:
        if not self._has_policy:
            return
        rows = rows[self._is_refused[terms.facts["robot"][rows]] & (out.verdicts["action"][rows] > 0)]
        robots, incidents = terms.facts["robot"][rows], out.verdicts["incident"][rows]
        by_site = state.campaigns["incident"][:, ROBOT_POLICY]
        for index in np.flatnonzero(np.isin(by_site, incidents)).tolist() if len(rows) else ():
            numbers, counts = np.unique(robots[incidents == by_site[index]], return_counts=True)
            added = Counter(
                dict(zip((known_robots()[each].name for each in numbers), counts.tolist(), strict=True))
            )
            # Sorted, so that saved state does not depend on where batches end.
            sites[index].refused_robots = dict(sorted((added + Counter(sites[index].refused_robots)).items()))


def adopt_policy(review: Review, campaign: Campaign) -> None:
    rules = _policy_rules(review, campaign)
    review.set_rules(campaign, rules)
    if rules:  # A crawler may stay away for days, and its first request back should meet the rule.
        campaign.no_rule, campaign.patience = None, LONGEST_PATIENCE


def look_if_outdated(review: Review) -> None:
    """Have the next request bring a review, if the rules in force are those of other settings."""
    campaign, record = review.known.campaigns.get(ROBOT_POLICY), review.records[ROBOT_POLICY]
    if campaign and record["is_open"]:
        held, wanted = (
            [(rule.id, rule.match) for rule in rules]
            for rules in (campaign.rules, _policy_rules(review, campaign))
        )
        if held != wanted:
            record["is_due"], review.site.record["due_at"] = True, 0


def _policy_rules(review: Review, campaign: Campaign) -> list[Rule]:
    # The policy holds on every site, so it is safe for those that have no name of their own.
    site = "" if review.known.name == OVERFLOW_NAME else review.known.name
    return robot_rules(review.settings, campaign.id, site, _NEVER, _NEVER)
