"""A simulation's clock and random numbers, and the log in the combined format that it produces."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import chain
from operator import attrgetter
from pathlib import Path
from random import Random
from typing import NamedTuple

from tailsift.demo.site import Site

START = datetime(2025, 11, 4, 9, tzinfo=UTC)

MINUTE = 60
HOUR = 3600


class Client(NamedTuple):
    label: str
    address: str
    agent: str
    protocol: str = "HTTP/2.0"


class Hit(NamedTuple):
    """One request, and its response."""

    second: float  # since START
    client: Client
    url: str
    size: int
    referer: str = "-"
    status: int = 200
    method: str = "GET"


def write_log(path: Path, hits: Iterable[Hit]) -> list[str]:
    """Write the hits in order of time, and return each line's label."""
    ordered = sorted(hits, key=attrgetter("second"))
    with path.open("w", encoding="utf-8", newline="\n") as log:
        log.writelines(log_lines(ordered))
    return [hit.client.label for hit in ordered]


def log_lines(hits: Iterable[Hit]) -> Iterator[str]:
    """In the combined format."""
    for second, client, url, size, referer, status, method in hits:
        yield (
            f'{client.address} - - [{_timestamp(int(second))}] "{method} {url} {client.protocol}" '
            f'{status} {size} "{referer}" "{client.agent}"\n'
        )


@functools.lru_cache(maxsize=1)
def _timestamp(second: int) -> str:
    time = START + timedelta(seconds=second)
    month = time.ctime()[4:7]  # unlike %b, this is English in every locale
    return f"{time:%d}/{month}/{time:%Y:%H:%M:%S %z}"


@dataclass(frozen=True)
class Simulation:
    """What every scenario is given."""

    seed: int = 0
    scale: float = 1.0  # multiplies every rate of arrivals
    seconds: float = 3 * HOUR
    site: Site = field(default_factory=Site)

    def combine(self, *scenarios: Iterable[Hit]) -> Iterator[Hit]:
        """The scenarios' hits that fall within the simulated time, unsorted."""
        return (hit for hit in chain(*scenarios) if 0 <= hit.second < self.seconds)

    def rng(self, scenario: str) -> Random:
        """Each scenario draws from its own stream, so that adding one leaves the others as they were."""
        return Random(f"{self.seed} {scenario}")

    def arrivals(
        self,
        rng: Random,
        per_second: float,
        start: float,
        end: float,
        shape: Callable[[float], float] = lambda elapsed: 1,
    ) -> Iterator[float]:
        """The times of a Poisson process. `shape` maps seconds since `start` to a share of the full rate."""
        second = start
        while (second := second + rng.expovariate(per_second * self.scale)) < end:
            if rng.random() < shape(second - start):
                yield second
