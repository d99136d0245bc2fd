"""Compiles the review's kernels ahead of time, so that a service's first attack does not wait for them."""

from tailsift.demo import Hit, Simulation, calm_day
from tailsift.demo.scenarios import rotating_scraper
from tailsift.demo.simulation import Client, log_lines
from tailsift.engine import Engine
from tailsift.formats import parse_records
from tailsift.settings import Settings

_SCANNER = Client("scanner", "203.0.113.9", "Mozilla/5.0 (X11; Linux x86_64) Firefox/52.0")


def compile_reviews() -> None:
    """Score made-up traffic, in which a campaign gets weights and one is convicted."""
    sim, settings = Simulation(seconds=900), Settings()
    probes = (Hit(800 + number, _SCANNER, f"/backup{number}.sql", 0, status=404) for number in range(30))
    hits = sim.combine(calm_day(sim), probes, rotating_scraper(sim, 860, 40))
    records = [each.encode() for each in log_lines(sorted(hits, key=lambda hit: hit.second))]
    Engine(settings).process(
        parse_records(records, settings, partition=0, offsets=range(len(records))).requests
    )
