"""Plays a scenario, and counts who was stopped: by the verdicts, or by the rules at a web server."""

import functools
import ipaddress
import re
from datetime import datetime
from typing import NamedTuple

from tests.detection.world import World, is_asset
from tests.engine.driving import run

SEED = 2
INNOCENT = ("person", "robot", "user")

_address, _network = functools.cache(ipaddress.ip_address), functools.cache(ipaddress.ip_network)
_OPS = {
    "in": str.__eq__,
    "prefix": str.startswith,
    "contains": str.__contains__,
    "regex": lambda text, pattern: re.search(pattern, text),
    "cidr": lambda text, network: _address(text) in _network(network),
}


class Score(NamedTuple):
    caught: float  # of the attack's requests, assets apart
    hit: float  # of the innocent clients
    blocked: int  # innocent clients
    guests: float  # the share of guests' requests that was stopped


def faults(found, floor=None):
    """The limits that a score breaks. An attack has a floor, which may be 0; an innocent event has none."""
    most_hit, most_blocked = (0.005, 0) if floor is None else (0.04, 1)
    holds = {
        "caught": found.caught >= (floor or 0),
        "hit": found.hit <= most_hit,
        "guests": found.guests <= 0.005,
        "blocked": found.blocked <= most_blocked,
    }
    return [name for name in holds if not holds[name]]


def play(*scenarios, seed=0, **sections):
    world = World(seed)
    for scenario in scenarios:
        scenario(world)
    requests = world.in_order()
    return requests, run(requests, **sections)


def score(requests, actions):
    pairs = list(zip(requests, actions, strict=True))
    attack = [action != "allow" for each, action in pairs if each["label"] == "attack" and not is_asset(each)]
    guests = [action != "allow" for each, action in pairs if each["label"] == "user"]

    def clients(*wanted):
        innocent = (each for each, action in pairs if each["label"] in INNOCENT and action in wanted)
        return len({each.get("visitor", (each["ip"], each["user_agent"])) for each in innocent})

    hit = clients("challenge", "block") / max(clients("allow", "challenge", "block"), 1)
    return Score(_share(attack), hit, clients("block"), _share(guests))


def _share(flags):
    return sum(flags) / max(len(flags), 1)


def matches(rule, request):
    path, _, query = request["url"].partition("?")
    fields = request | {"path": path, "query": query}
    return all(
        any(_OPS[test["op"]](str(fields.get(test["field"]) or ""), value) for value in test["values"])
        != test["not"]
        for test in rule["match"]
    )


def milliseconds(time):
    return 1000 * datetime.fromisoformat(time).timestamp()


def enforce(rules, requests):
    """Each request's action under the rules published before it."""
    waiting, in_force, actions = [(milliseconds(rule["from"]), rule) for rule in reversed(rules)], {}, []
    for each in requests:
        now = each["time"] - 1000 * each.get("clock_error", 0)
        while waiting and waiting[-1][0] < now:
            rule = waiting.pop()[1]
            in_force[rule["id"]] = milliseconds(rule["until"]), rule
        found = (
            rule["action"]
            for until, rule in in_force.values()
            if now < until and rule["site"] in ("", each["site"]) and matches(rule, each)
        )
        actions.append(min(found, default="allow"))  # "block" sorts before "challenge"
    return actions
