"""Gathers a report while a log is replayed, in bounded memory."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath

import msgspec
import numpy as np
import polars as pl

from tailsift.engine import Outcome
from tailsift.formats import Parsed
from tailsift.records import Incident
from tailsift.search.postings import as_texts
from tailsift.search.traffic.memory_share import MemoryShare
from tailsift.search.traffic.questions import Coverage, Timeline
from tailsift.search.traffic.request_index import RequestIndex
from tailsift.search.traffic.request_table import (
    WHOLE_VERDICTS,
    Table,
    indexed_size,
    merge,
    pack,
    release_memory,
    sliced,
)
from tailsift.search.traffic.summaries import axis_for, to_datetime
from tailsift.settings import Settings
from tailsift.usage import UsageCounter
from tailsift.web.overview import (
    CAMPAIGNS_SHOWN,
    IncidentView,
    OverviewBuilder,
    by_importance,
    view_incidents,
)
from tailsift.web.page import render_page

_MEMORY = 384 << 20  # for the latest requests, from which incidents' figures are computed
_ROW_BYTES, _PART_BYTES = 64, 20_000  # beyond the columns
_UNUSED = (
    "id",
    "bytes",
    "duration_ms",
    "from_proxy",
    "file",
    "line",
    "robot",
    "group",
    "score",
    *WHOLE_VERDICTS,
)
_INCIDENT_BYTES, _INCIDENTS_SHOWN = 2_000_000, 50
_MOST_TALLIES = 500_000
_NAMES_SHOWN = 3


class Report:
    def __init__(self, settings: Settings, files: Sequence[str]) -> None:
        self._settings, self._files = settings, files
        self._parts, self._size, self._builder = list[Table](), 0, OverviewBuilder(settings)
        self._share, self._limit = MemoryShare(settings), float(_MEMORY)
        self._views: dict[str, IncidentView] = {}
        self._closed: dict[str, Incident] = {}
        self._cut_short: set[str] = set()
        self._tallies: list[pl.DataFrame] = []
        self._resolution = 1000  # of the tallies' times, in milliseconds

    def add(self, parsed: Parsed, outcome: Outcome) -> None:
        self._builder.add_rejects(parsed.rejects)
        if len(parsed.requests):
            self._tally(parsed.requests["time"], pl.Series(outcome.actions))
            self._parts.append(pack(parsed.requests, [outcome], _UNUSED))
            self._size += _PART_BYTES + indexed_size(self._parts[-1], _ROW_BYTES)
            self._limit = _MEMORY * self._share.after(self._parts[-1])
        self._add_incidents(outcome.incidents)
        if self._size > self._limit:
            self._make_room()

    def _make_room(self) -> None:
        """One index serves many closed incidents, so they wait until their requests are about to go."""
        index = self._index()
        if self._size > 0.7 * self._limit:
            self._update_views(index)
            first = index.size - int(index.size * 0.5 * self._limit / self._size)
            del index
            self._parts = [merge([sliced(self._parts.pop(), first)])]
            self._size = indexed_size(self._parts[0], _ROW_BYTES)
        release_memory()

    def _index(self) -> RequestIndex:
        """Merging the parts also saves memory, since each has its own copy of the common values."""
        table = merge(self._parts)
        self._parts, self._size = [table] * bool(self._parts), indexed_size(table, _ROW_BYTES)
        return RequestIndex(dict(table))

    def add_incidents(self, incidents: list[Incident]) -> None:
        """Those that were closed only because the log ended."""
        self._add_incidents(incidents)
        self._cut_short = {incident.id for incident in incidents}

    def _add_incidents(self, incidents: list[Incident]) -> None:
        self._builder.incidents.add(incidents)
        closed = (incident.id for incident in incidents if incident.state == "close")
        self._closed |= {each: self._builder.incidents.by_id[each] for each in closed}

    def page(self, notes: Iterable[str], counter: UsageCounter | None = None) -> bytes:
        self._update_views(index := self._index())
        names = ["standard input" if name == "-" else PurePath(name).name or name for name in self._files]
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
        incidents = by_importance(self._builder.incidents.by_id.values())
        views, room = [], _INCIDENT_BYTES
        for view in filter(None, (self._views.get(incident.id) for incident in incidents)):
            # A "<" takes six bytes in the page.
            if (size := len(text := msgspec.json.encode(view)) + 5 * text.count(b"<")) <= room:
                views.append(view)
                room -= size
        overview = self._builder.build(index, *self._over_time(), incidents, views)
        for row in overview.incidents:
            row.is_open = row.id in self._cut_short
        overview.subject = ", ".join(as_texts(names[:_NAMES_SHOWN])) + more
        overview.notes.extend(as_texts(notes))
        overview.usage = counter.usage(CAMPAIGNS_SHOWN) if counter else None
        return render_page(overview)

    def _update_views(self, index: RequestIndex) -> None:
        """Compute the view of each newly closed incident, including one that resumed and closed again."""
        known = {name: view.incident for name, view in self._views.items()} | self._closed
        shown = by_importance(known.values())[:_INCIDENTS_SHOWN]
        new = view_incidents(index, [each for each in shown if each.id in self._closed], self._settings)
        views = self._views | {view.incident.id: view for view in new}
        self._views = {each.id: views[each.id] for each in shown}
        self._closed = {}

    def _tally(self, times: pl.Series, codes: pl.Series) -> None:
        tally = pl.DataFrame({"time": times.to_physical(), "action": codes, "count": 1})
        self._tallies.append(self._summed(tally))
        if sum(map(len, self._tallies)) > _MOST_TALLIES:
            self._resolution = 60_000 if self._resolution == 1000 else 3_600_000
            self._tallies = [self._summed(pl.concat(self._tallies))]

    def _summed(self, tally: pl.DataFrame) -> pl.DataFrame:
        time = pl.col("time") // self._resolution * self._resolution
        return tally.group_by(time, "action").agg(pl.col("count").cast(pl.Int64).sum())

    def _over_time(self) -> tuple[Coverage, Timeline]:
        if not self._tallies:
            return Coverage(0, None, None), Timeline(to_datetime(0), 1, [], [], [])
        times, actions, counts = (column.to_numpy() for column in pl.concat(self._tallies))
        start, step, steps = axis_for(times, counts, self._resolution // 1000)
        sums = np.zeros((3, steps), np.int64)
        np.add.at(sums, (actions, np.clip((times - start) // step, 0, steps - 1)), counts)
        coverage = Coverage(int(counts.sum()), to_datetime(times.min()), to_datetime(times.max()))
        return coverage, Timeline(to_datetime(start), step // 1000, *sums.tolist())
