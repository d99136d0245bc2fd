"""A web server that enforces the engine's rules or the check's verdicts, and logs what comes of that.

People solve a challenge, and so does any client with `solves`. The server serves the holder of a pass unless
it is blocked. The engine reads the log every two seconds, so a page is loaded again before its pass is known.
"""

import bisect
import functools
import ipaddress

from tailsift.engine import Engine
from tests.detection.scoring import matches, milliseconds
from tests.detection.world import START, World, is_asset, second_of
from tests.engine.driving import EPOCH, frame, records, settings

TICK = 2
PEOPLE = ("person", "user")


def client_of(each):
    return each["ip"], each["user_agent"]


def at(second, each, **changes):
    return each | {"time": round(1000 * (EPOCH + second))} | changes


def pass_line(second, each):
    return at(second, each, method="POST", url="/.tailsift/pass", status=204, bytes=0)


@functools.cache
def _addresses(values):
    """None if some are networks."""
    return None if any("/" in value for value in values) else frozenset(map(ipaddress.ip_address, values))


def _matches(rule, each):
    """Rules list up to thousands of addresses, which `matches` would take one by one."""
    rest = []
    for test in rule["match"]:
        if test["field"] != "ip" or (listed := _addresses(tuple(test["values"]))) is None:
            rest.append(test)
        elif (ipaddress.ip_address(each["ip"]) in listed) == test["not"]:
            return False
    return matches({"match": rest}, each)


class Server:
    """`pages` has each page request with its `fate`: "served", "challenge" or "block"."""

    def __init__(self, enforces, *scenarios, seed=0, **sections):
        world = World(seed)
        for scenario in scenarios:
            scenario(world)
        self.enforces, self.settings, self.now = enforces, settings(**sections), START
        self.engine, self.coming = Engine(self.settings), world.in_order()
        self.log, self.pages, self.incidents, self.rules = [], [], [], []
        self._latest, self._holders, self._solving, self._turned_away = {}, set(), set(), set()
        self._read(self._take())

    def run_until(self, second):
        while self.now < second:
            self.now += TICK
            if batch := self._take():
                answers = (self._answer(*pair) for pair in zip(batch, self._actions(batch), strict=True))
                self._read([line for line in answers if line])
        return self

    def publish(self, rules):
        self.rules += records(rules)
        self._latest |= {rule["id"]: rule for rule in records(rules)}

    def in_force(self):
        now = 1000 * (EPOCH + self.now - TICK)
        return [rule for rule in self._latest.values() if milliseconds(rule["until"]) > now]

    def fates(self, label, start=START, end=float("inf")):
        return [
            each["fate"] for each in self.pages if each["label"] == label and start <= second_of(each) < end
        ]

    def share(self, label, fate, start=START, end=float("inf")):
        fates = self.fates(label, start, end)
        return fates.count(fate) / len(fates)

    def _take(self):
        count = bisect.bisect_left(self.coming, self.now, key=second_of)
        batch, self.coming = self.coming[:count], self.coming[count:]
        return batch

    def _later(self, each):
        bisect.insort(self.coming, each, key=second_of)

    def _actions(self, batch):
        if self.enforces == "check":
            unserved = frame([each | {"status": None, "bytes": None} for each in batch])
            return [("allow", "challenge", "block")[action] for action in self.engine.check(unserved).actions]
        rules = self.in_force()
        return [min((r["action"] for r in rules if _matches(r, each)), default="allow") for each in batch]

    def _answer(self, each, action):
        """The line that is logged, or None if the client would not have sent the request now."""
        client = client_of(each)
        if each["url"].startswith("/.tailsift/"):
            self._holders.add(client)
            self._solving.discard(client)
            return each
        if client in self._solving:
            self._later(at(self.now + 0.3, each))
            return None
        if is_asset(each) and client in self._turned_away:
            return None
        is_served = action == "allow" or (action == "challenge" and client in self._holders)
        if not is_asset(each):
            self.pages.append(each | {"fate": "served" if is_served else action})
            self._turned_away.discard(client)
            if not is_served and action == "challenge" and each.get("solves", each["label"] in PEOPLE):
                self._solving.add(client)
                self._later(pass_line(self.now + 0.1, each))
                self._later(at(self.now + 0.2, each))
            elif not is_served:
                self._turned_away.add(client)
        return each if is_served else each | {"status": 403 if action == "block" else 429, "bytes": 1500}

    def _read(self, lines):
        if lines:
            self.log += lines
            outcome = self.engine.process(frame(lines))
            self.incidents += records(outcome.incidents)
            self.publish(outcome.rules)
