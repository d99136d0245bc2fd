"""The requests and incidents that a question is answered from, and how it names one request among them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import polars as pl

from tailsift.edge.challenge.references import address_hash, read_reference
from tailsift.engine import Engine, Outcome
from tailsift.errors import TailsiftError
from tailsift.formats import parse_records
from tailsift.overlap import ahead, behind
from tailsift.records import Incident, Rule
from tailsift.search.encoded_columns import Integers, Mask
from tailsift.search.traffic.memory_share import MemoryShare
from tailsift.search.traffic.questions import Coverage, Request
from tailsift.search.traffic.request_index import RequestIndex
from tailsift.search.traffic.request_table import (
    WHOLE_VERDICTS,
    Table,
    frame_of,
    indexed_size,
    merge,
    pack,
    release_memory,
)
from tailsift.search.traffic.segments import Segments, SpilledSegments
from tailsift.search.traffic.summaries import coverage_of, requests_at
from tailsift.settings import Settings

SEGMENT_BYTES = 192 << 20  # with its indexes
_BUDGETS_IN_A_SEGMENT = 12  # a budget's worth of text can be indexed in the memory of a segment
_ROWS_AT_ONCE = 2**14


class Subject(NamedTuple):
    """The request that a question is about: a row of the index, or a pasted line that is not in it."""

    request: Request
    row: int | None = None
    pasted: pl.DataFrame | None = None


def rules_of(incidents: Iterable[Incident]) -> dict[str, Rule]:
    return {rule.id: rule for incident in incidents for rule in incident.rules}


class IncidentStore:
    """The latest record of each incident, the least recently updated first."""

    def __init__(self, capacity: int | None = None) -> None:
        self._capacity = capacity
        self.by_id: dict[str, Incident] = {}

    @property
    def rules(self) -> dict[str, Rule]:
        return rules_of(self.by_id.values())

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
    segments: Segments
    coverage: Coverage
    incidents: Mapping[str, Incident]
    score: Callable[[pl.DataFrame, int | None], bytes]  # from a request and its row to a verdict with terms
    counted: Literal["then", "now"]  # whether `score` uses the counts at the request, or the present ones
    engine: Engine | None = None  # A running one, which has the present settings and corrections.

    def subject_at(self, row: int) -> Subject:
        return Subject(requests_at(self.segments, np.array([row]))[0], row)

    def frame(self, subject: Subject) -> pl.DataFrame:
        if subject.pasted is not None:
            return subject.pasted
        index, row = self.segments.locate(subject.row or 0)
        return frame_of(index.table, np.array([row]))

    def subject(self, text: str) -> Subject:
        """Find a request by its id, its line number, FILE:LINE, a challenge's reference or its line."""
        text = text.strip().encode(errors="replace").decode()
        for index in self.segments:
            if rows := index.rows_with_id(text):
                return self.subject_at(index.first + rows[0])
        if reference := read_reference(text):
            return self.subject_at(self._row_of_reference(*reference))
        if place := re.fullmatch(r"(?:(.+):)?([0-9]{1,18})", text):
            return self.subject_at(self._row_of_line(place[1], int(place[2])))
        parsed = parse_records([text.encode()], self.settings, partition=0, offsets=[0])
        if parsed.rejects:
            raise TailsiftError(
                f"no request here has the id {text[:80]!r}, and as a log line it cannot be read: "
                f"{parsed.rejects[0].cause}"
            )
        pasted = parsed.requests
        time, names = pasted["time"].to_physical()[0], ["ip", "method", "url", "referer", "user_agent"]
        fields = pasted.select(names).row(0)
        for number in self.segments.between(time, time):
            index = self.segments[number]
            for alike in _in_batches(index.times == time):
                if fields in (candidates := frame_of(index.table, alike, names).rows()):
                    return self.subject_at(index.first + int(alike[candidates.index(fields)]))
        return Subject(msgspec.convert(pasted.row(0, named=True), Request), pasted=pasted)

    def _row_of_reference(self, second: int, wanted: int) -> int:
        """The address's refused request that is nearest in time, since the log's clock may be off."""
        found: list[tuple[int, int]] = []
        for index in self.segments:
            addresses = index.column("ip")
            is_it = pl.Series([address_hash(ip or "") == wanted for ip in addresses.values], dtype=pl.Boolean)
            for rows in _in_batches(addresses.rows_with(is_it)):
                statuses = frame_of(index.table, rows, ["status"])["status"]
                rows = rows[statuses.is_in([403, 429]).fill_null(True).to_numpy()]
                gaps = np.abs(index.times[rows] // 1000 - second)
                found += zip(gaps.tolist(), (index.first + rows).tolist(), strict=True)
        if not found:
            raise TailsiftError(
                "no refused request here is from the address in that reference, which was given at"
                f" {datetime.fromtimestamp(second, UTC):%FT%TZ}"
            )
        return min(found)[1]

    def _row_of_line(self, file: str | None, line: int) -> int:
        rows: list[int] = []
        for index in self.segments:
            is_match: Mask = index.table["line"].to_numpy(zero_copy_only=False) == line
            if file:
                files = index.column("file")
                is_match &= files.rows_with((files.values == file) | files.values.str.ends_with(f"/{file}"))
            rows += (index.first + np.flatnonzero(is_match)).tolist()
        if len(rows) > 1:
            raise TailsiftError(f"{len(rows)} files have a line {line}; say which, as FILE:{line}")
        if not rows:
            raise TailsiftError(f"no request here is from line {line}" + (f" of {file}" if file else ""))
        return rows[0]


def read_dataset(
    batches: Iterable[pl.DataFrame],
    settings: Settings,
    scored: bool = True,
    segment_bytes: int = SEGMENT_BYTES,
    with_reasons: bool = True,
) -> Dataset:
    """All the requests, with the verdicts that a replay gives them. More than one segment goes to disk.

    Keeping each verdict's reasons takes longer than all the rest, and only `explain` and `reason:` need them.
    """
    incidents, without = IncidentStore(), () if with_reasons else WHOLE_VERDICTS
    spilled, parts, size = SpilledSegments(segment_bytes / _BUDGETS_IN_A_SEGMENT), list[Table](), 0
    share = MemoryShare(settings)

    def keep(requests: pl.DataFrame, outcomes: list[Outcome]) -> None:
        nonlocal parts, size
        part = pack(requests, outcomes, without)
        room = segment_bytes * (share.after(part) if scored else 1)
        if parts and size + indexed_size(part) > room:
            spilled.append(merge(parts))
            parts, size = [], 0
        parts.append(part)
        size += indexed_size(part)

    batches = filter(len, batches)
    with behind() as start:
        for batch in (
            _scored(batches, settings, incidents) if scored else ((each, []) for each in ahead(batches))
        ):
            start(keep, *batch)
    release_memory()
    if spilled.size:
        spilled.append(merge(parts))
        spilled.rules = incidents.rules
    segments = spilled if spilled.size else Segments(RequestIndex(merge(parts), incidents.rules))

    def score(request: pl.DataFrame, row: int | None) -> bytes:
        """The engine's output depends only on the sequence, so a second run reaches the same state."""
        release_memory()
        again, time = Engine(settings), request["time"].to_physical()[0]
        for index in segments:
            is_earlier = index.times <= time if row is None else np.arange(index.size) < row - index.first
            frames = (frame_of(index.table, rows) for rows in _in_batches(is_earlier))
            for batch in ahead(map(again.prepare, frames)):
                again.score(batch)
        return again.process(request, terms=True).lines

    return Dataset(settings, segments, coverage_of(segments), incidents.by_id, score, "then")


def _scored(
    batches: Iterable[pl.DataFrame], settings: Settings, incidents: IncidentStore
) -> Iterator[tuple[pl.DataFrame, list[Outcome]]]:
    """The engine goes when this ends. With many sites it takes most of the memory that the indexes need."""
    engine = Engine(settings)
    for batch in ahead(map(engine.prepare, batches)):
        outcome = engine.score(batch)
        incidents.add(outcome.incidents)
        yield batch.requests, [outcome]
    incidents.add(engine.finish())


def _in_batches(is_wanted: Mask) -> Iterator[Integers]:
    rows = np.flatnonzero(is_wanted)
    return (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
