"""Gathers a report while a log is replayed, in bounded memory."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath

import msgspec
import numpy as np
import polars as pl

from tailsift.engine import Outcome
from tailsift.engine.verdicts import ACTION_NAMES
from tailsift.formats import Parsed
from tailsift.records import Incident
from tailsift.search.traffic.journal import Journal
from tailsift.search.traffic.live_index import Recent
from tailsift.search.traffic.questions import Coverage, Timeline
from tailsift.search.traffic.request_table import judgements
from tailsift.search.traffic.summaries import axis_for, moment
from tailsift.search.words import as_texts
from tailsift.settings import Settings
from tailsift.web.overview import Case, by_importance, overview_of, study
from tailsift.web.page import render_page

_MEMORY = 1 << 30  # for the latest requests, on which incidents are studied
_CASE_BYTES, _MOST_CASES = 2_000_000, 50
_MOST_TALLIES = 500_000
_NAMES_SHOWN = 3


class Report:
    def __init__(self, settings: Settings, files: Sequence[str]) -> None:
        self._settings, self._files = settings, files
        self._recent, self._journal = Recent(_MEMORY, None), Journal()
        self._cases: dict[str, Case] = {}
        self._unstudied: dict[str, Incident] = {}
        self._tallies: list[pl.DataFrame] = []
        self._grain = 1000  # of the tallies' times, in milliseconds

    def add(self, parsed: Parsed, outcome: Outcome) -> None:
        self._journal.add_rejects(parsed.rejects)
        if len(parsed.requests):
            withheld = self._settings.judge.count_only
            self._tally(
                parsed.requests["time"],
                (judgements(outcome.lines) if withheld else outcome.verdicts)["action"],
            )
            self._recent.add(parsed.requests, outcome.lines)
        self.add_incidents(outcome.incidents)
        # Incidents wait, so that one index serves many, but not until their requests are dropped.
        if self._recent.charged > 0.8 * _MEMORY:
            self._study()
            self._recent.shrink(_MEMORY // 2)
        self._recent.tidy()

    def add_incidents(self, incidents: list[Incident]) -> None:
        self._journal.add_incidents(incidents)
        closed = (incident.id for incident in incidents if incident.state == "close")
        self._unstudied |= {each: self._journal.incidents[each] for each in closed}

    def page(self, notes: Iterable[str]) -> bytes:
        self._study()
        names = ["standard input" if name == "-" else PurePath(name).name or name for name in self._files]
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
        subject = ", ".join(as_texts(names[:_NAMES_SHOWN])) + more
        incidents = by_importance(self._journal.incidents.values())
        cases, room = [], _CASE_BYTES
        for case in filter(None, (self._cases.get(incident.id) for incident in incidents)):
            # A "<" takes six bytes in the page.
            if (size := len(text := msgspec.json.encode(case)) + 5 * text.count(b"<")) <= room:
                cases.append(case)
                room -= size
        overview = overview_of(
            subject,
            *self._over_time(),
            incidents,
            cases,
            self._journal,
            self._recent.snapshot(),
            self._settings,
        )
        overview.notes.extend(as_texts(notes))
        return render_page(overview)

    def _study(self) -> None:
        """An incident that has resumed and closed again is studied afresh."""
        known = {name: case.incident for name, case in self._cases.items()} | self._unstudied
        self._cases = {
            each.id: study(self._recent.snapshot(), each, self._settings)
            if each.id in self._unstudied
            else self._cases[each.id]
            for each in by_importance(known.values())[:_MOST_CASES]
        }
        self._unstudied = {}

    def _tally(self, times: pl.Series, actions: pl.Series) -> None:
        codes = actions.cast(pl.Enum(ACTION_NAMES)).to_physical()
        self._tallies.append(
            self._summed(pl.DataFrame({"time": times.to_physical(), "action": codes, "count": 1}))
        )
        if sum(map(len, self._tallies)) > _MOST_TALLIES:
            self._grain = 60_000 if self._grain == 1000 else 3_600_000
            self._tallies = [self._summed(pl.concat(self._tallies))]

    def _summed(self, tally: pl.DataFrame) -> pl.DataFrame:
        time = pl.col("time") // self._grain * self._grain
        return tally.group_by(time, "action").agg(pl.col("count").cast(pl.Int64).sum())

    def _over_time(self) -> tuple[Coverage, Timeline]:
        if not self._tallies:
            return Coverage(0, None, None), Timeline(moment(0), 1, [], [], [])
        times, actions, counts = (column.to_numpy() for column in pl.concat(self._tallies))
        start, step, steps = axis_for(times, counts, self._grain // 1000)
        sums = np.zeros((3, steps), np.int64)
        np.add.at(sums, (actions, np.clip((times - start) // step, 0, steps - 1)), counts)
        coverage = Coverage(int(counts.sum()), moment(times.min()), moment(times.max()))
        return coverage, Timeline(moment(start), step // 1000, *sums.tolist())
