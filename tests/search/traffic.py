"""A short day with an attack, made once for the tests of searching and of the pages."""

import functools
import json
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import polars as pl

from tailsift.demo import Simulation, calm_day, write_log
from tailsift.demo.scenarios import rotating_scraper
from tailsift.engine import Engine
from tailsift.search.traffic.dataset import read_dataset
from tailsift.settings import Settings
from tests.formats.samples import read


class Day(NamedTuple):
    log: bytes
    labels: np.ndarray
    requests: pl.DataFrame


@functools.cache
def day():
    """An hour from 09:00, with a scraper from 09:45 to 09:49."""
    sim = Simulation(seed=1, scale=1)
    hits = sim.combine(calm_day(sim), rotating_scraper(sim, start=2700, seconds=240))
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "day.log")
        labels = write_log(log, (hit for hit in hits if hit.second < 3600))
        return Day(log.read_bytes(), np.array(labels), read(log)[0])


@functools.cache
def dataset():
    return read_dataset(day().requests.iter_slices(5000), Settings())


@functools.cache
def verdicts():
    """With all their terms."""
    return list(map(json.loads, Engine(Settings()).process(day().requests, terms=True).lines.splitlines()))


@functools.cache
def outcome():
    return Engine(Settings()).process(day().requests)


@functools.cache
def _by_request():
    records = [np.concatenate(each) for each in zip(*outcome().chunks, strict=True)]
    return records, outcome().lines.splitlines(keepends=True)


def scored(first, end):
    """Some of the day's requests, and as much of their outcome as an index reads."""
    (records, lines), rows = _by_request(), slice(first, end)
    chunks = [[each[rows] for each in records]]
    return day().requests[rows], SimpleNamespace(lines=b"".join(lines[rows]), chunks=chunks, incidents=[])


def late_scraper_row():
    return int(np.flatnonzero(day().labels == "scraper")[-50])
