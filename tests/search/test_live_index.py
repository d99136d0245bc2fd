"""The live index: its window of time and its memory bound."""

import random
import threading

import numpy as np
import polars as pl
import pytest

from tailsift.search.traffic.live_index import LiveIndex
from tailsift.search.traffic.request_table import frame_of, verdict_of
from tests.search.traffic import day, outcome, scored


@pytest.fixture(scope="module")
def lines():
    return outcome().lines.splitlines(keepends=True)


def feed(live, sizes, between=lambda: None, requests=None):
    requests, at = day().requests if requests is None else requests, 0
    while at < len(requests):
        size = sizes()
        live.add(requests[at : at + size], scored(at, at + size)[1])
        at += size
        between()


def held(index):
    return frame_of(index.table, np.arange(index.size), day().requests.columns)


@pytest.mark.parametrize("seed", range(3))
def test_it_holds_just_the_window_however_it_is_fed(lines, seed):
    rng, live, requests = random.Random(seed), LiveIndex(1 << 30, 900), day().requests
    chores = [live.compact, live.snapshot, int]
    feed(live, lambda: rng.choice([1, 30, 2000]), lambda: rng.choice(chores)())
    index = live.snapshot()
    wanted = requests.filter(pl.col("time") > pl.col("time").max() - pl.duration(minutes=15))
    assert held(index).equals(wanted)
    assert [verdict_of(index.table, row) + b"\n" for row in range(0, index.size, 99)] == lines[
        -len(wanted) :: 99
    ]
    assert set(index.column("ip").values) == set(wanted["ip"])
    assert live.shortfall(index) is None


def test_its_columns_say_what_the_verdicts_do():
    live, names = LiveIndex(1 << 30, 7200), ["action", "incident", "robot", "score"]
    feed(live, lambda: 5000)
    wanted = outcome().verdicts.select(names).cast({"action": pl.String})
    assert all(wanted[name].n_unique() > 1 for name in names)
    assert frame_of(live.snapshot().table, np.arange(len(wanted)), names).equals(wanted)


def test_it_says_when_it_has_not_yet_seen_a_whole_window():
    live = LiveIndex(1 << 30, 7200)
    feed(live, lambda: 5000)
    assert "does not yet cover 2 hours: it began at 2025-11-04 09:00" in live.shortfall(live.snapshot())


@pytest.mark.parametrize("chore", ["compact", "snapshot", "__repr__"])
def test_past_its_bound_it_keeps_the_newest_and_says_so(lines, chore):
    live, sizes = LiveIndex(2 << 20, 7200), []
    feed(live, lambda: 400, lambda: (getattr(live, chore)(), sizes.append(live.used_bytes)))
    index = live.snapshot()
    assert max(sizes) <= 2 << 20
    assert 500 < index.size < len(lines)
    assert held(index).equals(day().requests[-index.size :])
    lost = day().requests["time"][-index.size - 1]
    assert f"no longer covers the whole 2 hours: requests up to {lost:%Y-%m-%d %H:%M:%S}" in live.shortfall(
        index
    )


def test_a_wrong_date_expires_nothing():
    live, requests = LiveIndex(1 << 30, 7200), day().requests[:100]
    ahead = pl.when(pl.col("line") == 100).then(pl.col("time") + pl.duration(days=9)).otherwise("time")
    feed(live, lambda: 1, requests=requests.with_columns(time=ahead))
    assert live.snapshot().size == 100


def test_nothing_is_lost_while_another_thread_asks():
    live = LiveIndex(1 << 30, 7200)
    feeder = threading.Thread(target=feed, args=(live, lambda: 20))
    feeder.start()
    while feeder.is_alive():
        live.snapshot()
    assert held(live.snapshot()).equals(day().requests)
