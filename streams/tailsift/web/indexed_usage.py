"""Who takes what, among the requests in the console's index."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from tailsift.engine.layout import VERDICT
from tailsift.engine.terms.extract import extract_terms
from tailsift.engine.terms.known_robots import known_robots
from tailsift.engine.terms.slots import FACTS, Sender
from tailsift.records import Incident
from tailsift.search.encoded_columns import Column
from tailsift.search.traffic.engine_terms import VALUES_AT_ONCE, requests_with
from tailsift.search.traffic.request_index import RequestIndex
from tailsift.settings import Settings
from tailsift.usage import UsageCounter

_ROWS_AT_ONCE = 65_536


def usage_in(index: RequestIndex, incidents: Iterable[Incident], settings: Settings) -> UsageCounter:
    """The index does not keep the engine's records, so this makes them again from each distinct value."""
    counter = UsageCounter(settings)
    if not index.size:
        return counter
    names, addresses, campaigns = map(index.column, ("robot", "ip", "incident"))
    known = {robot.name: number for number, robot in enumerate(known_robots())}
    robots, packed = np.array([known.get(name, -1) for name in names.values]), _packed(addresses)
    is_person = index.column("group").rows_equal_to("people")
    numbers = np.array([int(each or "0", 16) for each in campaigns.values], np.uint64)
    for start in range(0, index.size, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        fields = "user_agent", "status", "bytes", "duration_ms", "from_proxy"
        requests = pl.DataFrame({name: index.table[name][rows] for name in fields})
        facts, verdicts = np.zeros(len(requests), FACTS), np.zeros(len(requests), VERDICT)
        for name in fields[1:]:
            facts[name] = requests[name].fill_null(strategy="zero").to_numpy()
        facts["time"], facts["address"] = index.times[rows] / 1000, packed[addresses.codes[rows]]
        facts["robot"] = robots[names.codes[rows]]
        facts["sender"] = np.where(is_person[rows], Sender.BROWSER.value, Sender.APP.value)
        verdicts["action"], verdicts["incident"] = index.actions[rows], numbers[campaigns.codes[rows]]
        counter.count(requests, facts, verdicts)
    counter.add_incidents(incidents)
    return counter


def _packed(addresses: Column) -> np.ndarray:
    """Each distinct address, as `FACTS` has it."""
    starts = range(0, len(addresses.values), VALUES_AT_ONCE)
    batches = (requests_with("ip", addresses.values.slice(start, VALUES_AT_ONCE)) for start in starts)
    return np.concatenate([extract_terms(each, np.uint64(0)).facts["address"].copy() for each in batches])
