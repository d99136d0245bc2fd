"""The live window."""

import random
import threading

import numpy as np
import polars as pl
import pytest

from tailsift.engine import Engine
from tailsift.search.traffic.live_index import Recent
from tailsift.search.traffic.request_table import frame_of, verdict_of
from tailsift.settings import Settings
from tests.search.traffic import day


@pytest.fixture(scope="module")
def lines():
    return Engine(Settings()).process(day().requests).lines.splitlines(keepends=True)


def feed(recent, lines, sizes, between=lambda: None, requests=None):
    requests, at = day().requests if requests is None else requests, 0
    while at < len(requests):
        size = sizes()
        recent.add(requests[at : at + size], b"".join(lines[at : at + size]))
        at += size
        between()


def held(traffic):
    return frame_of(traffic.table, np.arange(traffic.size), day().requests.columns)


@pytest.mark.parametrize("seed", range(3))
def test_it_holds_just_the_window_however_it_is_fed(lines, seed):
    rng, recent, requests = random.Random(seed), Recent(1 << 30, 900), day().requests
    chores = [recent.tidy, recent.snapshot, int]
    feed(recent, lines, lambda: rng.choice([1, 30, 2000]), lambda: rng.choice(chores)())
    traffic = recent.snapshot()
    wanted = requests.filter(pl.col("time") > pl.col("time").max() - pl.duration(minutes=15))
    assert held(traffic).equals(wanted)
    assert [verdict_of(traffic.table, row) + b"\n" for row in range(0, traffic.size, 99)] == lines[
        -len(wanted) :: 99
    ]
    assert set(traffic.column("ip").values) == set(wanted["ip"])
    assert recent.shortfall(traffic) is None


def test_it_says_when_it_has_not_yet_seen_a_whole_window(lines):
    recent = Recent(1 << 30, 7200)
    feed(recent, lines, lambda: 5000)
    assert "does not yet cover 2 hours: it began at 2025-11-04 09:00" in recent.shortfall(recent.snapshot())


@pytest.mark.parametrize("chore", ["tidy", "snapshot", "__repr__"])
def test_past_its_bound_it_keeps_the_newest_and_says_so(lines, chore):
    recent, charges = Recent(2 << 20, 7200), []
    feed(recent, lines, lambda: 400, lambda: (getattr(recent, chore)(), charges.append(recent.charged)))
    traffic = recent.snapshot()
    assert max(charges) <= 2 << 20
    assert 500 < traffic.size < len(lines)
    assert held(traffic).equals(day().requests[-traffic.size :])
    lost = day().requests["time"][-traffic.size - 1]
    assert f"no longer covers the whole 2 hours: requests up to {lost:%Y-%m-%d %H:%M:%S}" in recent.shortfall(
        traffic
    )


def test_a_wrong_date_expires_nothing(lines):
    recent, requests = Recent(1 << 30, 7200), day().requests[:100]
    ahead = pl.when(pl.col("line") == 100).then(pl.col("time") + pl.duration(days=9)).otherwise("time")
    feed(recent, lines, lambda: 1, requests=requests.with_columns(time=ahead))
    assert recent.snapshot().size == 100


def test_nothing_is_lost_while_another_thread_asks(lines):
    recent = Recent(1 << 30, 7200)
    feeder = threading.Thread(target=feed, args=(recent, lines, lambda: 20))
    feeder.start()
    while feeder.is_alive():
        recent.snapshot()
    assert held(recent.snapshot()).equals(day().requests)
