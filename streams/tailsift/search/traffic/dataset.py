"""The requests and incidents that a question is answered from, and how it names one request among them."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import polars as pl

from tailsift.engine import Engine
from tailsift.errors import TailsiftError
from tailsift.formats import parse_records
from tailsift.records import Incident, Rule
from tailsift.search.encoded_columns import Mask
from tailsift.search.traffic.questions import Coverage, Request
from tailsift.search.traffic.request_index import RequestIndex
from tailsift.search.traffic.request_table import Table, frame_of, merge, pack
from tailsift.search.traffic.summaries import coverage_of, requests_at
from tailsift.settings import Settings

_ROWS_AT_ONCE = 2**16


class Subject(NamedTuple):
    """The request that a question is about: a row of the index, or a pasted line that is not in it."""

    request: Request
    row: int | None = None
    pasted: pl.DataFrame | None = None


class IncidentStore:
    """The latest record of each incident, the least recently updated first."""

    def __init__(self, capacity: int | None = None) -> None:
        self._capacity = capacity
        self.by_id: dict[str, Incident] = {}

    @property
    def rules(self) -> dict[str, Rule]:
        return {rule.id: rule for incident in list(self.by_id.values()) for rule in incident.rules}

    def add(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            earlier = self.by_id.pop(incident.id, None)
            # A rule that has been withdrawn still says what stopped the attack.
            if earlier and earlier.rules and not incident.rules and incident.state == "close":
                incident = msgspec.structs.replace(incident, rules=earlier.rules, no_rule=None)
            self.by_id[incident.id] = incident
            if self._capacity and len(self.by_id) > self._capacity:
                # Scans come all day, and must not push an attack out.
                oldest = next((each.id for each in self.by_id.values() if each.kind == "scan"), incident.id)
                del self.by_id[next(iter(self.by_id)) if oldest == incident.id else oldest]


@dataclass
class Dataset:
    settings: Settings
    index: RequestIndex
    coverage: Coverage
    incidents: Mapping[str, Incident]
    score: Callable[[pl.DataFrame, int | None], bytes]  # from a request and its row to a verdict with terms
    counted: Literal["then", "now"]  # whether `score` uses the counts at the request, or the present ones

    def subject_at(self, row: int) -> Subject:
        return Subject(requests_at(self.index, np.array([row]))[0], row)

    def frame(self, subject: Subject) -> pl.DataFrame:
        if subject.pasted is not None:
            return subject.pasted
        return frame_of(self.index.table, np.array([subject.row]))

    def subject(self, text: str) -> Subject:
        """Find a request by its id, its line number, FILE:LINE, or the whole log line or event."""
        table, text = self.index.table, text.strip().encode(errors="replace").decode()
        if rows := self.index.rows_with_id(text):
            return self.subject_at(rows[0])
        if place := re.fullmatch(r"(?:(.+):)?([0-9]{1,18})", text):
            return self.subject_at(self._row_of_line(place[1], int(place[2])))
        parsed = parse_records([text.encode()], self.settings, partition=0, offsets=[0])
        if parsed.rejects:
            raise TailsiftError(
                f"no request here has the id {text[:80]!r}, and as a log line it cannot be read: "
                f"{parsed.rejects[0].cause}"
            )
        pasted = parsed.requests
        alike = np.flatnonzero(self.index.times == pasted["time"].to_physical()[0])
        names = ["ip", "method", "url", "referer", "user_agent"]
        candidates = frame_of(table, alike, names).rows()
        if (fields := pasted.select(names).row(0)) in candidates:
            return self.subject_at(int(alike[candidates.index(fields)]))
        return Subject(msgspec.convert(pasted.row(0, named=True), Request), pasted=pasted)

    def _row_of_line(self, file: str | None, line: int) -> int:
        is_match: Mask = self.index.table["line"].to_numpy(zero_copy_only=False) == line
        if file:
            files = self.index.column("file")
            is_match &= files.rows_with((files.values == file) | files.values.str.ends_with(f"/{file}"))
        rows = np.flatnonzero(is_match)
        if len(rows) > 1:
            raise TailsiftError(f"{len(rows)} files have a line {line}; say which, as FILE:{line}")
        if not len(rows):
            raise TailsiftError(f"no request here is from line {line}" + (f" of {file}" if file else ""))
        return int(rows[0])


def read_dataset(batches: Iterable[pl.DataFrame], settings: Settings, scored: bool = True) -> Dataset:
    """All the requests, with the verdicts that a replay gives them."""
    engine, incidents, parts = Engine(settings), IncidentStore(), list[Table]()
    for requests in filter(len, batches):
        outcome = engine.process(requests) if scored else None
        parts.append(pack(requests, outcome.lines if outcome else b""))
        incidents.add(outcome.incidents if outcome else [])
    incidents.add(engine.finish())
    index = RequestIndex(merge(parts), incidents.rules)

    def score(request: pl.DataFrame, row: int | None) -> bytes:
        """The engine's output depends only on the sequence, so a second run reaches the same state."""
        earlier = np.arange(row or 0)
        if row is None:
            earlier = np.flatnonzero(index.times <= request["time"].to_physical()[0])
        again = Engine(settings)
        for start in range(0, len(earlier), _ROWS_AT_ONCE):
            again.process(frame_of(index.table, earlier[start : start + _ROWS_AT_ONCE]))
        return again.process(request, terms=True).lines

    return Dataset(settings, index, coverage_of(index), incidents.by_id, score, "then")
