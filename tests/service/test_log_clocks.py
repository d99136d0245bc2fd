"""Rules hold by the time of day when a live log's clock is off, and an old log gets no fresh rule."""

import itertools
from datetime import UTC, datetime

import pytest

from tailsift.edge.rulebook import Rulebook
from tailsift.engine import Engine
from tailsift.service.log_clocks import LogClocks
from tests.engine.driving import ATTACK_START, DAY, EPOCH, HOUR, MINUTE, attacked, frame, settings

LIVE_FROM, STEP = ATTACK_START - 30, 10
DURING = range(ATTACK_START + MINUTE, ATTACK_START + 5 * MINUTE, STEP)
AFTER = ATTACK_START + 9 * MINUTE


class Follower:
    """Scores a log as `watch` does, with the test for the time of day."""

    def __init__(self, **sections):
        self.engine, self.book, self.published = Engine(settings(**sections)), Rulebook(), []
        self.clocks = LogClocks(self.engine)

    def poll(self, requests, second):
        self.published += (rules := self.engine.process(frame(requests)).rules)
        self.book.add(self.clocks.dated(rules) + self.clocks.read(EPOCH + second))

    def swarm_rules(self, second):
        """The rules in force that are not on single addresses."""
        rules = filter(Rulebook(datetime.fromtimestamp(EPOCH + second, UTC)).is_in_force, self.book.rules)
        return [rule for rule in rules if all(each.field != "ip" or each.negated for each in rule.match)]


def polls(error_of, end=AFTER):
    """Each poll's second, and the lines written since the last one. `error_of` is given a line's number."""

    def poll_of(numbered):
        return max(LIVE_FROM, (numbered[1]["time"] // 1000 - EPOCH) // STEP * STEP + STEP)

    for second, some in itertools.groupby(enumerate(attacked()), poll_of):
        if second <= end:
            yield second, [each | {"time": each["time"] + 1000 * error_of(number)} for number, each in some]


ERRORS = {
    "right": lambda _: 0,
    "half are 4 minutes fast": lambda number: 4 * MINUTE * (number // 5 % 2),
    "half are an hour fast": lambda number: HOUR * (number // 5 % 2),
    "6 minutes slow": lambda _: -6 * MINUTE,
    "8 hours slow": lambda _: -8 * HOUR,
    "2 hours fast": lambda _: 2 * HOUR,
}


@pytest.mark.parametrize("name", ERRORS)
def test_a_live_attack_has_rules_in_force_while_it_lasts(name):
    follower, has_rules = Follower(), {}
    for second, lines in polls(ERRORS[name]):
        follower.poll(lines, second)
        has_rules[second] = bool(follower.swarm_rules(second))
    assert [second for second in DURING if not has_rules[second]] == []
    assert not has_rules[AFTER]
    if name == "right":
        assert follower.book.rules == list({rule.id: rule for rule in follower.published}.values())


@pytest.mark.parametrize("error", [-6 * MINUTE, 6 * MINUTE])
def test_they_also_hold_on_the_web_server_whose_clock_has_drifted(error):
    follower = Follower()
    for second, lines in polls(lambda _: error, DURING[3]):
        follower.poll(lines, second)
    assert follower.swarm_rules(second + error) == follower.swarm_rules(second) != []


@pytest.mark.parametrize("pace", [0.5, 2, 1000])
def test_an_old_log_gets_no_fresh_rule_unless_it_comes_at_the_pace_of_a_live_one(pace):
    follower = Follower()
    for second, lines in polls(lambda _: 0, DURING[6]):
        follower.poll(lines, now := DAY + second / pace)
        assert follower.swarm_rules(now) == []
    for idle in range(0, 60, STEP):
        follower.poll([], now + idle)
    assert follower.book.rules == list({rule.id: rule for rule in follower.published}.values()) != []


def test_rules_from_before_the_offset_was_known_come_into_force_with_it():
    for count_only in (False, True):
        follower = Follower(judge={"count_only": count_only})
        *backlog, first, second = polls(lambda _: -HOUR, DURING[6])
        follower.poll([each for _, lines in backlog for each in lines], backlog[-1][0])
        follower.poll(first[1], first[0])
        assert follower.swarm_rules(first[0]) == []
        follower.poll(second[1], second[0])
        assert bool(follower.swarm_rules(second[0])) != count_only
        assert follower.clocks.offset("", 0) == pytest.approx(HOUR, abs=STEP)
