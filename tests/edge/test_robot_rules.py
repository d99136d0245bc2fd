"""The `[robots]` policy as rules: they refuse what the engine refuses, and nginx enforces them."""

import json
from datetime import UTC, datetime
from pathlib import Path
from random import Random

import pytest

from tailsift.clauses import clause_of, value_test
from tailsift.edge.exports import anubis, cloudflare, haproxy
from tailsift.edge.exports.common import Options
from tailsift.engine import Engine
from tailsift.engine.robot_rules import robot_rules
from tailsift.engine.terms.known_robots import example_agents, known_robots
from tests.edge.servers import Nginx, Request
from tests.engine.driving import FIREFOX, frame, request, settings

SINCE, UNTIL = datetime(2020, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
HOUR = 3600


def random_policy(seed):
    names = Random(seed).sample([robot.name for robot in known_robots()], 600)
    return {"block": names[:250], "challenge": names[250:500], "allow": names[500:]}


@pytest.mark.parametrize(
    "policy",
    [
        {
            "block": ["ai-crawler", "Googlebot"],
            "challenge": ["seo", "http-library"],
            "allow": ["Claude-User"],
        },
        random_policy(1),
    ],
    ids=["kinds", "random"],
)
def test_the_rules_refuse_what_the_engine_refuses(policy):
    agents, chosen = [FIREFOX, *example_agents()], settings(robots=policy, judge={"harm": 0})
    verdicts = Engine(chosen).process(frame([request(user_agent=each) for each in agents])).verdicts
    rules = [
        (rule.action, [(value_test(clause_of(each)), each.negated) for each in rule.match])
        for rule in robot_rules(chosen, "i", "", SINCE, UNTIL)
    ]

    def action_of(agent):
        matched = (
            action for action, tests in rules if all(test(agent) != negated for test, negated in tests)
        )
        return next(matched, "allow")

    assert set(verdicts["action"]) == {"allow", "challenge", "block"}
    wrong = [
        (agent, action)
        for agent, action in zip(agents, verdicts["action"], strict=True)
        if action_of(agent) != action
    ]
    assert wrong == []


@pytest.mark.parametrize("target", [anubis, cloudflare, haproxy])
def test_every_target_can_refuse_the_ai_crawlers(target):
    rules = robot_rules(settings(robots={"block": ["ai-crawler"]}), "i", "", SINCE, UNTIL)
    text, left_out = target.write(rules, Options())
    assert ("GPTBot" in text, left_out) == (True, {})


@pytest.mark.parametrize("source", ["replay", "settings"])
def test_nginx_enforces_the_policy(tailsift, tmp_path, source):
    # The allowed robot shares its maker's addresses with a blocked one.
    policy = [
        "robots.block=ai-crawler",
        "robots.allow=Claude-User",
        "robots.challenge=seo",
        "allow.paths=/robots.txt",
    ]
    flags = [f"--set={each}" for each in policy]
    if source == "replay":
        event = request(user_agent="GPTBot/1.2") | {
            "time": datetime.now(UTC).isoformat(),
            "site": "example.com",
        }
        Path("log").write_text(json.dumps(event) + "\n")
        assert "The settings refuse GPTBot" in tailsift("replay", "log", "--rules", "rules", *flags).stdout
    else:
        Path("rules").write_text(tailsift("robots", "rules", *flags).stdout)
    cases = {
        Request(user_agent="Mozilla/5.0 (compatible; GPTBot/1.2)"): "block",
        Request(user_agent="GPTBot/1.2", url="/robots.txt"): "allow",
        Request(user_agent="ClaudeBot/1.0", ip="216.73.216.9"): "block",
        Request(user_agent="Claude-User/1.0", ip="216.73.216.9"): "allow",
        Request(user_agent="AhrefsBot/7.0"): "challenge",
        Request(user_agent=FIREFOX): "allow",
    }
    with Nginx(tmp_path).serving(tailsift("export", "nginx", "rules").stdout) as client:
        assert {case: client.action(case) for case in cases} == cases


def visits(hours):
    agents = "GPTBot/1.2", "CCBot/2.0", "GPTBot/1.2", FIREFOX
    return [
        request(hour * HOUR + at, user_agent=agent) for hour in hours for at, agent in enumerate(agents * 3)
    ]


def test_robots_that_come_and_go_are_one_incident_wherever_batches_end():
    chosen, requests = settings(robots={"block": ["ai-crawler"]}), frame(visits(range(0, 100, 20)))
    whole, cut, incidents = Engine(chosen), Engine(chosen), []
    expected = whole.process(requests).incidents + whole.finish()
    for start in range(0, len(requests), 25):
        incidents += cut.process(requests.slice(start, 25)).incidents
        cut = Engine.from_bytes(chosen, cut.to_bytes())
    assert incidents + cut.finish() == expected
    assert [each.state for each in expected if each.state != "update"] == ["open", "close"]
    assert expected[-1].description == "The settings refuse GPTBot (30 requests) and CCBot (15 requests)."


def test_a_restart_without_the_policy_withdraws_its_rules():
    engine = Engine(settings(robots={"block": ["GPTBot"]}))
    (rule,) = engine.process(frame(visits([0]))).rules
    outcome = Engine.from_bytes(settings(), engine.to_bytes()).process(frame([request(60)]))
    assert [(each.id, each.until) for each in outcome.rules] == [(rule.id, outcome.rules[0].since)]
    assert "attack" not in {each.kind for each in outcome.incidents}
