"""Makes requests, and drives the engine through its public interface."""

import functools
import itertools
import json
from operator import attrgetter
from typing import NamedTuple

import msgspec
import polars as pl

from tailsift.columns import REQUEST_COLUMNS
from tailsift.demo import Hit, Simulation, calm_day
from tailsift.demo.scenarios import rotating_scraper
from tailsift.demo.simulation import START, Client
from tailsift.engine import Engine
from tailsift.settings import Settings

MINUTE, HOUR, DAY = 60, 3600, 86_400
YEAR = 365 * DAY
EPOCH = int(START.timestamp())  # 09:00 UTC
FIREFOX = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
ATTACK_START = 20 * MINUTE


def settings(**sections):
    return msgspec.convert(sections, Settings)


def request(second=0, **fields):
    """`second` is counted from `EPOCH`."""
    usual = {"site": "", "ip": "192.0.2.1", "method": "GET", "url": "/", "user_agent": FIREFOX}
    return usual | {"time": round(1000 * (EPOCH + second))} | fields


def frame(requests):
    columns = {name: [each.get(name) for each in requests] for name in REQUEST_COLUMNS}
    columns["id"] = [each.get("id", str(number)) for number, each in enumerate(requests)]
    return pl.DataFrame(columns, {**REQUEST_COLUMNS, "time": pl.Int64}).cast(dict(REQUEST_COLUMNS))


class Run(NamedTuple):
    lines: list
    incidents: list
    rules: list

    @property
    def verdicts(self):
        return [json.loads(line.decode()) for line in self.lines]

    @property
    def actions(self):
        return [verdict["action"] for verdict in self.verdicts]


def run(requests, *, cuts=(), restore=False, terms=False, **sections):
    """One batch, or one between each two `cuts`; with `restore`, each goes to an engine made from bytes."""
    chosen, columns = settings(**sections), frame(requests)
    engine, lines, incidents, rules = Engine(chosen), [], [], []
    for start, end in itertools.pairwise([0, *cuts, len(requests)]):
        outcome = engine.process(columns[start:end], terms=terms)
        lines += outcome.lines.splitlines()
        incidents += outcome.incidents
        rules += outcome.rules
        if restore:
            engine = Engine.from_bytes(chosen, engine.to_bytes())
    incidents += engine.finish()
    return Run(lines, records(incidents), records(rules))


def records(published):
    """Incidents or rules, as their readers see them."""
    return json.loads(msgspec.json.encode(published))


def readings(requests, **options):
    """For each request, its terms' counts by their text."""
    verdicts = run(requests, terms=True, **options).verdicts
    return [{reading["term"]: reading for reading in verdict["terms"]} for verdict in verdicts]


def requests_of(hits, site=""):
    """Each keeps its sender's `label`, which the engine does not see."""
    return [
        request(
            hit.second,
            site=site,
            ip=hit.client.address,
            user_agent=hit.client.agent,
            protocol=hit.client.protocol,
            method=hit.method,
            url=hit.url,
            referer=None if hit.referer == "-" else hit.referer,
            status=hit.status,
            bytes=hit.size,
            label=hit.client.label,
        )
        for hit in sorted(hits, key=attrgetter("second"))
    ]


def merged(*streams):
    return sorted(itertools.chain(*streams), key=lambda each: each["time"])


@functools.cache
def calm(seed=0, site=""):
    sim = Simulation(seed, scale=0.4, seconds=40 * MINUTE)
    return requests_of(calm_day(sim), site)


@functools.cache
def attacked(seed=0, site=""):
    """Forty calm minutes, with five of a scraper that rotates everything and ten of one that does not."""
    sim = Simulation(seed, scale=0.4, seconds=40 * MINUTE)
    lone = Client("lone scraper", "198.51.100.7", FIREFOX.replace("128", "42"))
    pages = enumerate(sim.site.articles.items[:600])
    crawl = [Hit(ATTACK_START + 2 * MINUTE + number, lone, page.url, page.size) for number, page in pages]
    swarm = rotating_scraper(sim, ATTACK_START, seconds=5 * MINUTE)
    return merged(calm(seed, site), requests_of(sim.combine(swarm, crawl), site))


def share_stopped(requests, actions, label):
    stopped = [a != "allow" for each, a in zip(requests, actions, strict=True) if each.get("label") == label]
    return sum(stopped) / len(stopped)
