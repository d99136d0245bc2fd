"""Where answers come from, and how a question names one request there."""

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
from tailsift.records import Incident
from tailsift.search.row_kernels import Mask
from tailsift.search.traffic.journal import Journal
from tailsift.search.traffic.questions import Coverage, Request
from tailsift.search.traffic.request_index import Traffic
from tailsift.search.traffic.request_table import Table, frame_of, merge, pack
from tailsift.search.traffic.summaries import coverage_of, requests_at
from tailsift.settings import Settings

_ROWS_AT_ONCE = 2**16


class Subject(NamedTuple):
    """A request of the index, or one that was pasted in and is not there."""

    request: Request
    row: int | None = None
    pasted: pl.DataFrame | None = None


@dataclass
class Source:
    settings: Settings
    traffic: Traffic
    coverage: Coverage
    incidents: Mapping[str, Incident]
    judge: Callable[
        [pl.DataFrame, int | None], bytes
    ]  # a request and its row, to a verdict with all its terms
    counted: Literal["then", "now"]  # the moment at which it does

    def subject_at(self, row: int) -> Subject:
        return Subject(requests_at(self.traffic, np.array([row]))[0], row)

    def frame(self, subject: Subject) -> pl.DataFrame:
        return (
            frame_of(self.traffic.table, np.array([subject.row]))
            if subject.pasted is None
            else subject.pasted
        )

    def subject(self, text: str) -> Subject:
        """By its id, its line's number, FILE:LINE, or the line or event itself."""
        table, text = self.traffic.table, text.strip().encode(errors="replace").decode()
        if rows := self.traffic.rows_with_id(text):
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
        alike = np.flatnonzero(self.traffic.times == pasted["time"].to_physical()[0])
        names = ["ip", "method", "url", "referer", "user_agent"]
        candidates = frame_of(table, alike, names).rows()
        if (fields := pasted.select(names).row(0)) in candidates:
            return self.subject_at(int(alike[candidates.index(fields)]))
        return Subject(msgspec.convert(pasted.row(0, named=True), Request), pasted=pasted)

    def _row_of_line(self, file: str | None, line: int) -> int:
        is_it: Mask = self.traffic.table["line"].to_numpy(zero_copy_only=False) == line
        if file:
            files = self.traffic.column("file")
            is_it &= files.rows_with((files.values == file) | files.values.str.ends_with(f"/{file}"))
        rows = np.flatnonzero(is_it)
        if len(rows) > 1:
            raise TailsiftError(f"{len(rows)} files have a line {line}; say which, as FILE:{line}")
        if not len(rows):
            raise TailsiftError(f"no request here is from line {line}" + (f" of {file}" if file else ""))
        return int(rows[0])


def read_source(batches: Iterable[pl.DataFrame], settings: Settings, scored: bool = True) -> Source:
    """All the requests, with the verdicts that a replay gives them."""
    engine, journal, parts = Engine(settings), Journal(), list[Table]()
    for requests in filter(len, batches):
        outcome = engine.process(requests) if scored else None
        parts.append(pack(requests, outcome.lines if outcome else b""))
        journal.add_incidents(outcome.incidents if outcome else [])
    journal.add_incidents(engine.finish())
    traffic = Traffic(merge(parts), journal.rules)

    def judge(request: pl.DataFrame, row: int | None) -> bytes:
        """The engine's output depends only on the sequence, so a second run reaches the same state."""
        earlier = np.arange(row or 0)
        if row is None:
            earlier = np.flatnonzero(traffic.times <= request["time"].to_physical()[0])
        again = Engine(settings)
        for start in range(0, len(earlier), _ROWS_AT_ONCE):
            again.process(frame_of(traffic.table, earlier[start : start + _ROWS_AT_ONCE]))
        return again.process(request, terms=True).lines

    return Source(settings, traffic, coverage_of(traffic), journal.incidents, judge, "then")
